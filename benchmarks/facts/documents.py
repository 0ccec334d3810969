"""Reading a lesson's document, which is text, Markdown or PDF, as passages under their headings."""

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

MAX_BYTES = 50_000_000
MAX_CHARACTERS = 200_000

_log = logging.getLogger(__name__)

_MARKDOWN = (".md", ".markdown")
_ENDS_IN_PUNCTUATION = re.compile(r"""[.!?;,。]["'”’)]?$""")
_ITEM = re.compile(r"(?:[-*•▪◦–]|\d{1,2}[.)])\s+")
_LABELLED = re.compile(r"(?:[A-Z][^:.\n]{0,60}|[a-z]\w*(?: \w+)?): \S")
_PAGE_NUMBER = re.compile(r"(?i)(?:page )?\d+(?: (?:of|/) \d+)?")
_SENTENCE_END = re.compile(r"""(?<=[.!?])["'”’)]?\s+(?=["'“‘(]?[^\Wa-z])|(?<=。)""")
_ABBREVIATED = re.compile(r"\b(?:[A-Z](?=\.)|Dr|Mr|Mrs|Ms|Prof|St|Mt|No|Fig|Capt|approx|vs|e\.g|i\.e)\.$")
_OPENS_A_SENTENCE = re.compile(
    r"(?:The|An?|It|Its|Each|Every|All|They|This|If) "
)  # so "Plan A." did end a sentence


@dataclass(frozen=True)
class Passage:
    """A paragraph, a list's item or a table's row. A row has `cells`, as (column name, text) pairs."""

    heading: str
    text: str
    cells: tuple[tuple[str, str], ...] = ()

    def sentences(self) -> Iterator[str]:
        """Yield the passage's sentences. The stop of an abbreviation or an initial does not end one."""
        start = 0
        for boundary in _SENTENCE_END.finditer(self.text):
            end = boundary.end()
            is_abbreviation = _ABBREVIATED.search(self.text[max(start, end - 10) : end].rstrip())
            if not is_abbreviation or _OPENS_A_SENTENCE.match(self.text, end):
                yield self.text[start:end].strip()
                start = end
        if rest := self.text[start:]:
            yield rest


@dataclass(frozen=True)
class LessonDocument:
    """A document's title, which may be empty, and its passages in order.

    The fields' names, and those of `Passage`, are part of the digest that a run stores of its source.
    """

    title: str
    passages: Sequence[Passage]

    @property
    def text(self) -> str:
        """The whole document as plain text, with a line for each heading and each passage."""
        blocks, heading = [self.title], self.title
        for passage in self.passages:
            if passage.heading != heading:
                heading = passage.heading
                blocks.append(heading)
            blocks.append(passage.text)
        return "\n".join(filter(None, blocks))


def read_document(source: str) -> LessonDocument:
    """Read a document from a path or a URL. Raise `UsageError` if it is unreadable, empty or too large."""
    suffix = suffix_of(source)
    if suffix not in (*_MARKDOWN, ".txt", ".text", "", ".pdf"):
        raise UsageError(
            f"{source} is not a supported document. Save it as text (.txt), Markdown (.md) or PDF. A table "
            "of facts goes under facts, not document."
        )
    file = io.BytesIO(_read_bytes(source))
    text = _pdf_text(file, source) if suffix == ".pdf" else "".join(read_lines(file, source))
    _check_length(len(text), source)
    if "\0" in text:
        raise UsageError(f"{source} is not UTF-8 text. Save the file as UTF-8.")
    title, heading, passages = "", "", list[Passage]()
    for block in _markdown_blocks(text) if suffix in _MARKDOWN else _plain_blocks(text):
        if isinstance(block, str):
            heading = block
            if not title and not passages:
                title = block
        elif block.text:
            passages.append(Passage(heading, block.text, block.cells))
    if not passages:
        raise UsageError(f"{source} has no facts: it is empty, or only headings. Give it some sentences.")
    return LessonDocument(title, passages)


def _read_bytes(source: str) -> bytes:
    from fsspec import filesystem, url_to_fs

    try:
        store, path = url_to_fs(source) if "://" in source else (filesystem("file"), source)
        with store.open(path) as file:
            contents = file.read(MAX_BYTES + 1)
    except Exception as error:  # each of fsspec's stores raises errors of its own
        reason = getattr(error, "strerror", None) or type(error).__name__
        raise UsageError(f"{source} cannot be read: {reason}. Check the path.") from error
    if len(contents) > MAX_BYTES:
        raise UsageError(f"{source} is over {MAX_BYTES // 10**6} MB. Split it into several lessons.")
    return contents


def _check_length(characters: int, source: str) -> None:
    if characters > MAX_CHARACTERS:
        raise UsageError(f"{source} has over {MAX_CHARACTERS:,} characters. Split it into several lessons.")


def _pdf_text(file: io.BytesIO, source: str) -> str:
    """Return a PDF's text, without its headers and footers, and with hyphenated words joined again."""
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.ERROR)
    read, characters = list[list[str]](), 0
    try:
        for page in pypdf.PdfReader(file).pages:
            read.append([line.strip() for line in page.extract_text().replace("\0", "").strip().splitlines()])
            characters += sum(map(len, read[-1]))
            _check_length(characters, source)
    except UsageError:
        raise
    except (pypdf.errors.FileNotDecryptedError, pypdf.errors.DependencyError):
        raise UsageError(f"{source} is an encrypted PDF. Save a copy with no password.") from None
    except Exception as error:  # a damaged file may raise anything
        raise UsageError(f"{source} is not a whole PDF ({error}). Save or download it again.") from error
    pages = list(_without_headers_and_footers(read))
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


def _without_headers_and_footers(pages: Sequence[Sequence[str]]) -> Iterator[str]:
    """Yield each page's text without its page number, or a header or footer that was seen before.

    A labelled line stays, as each page may state the same thing of another subject.
    """
    seen = set[str]()
    for lines in pages:
        margins = {place for place in (0, len(lines) - 2, len(lines) - 1) if 0 <= place < len(lines)}
        bare = {place: re.sub(r"(?i)\bpage \d+", "", lines[place]) for place in margins}
        dropped = {
            place
            for place, line in bare.items()
            if _PAGE_NUMBER.fullmatch(lines[place])
            or (line in seen and not (line == lines[place] and _LABELLED.match(line)))
        }
        seen.update(bare.values())
        yield "\n".join(line for place, line in enumerate(lines) if place not in dropped).strip()


def _plain_blocks(text: str) -> Iterator[str | Passage]:
    """Yield plain text's headings, as strings, and passages. A line well short of the margin ends a block."""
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
            is_heading = len(joined) < 70 and not (
                _ENDS_IN_PUNCTUATION.search(joined) or _LABELLED.search(joined)
            )
            words = joined[item.end() if item else 0 :]
            if is_heading and (not item or joined[0].isdigit()) and not re.search(r" (is|are|has) ", words):
                yield words.strip("#: ")
            else:
                yield Passage("", words)


def _markdown_blocks(text: str) -> Iterator[str | Passage]:
    """Yield Markdown's headings, as strings, and passages. A heading includes its parents below the title."""
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

    body = re.sub(r"\A---\n.*?\n---\n", "", text, flags=re.DOTALL)  # front matter
    body = body.replace("\xa0", " ")  # it looks like the space that a heading's or an item's mark needs
    header, cells, headings = list[str](), list[str](), dict[int, str]()
    for before, token in pairwise([Token("start", "", 0), *MarkdownIt().enable("table").parse(body)]):
        parts = {"text": None, "code_inline": None, "softbreak": "\n", "hardbreak": "\n", "html_inline": " "}
        content = "".join(
            parts[child.type] or child.content for child in token.children or () if child.type in parts
        )
        if token.type == "html_block":
            content = html.unescape(re.sub(r"<[^<>]*>", " ", token.content))
        if before.type == "heading_open":
            level = int(before.tag[1])
            headings = {depth: title for depth, title in headings.items() if depth < level} | {
                level: collapsed(content)
            }
            yield ", ".join(title for depth, title in headings.items() if depth > 1) or headings[level]
        elif before.type in ("th_open", "td_open"):
            cells.append(collapsed(content))
        elif token.type == "tr_close" and before.type == "th_close":
            header, cells = cells, []
        elif token.type == "tr_close":
            named, cells = tuple(zip(header, cells, strict=True)), []
            yield Passage("", "; ".join(f"{name}: {cell}" for name, cell in named if cell), named)
        else:
            for piece in re.split(rf"\n(?={_LABELLED.pattern})", content):
                yield Passage("", collapsed(piece))
