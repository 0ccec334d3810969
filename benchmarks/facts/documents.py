"""Reading a text, Markdown or PDF file as passages."""

import html
import io
import logging
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from benchmarks.data.formats import read_lines
from benchmarks.data.rows import suffix_of
from rewards.text import collapsed
from sampling.records.errors import UsageError

MOST_BYTES = 50_000_000
MOST_CHARACTERS = 200_000

_log = logging.getLogger(__name__)

_MARKDOWN = (".md", ".markdown")
_STOP = re.compile(r"""[.!?;,。]["'”’)]?$""")
_ITEM = re.compile(r"(?:[-*•▪◦–]|\d{1,2}[.)])\s+")
_LABELLED = re.compile(r"(?:[A-Z][^:.\n]{0,60}|[a-z]\w*(?: \w+)?): \S")
_PAGE_NUMBER = re.compile(r"(?i)(?:page )?\d+(?: (?:of|/) \d+)?")
_SENTENCE_END = re.compile(r"""(?<=[.!?])["'”’)]?\s+(?=["'“‘(]?[^\Wa-z])|(?<=。)""")
_ABBREVIATED = re.compile(r"\b(?:[A-Z](?=\.)|Dr|Mr|Mrs|Ms|Prof|St|Mt|No|Fig|Capt|approx|vs|e\.g|i\.e)\.$")
_OPENS = re.compile(r"(?:The|An?|It|Its|Each|Every|All|They|This|If) ")  # so "Plan A." did end a sentence


@dataclass(frozen=True)
class Passage:
    """A paragraph, a list's item or a table's row, whose `cells` each have their column's name."""

    heading: str
    text: str
    cells: tuple[tuple[str, str], ...] = ()

    def sentences(self) -> Iterator[str]:
        start = 0
        for end in (own.end() for own in _SENTENCE_END.finditer(self.text)):
            if not _ABBREVIATED.search(self.text[max(start, end - 10) : end].rstrip()) or _OPENS.match(
                self.text, end
            ):
                yield self.text[start:end].strip()
                start = end
        yield from filter(None, [self.text[start:]])


@dataclass(frozen=True)
class Document:
    title: str
    passages: Sequence[Passage]

    @property
    def text(self) -> str:
        blocks, heading = [self.title], self.title
        for own in self.passages:
            blocks += [own.heading] * (own.heading != heading) + [own.text]
            heading = own.heading
        return "\n".join(filter(None, blocks))


def read_document(source: str) -> Document:
    suffix = suffix_of(source)
    if suffix not in (*_MARKDOWN, ".txt", ".text", "", ".pdf"):
        raise UsageError(
            f"{source} is not a supported document. Save it as text (.txt), Markdown (.md) or PDF. A table "
            "of facts goes under facts, not document."
        )
    file = io.BytesIO(_contents(source))
    text = _pdf_text(file, source) if suffix == ".pdf" else "".join(read_lines(file, source))
    _check_length(len(text), source)
    if "\0" in text:
        raise UsageError(f"{source} is not UTF-8 text. Save the file as UTF-8.")
    title, heading, passages = "", "", list[Passage]()
    for block in _markdown_blocks(text) if suffix in _MARKDOWN else _plain_blocks(text):
        if isinstance(block, str):
            title, heading = title or block * (not passages), block
        elif block.text:
            passages.append(Passage(heading, block.text, block.cells))
    if not passages:
        raise UsageError(f"{source} has no facts: it is empty, or only headings. Give it some sentences.")
    return Document(title, passages)


def _contents(source: str) -> bytes:
    from fsspec import filesystem, url_to_fs

    try:
        store, path = url_to_fs(source) if "://" in source else (filesystem("file"), source)
        with store.open(path) as file:
            contents = file.read(MOST_BYTES + 1)
    except Exception as error:  # each of fsspec's stores raises errors of its own
        reason = getattr(error, "strerror", None) or type(error).__name__
        raise UsageError(f"{source} cannot be read: {reason}. Check the path.") from error
    if len(contents) > MOST_BYTES:
        raise UsageError(f"{source} is over {MOST_BYTES // 10**6} MB. Split it into several lessons.")
    return contents


def _check_length(characters: int, source: str) -> None:
    if characters > MOST_CHARACTERS:
        raise UsageError(f"{source} has over {MOST_CHARACTERS:,} characters. Split it into several lessons.")


def _pdf_text(file: io.BytesIO, source: str) -> str:
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.ERROR)
    read, characters = list[list[str]](), 0
    try:
        for page in pypdf.PdfReader(file).pages:
            read.append([own.strip() for own in page.extract_text().replace("\0", "").strip().splitlines()])
            _check_length(characters := characters + sum(map(len, read[-1])), source)
    except UsageError:
        raise
    except (pypdf.errors.FileNotDecryptedError, pypdf.errors.DependencyError):
        raise UsageError(f"{source} is an encrypted PDF. Save a copy with no password.") from None
    except Exception as error:  # a damaged file may raise anything
        raise UsageError(f"{source} is not a whole PDF ({error}). Save or download it again.") from error
    pages = list(_without_margins(read))
    if not any(pages):
        raise UsageError(f"{source} is a PDF with no text, as a scan is. Run OCR on it, or give its text.")
    if blank := pages.count(""):
        _log.warning("%s: %d of its %d pages have no text. A scan needs OCR.", source, blank, len(pages))
    text = re.sub(
        "[ﬀ-ﬆ]", lambda ligature: unicodedata.normalize("NFKC", ligature[0]), "\n".join(filter(None, pages))
    )
    # A word that was split at the end of a line keeps its hyphen only if it has one elsewhere.
    hyphenated = set(re.findall(r"\b\w+-\w+", text))
    return re.sub(
        r"\b([^\W\d]+)[-\xad]\n([a-z]+)",
        lambda split: ("-" if f"{split[1]}-{split[2]}" in hyphenated else "").join(split.groups()),
        text,
    )


def _without_margins(pages: Sequence[Sequence[str]]) -> Iterator[str]:
    """Page numbers go, as do headers and footers once they have been seen.

    A labelled line stays, as each page may state the same thing of another subject.
    """
    seen = set[str]()
    for lines in pages:
        margins = {place for place in (0, len(lines) - 2, len(lines) - 1) if 0 <= place < len(lines)}
        bare = {place: re.sub(r"(?i)\bpage \d+", "", lines[place]) for place in margins}
        dropped = {
            place
            for place, own in bare.items()
            if _PAGE_NUMBER.fullmatch(lines[place])
            or (own in seen and not (own == lines[place] and _LABELLED.match(own)))
        }
        seen.update(bare.values())
        yield "\n".join(own for place, own in enumerate(lines) if place not in dropped).strip()


def _plain_blocks(text: str) -> Iterator[str | Passage]:
    """Headings and passages. A line that stops well short of the margin ends its block."""
    lines = list(map(collapsed, text.splitlines()))
    margin = min(100, max([60, *map(len, lines)]))
    block = list[str]()
    for line, after in pairwise([*lines, ""]):
        if not re.search(r"\w", line):
            continue
        block.append(line)
        is_short = len(line) < 0.7 * margin and not after[:1].islower()
        if is_short or not re.search(r"\w", after) or _ITEM.match(after) or _LABELLED.match(after):
            joined, block = " ".join(block), []
            item = _ITEM.match(joined)
            is_heading = len(joined) < 70 and not (_STOP.search(joined) or _LABELLED.search(joined))
            words = joined[item.end() if item else 0 :]
            if is_heading and (not item or joined[0].isdigit()) and not re.search(r" (is|are|has) ", words):
                yield words.strip("#: ")
            else:
                yield Passage("", words)


def _markdown_blocks(text: str) -> Iterator[str | Passage]:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

    body = re.sub(r"\A---\n.*?\n---\n", "", text, flags=re.DOTALL)  # front matter
    body = body.replace("\xa0", " ")  # it looks like the space that a heading's or an item's mark needs
    header, cells, path = list[str](), list[str](), dict[int, str]()
    for before, token in pairwise([Token("start", "", 0), *MarkdownIt().enable("table").parse(body)]):
        parts = {"text": None, "code_inline": None, "softbreak": "\n", "hardbreak": "\n", "html_inline": " "}
        said = "".join(parts[own.type] or own.content for own in token.children or () if own.type in parts)
        if token.type == "html_block":
            said = html.unescape(re.sub(r"<[^<>]*>", " ", token.content))
        if before.type == "heading_open":
            level = int(before.tag[1])
            path = {depth: own for depth, own in path.items() if depth < level} | {level: collapsed(said)}
            yield ", ".join(own for depth, own in path.items() if depth > 1) or path[level]
        elif before.type in ("th_open", "td_open"):
            cells.append(collapsed(said))
        elif token.type == "tr_close" and before.type == "th_close":
            header, cells = cells, []
        elif token.type == "tr_close":
            named, cells = tuple(zip(header, cells, strict=True)), []
            yield Passage("", "; ".join(f"{name}: {own}" for name, own in named if own), named)
        else:
            yield from (Passage("", collapsed(own)) for own in re.split(rf"\n(?={_LABELLED.pattern})", said))
