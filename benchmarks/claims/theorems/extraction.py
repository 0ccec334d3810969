"""From a source to its theorems, each a claim that stands alone."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.claims.theorems.exercises import as_claim
from benchmarks.claims.theorems.plain_text import CITATION, REFERENCE, render
from benchmarks.claims.theorems.prose import capitalised, check_stands_alone, mask_formulas, without_asides
from benchmarks.claims.theorems.scanner import LONGEST_SOURCE, TheoremScanner
from benchmarks.claims.theorems.types import (
    ExtractedTheorems,
    SkippedSource,
    TableEntry,
    Theorem,
    TheoremSource,
    UnusableStatementError,
)

MAX_CHARACTERS = 2000

_HEADING = re.compile(
    r"^(?:(?:Theorem|Lemma|Proposition|Corollary|Problem|Exercise|Claim)(?: [\d.]*\d)?(?: \([^()]*\))?[.:]"
    r"|[(\[](?!Assum|Under|Conditional|If )[A-Z][^()\[\]]{3,80}[)\]][.:]?) (?![a-z])"
)
_BOLD = re.compile(r"(?<![\w)])\*\*(?=\w)([^*]{1,200})\*\*(?![\w(])")
_FORMAL = re.compile(r"\s*(?:import \w|(?:theorem|lemma|example)\b[^$]*:=)")
_MISREAD = re.compile("[\ufffd\ud800-\udfff]|[ÃÂ][\x80-\xbf]|â[€ˆ‰†]")
_NOT_TEXT = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ue000-\ue005\U000f0000-\U000fffff]")


def theorems_in(source: TheoremSource) -> ExtractedTheorems | SkippedSource:
    """Return a source's distinct theorems, with unique ids. A paper with none that parses is skipped."""
    theorems: dict[str, Theorem] = {}
    left_out: Counter[str] = Counter()
    ids: Counter[str] = Counter()
    for result in (*_document_theorems(source), *map(_entry_theorem, source.entries)):
        if isinstance(result, str):
            left_out[result] += 1
        elif result.statement in theorems:
            left_out["repeated"] += 1
        else:
            name = result.id
            while ids[name]:
                ids[result.id] += 1
                name = f"{result.id}-{ids[result.id]}"
            ids[name] = 1
            theorems[result.statement] = replace(result, id=name)
    if source.documents and not theorems:
        if any("\0" in document for document in source.documents):
            return SkippedSource(source.name, "It is not UTF-8 text. Give the LaTeX source, saved as UTF-8.")
        if not left_out:
            return SkippedSource(
                source.name, "It has no theorem, lemma, proposition or corollary environment."
            )
        if set(left_out) == {"does not parse"}:
            return SkippedSource(
                source.name, "None of its theorems parses. Close each brace, $ and environment."
            )
    return ExtractedTheorems(list(theorems.values()), dict(left_out))


def _document_theorems(source: TheoremSource) -> Iterator[Theorem | str]:
    """Yield each theorem of the source's documents, or the reason that it is left out."""
    scans = [TheoremScanner(document) for document in source.documents]
    title = next(filter(None, (title_of(scan.title) for scan in scans)), None)
    for found in (found for scan in scans for found in scan.found):
        try:
            yield found.reason or Theorem(
                found.id, statement_of(found.body), source.paper, source.arxiv_id, title
            )
        except UnusableStatementError as reason:
            yield str(reason)


def _entry_theorem(entry: TableEntry) -> Theorem | str:
    """Return a table row's theorem, or the reason that it is left out."""
    if entry.true is False:
        return "not labelled true"
    try:
        statement = statement_of(entry.theorem.statement, plain=True, known_true=bool(entry.true))
    except UnusableStatementError as reason:
        return str(reason)
    return replace(entry.theorem, statement=statement)


def is_formal(text: str) -> bool:
    """Return whether the text is a statement in Lean."""
    return bool(_FORMAL.match(text))


def statement_of(latex: str, plain: bool = False, known_true: bool = False) -> str:
    """Return LaTeX as a claim that stands alone, or raise `UnusableStatementError` with the reason.

    `plain` marks a table's text, which may be an exercise, and in which `%`, `~` and braces mean themselves.
    """
    if len(latex) > LONGEST_SOURCE:
        raise UnusableStatementError("too long")
    if is_formal(latex):
        raise UnusableStatementError("a formal statement")
    if _NOT_TEXT.search(latex):  # as where JSON has read the \f of \frac as a form feed
        raise UnusableStatementError("does not parse")
    text = unicodedata.normalize("NFC", render(latex, plain))
    if _MISREAD.search(text):
        raise UnusableStatementError("not UTF-8")
    if len(text) > 2 * MAX_CHARACTERS:
        raise UnusableStatementError("too long")
    words, unmasked = mask_formulas(text)
    if re.search(r"[$\\]", words.replace(r"\$", "")):
        raise UnusableStatementError("does not parse")
    words = as_claim(_tidied(without_asides(words)), exercise=plain, known_true=known_true)
    check_stands_alone(words, has_list=r"\item" in latex)
    statement = unmasked(words if re.search(r"[.!…][)”\"]?$", words) else f"{words}.")
    if len(statement) > MAX_CHARACTERS:
        raise UnusableStatementError("too long")
    return statement


def title_of(latex: str) -> str | None:
    """Return a paper's title as plain text, or None if it is empty or cannot be read."""
    try:
        title = render(latex).replace(CITATION, "").replace(REFERENCE, "").strip()
    except UnusableStatementError:
        return None
    return None if _MISREAD.search(title) else unicodedata.normalize("NFC", title) or None


def _tidied(words: str) -> str:
    """Remove Markdown's bold, stray spaces and a heading such as "Theorem 2" with its stop."""
    words = _BOLD.sub(r"\1", " ".join(words.split()))
    words = re.sub(r" (?=[.,;:)](?![.\d]))|(?<=\() ", "", words).lstrip(".,:; ")
    return capitalised(_HEADING.sub("", words))
