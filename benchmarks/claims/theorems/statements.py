"""From LaTeX to a claim that stands alone, or the reason that there is none."""

import re
import unicodedata

from benchmarks.claims.theorems.exercises import as_claim
from benchmarks.claims.theorems.rendering import CITATION, REFERENCE, render
from benchmarks.claims.theorems.scanning import LONGEST_SOURCE
from benchmarks.claims.theorems.sentences import capitalised, masked
from benchmarks.claims.theorems.standing import check_stands_alone, without_asides
from benchmarks.claims.theorems.theorem import LeftOut

MAX_CHARACTERS = 2000

_HEADING = re.compile(
    r"^(?:(?:Theorem|Lemma|Proposition|Corollary|Problem|Exercise|Claim)(?: [\d.]*\d)?(?: \([^()]*\))?[.:]"
    r"|[(\[](?!Assum|Under|Conditional|If )[A-Z][^()\[\]]{3,80}[)\]][.:]?) (?![a-z])"
)
_BOLD = re.compile(r"(?<![\w)])\*\*(?=\w)([^*]{1,200})\*\*(?![\w(])")
_FORMAL = re.compile(r"\s*(?:import \w|(?:theorem|lemma|example)\b[^$]*:=)")
_MISREAD = re.compile("[\ufffd\ud800-\udfff]|[ÃÂ][\x80-\xbf]|â[€ˆ‰†]")
_NOT_TEXT = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ue000-\ue005\U000f0000-\U000fffff]")


def is_formal(text: str) -> bool:
    """Whether this is a statement in Lean."""
    return bool(_FORMAL.match(text))


def statement_of(latex: str, plain: bool = False, known_true: bool = False) -> str:
    """Raises `LeftOut`. `plain` is as in `render`."""
    if len(latex) > LONGEST_SOURCE:
        raise LeftOut("too long")
    if is_formal(latex):
        raise LeftOut("a formal statement")
    if _NOT_TEXT.search(latex):  # as where JSON has read the \f of \frac as a form feed
        raise LeftOut("does not parse")
    text = unicodedata.normalize("NFC", render(latex, plain))
    if _MISREAD.search(text):
        raise LeftOut("not UTF-8")
    if len(text) > 2 * MAX_CHARACTERS:
        raise LeftOut("too long")
    words, unmasked = masked(text)
    if re.search(r"[$\\]", words.replace(r"\$", "")):
        raise LeftOut("does not parse")
    words = as_claim(_tidied(without_asides(words)), exercise=plain, known_true=known_true)
    check_stands_alone(words, has_list=r"\item" in latex)
    statement = unmasked(words if re.search(r"[.!…][)”\"]?$", words) else f"{words}.")
    if len(statement) > MAX_CHARACTERS:
        raise LeftOut("too long")
    return statement


def title_of(latex: str) -> str | None:
    try:
        title = render(latex).replace(CITATION, "").replace(REFERENCE, "").strip()
    except LeftOut:
        return None
    return None if _MISREAD.search(title) else unicodedata.normalize("NFC", title) or None


def _tidied(words: str) -> str:
    words = _BOLD.sub(r"\1", " ".join(words.split()))
    words = re.sub(r" (?=[.,;:)](?![.\d]))|(?<=\() ", "", words).lstrip(".,:; ")
    return capitalised(_HEADING.sub("", words))
