"""From LaTeX to a claim that stands alone, or the reason that there is none."""

import re
import unicodedata

from benchmarks.claims.theorems.exercises import as_claim
from benchmarks.claims.theorems.rendering import CITATION, REFERENCE, render
from benchmarks.claims.theorems.sentences import FORMULA, capitalised, masked, sentences
from benchmarks.claims.theorems.theorem import LeftOut

MAX_CHARACTERS = 2000

_POINTER = f"[{CITATION}{REFERENCE}]"
_PART = (
    "Theorem|Lemma|Proposition|Corollary|Definition|Section|Chapter|Remark|Example|Exercise|Problem|Equation"
    "|Assumption|Hypothesis|Condition|Conjecture|Situation|Figure|Table|Algorithm|Appendix|Notation"
)
# A bracket that only says where to look: "(see Lemma 3)", "(Algebra, Definition 7)", "(Smith [4])".
_ASIDE = re.compile(
    rf" ?[(\[](?:(?:[Ss]ee|[Cc]f\.|[Cc]ompare|e\.g\.)[^()\[\]]{{0,80}}|(?:(?:[A-Z][\w.'–-]*|and|on|of),? ){{0,8}})"
    rf"{_POINTER}(?:[\s,;.\d]|and|{_PART}|{_POINTER})*[)\]]"
    rf"|, see (?:[A-Z][\w-]*,? |(?:and|on|of) ){{0,8}}{_POINTER}(?=[.,])"
)
_NEEDS_THE_CITATION = re.compile(rf"\b(?:in|of|from|by|to|see|with|and|following|per) {CITATION}", re.I)
_SETTING = r"(?:assumptions?|hypothes[ie]s|conditions?|notations?|setting|set-?up|situation)"
_OUTSIDE = re.compile(
    rf"{REFERENCE}|\b(?:{_PART})s? \(?(?:\d|[A-Z]\b(?!-))|(?<![\w)])\(\d+\.\d+\)|§"
    r"|(?i:\b(?:as (?:above|before|earlier|previously)|the above|aforementioned|foregoing"
    r"|(?:defined|described|given|constructed|introduced|stated|mentioned|discussed|fixed) (?:above|earlier|before)"
    rf"|{_SETTING} (?:above|as in)|(?:above|standing|our|same) {_SETTING}\b(?! (?:on|for|holds?|is|are)\b)"
    rf"|(?:previous|preceding|last|this|next) (?:{_PART}|paper|article|result|subsection|part)(?<!condition)(?<!equation)"
    r"|in the text)\b)"
    rf"|^(?:Then|Moreover|Furthermore|Also|Hence|Thus|Therefore|Conversely|In (?:particular|addition|this case))\b"
    rf"|^(?:Under|With|In|Keep|Using) (?:these|this|those|the) {_SETTING}(?:,| of\b)"
)
_NAMED_CONDITION = re.compile(r"(?<![\w)])\([A-Z]{1,2}\.?\d{1,2}\)")
_CUT_OFF = re.compile(
    r"(?:[,;:(=+]|\b(?:such that|so that|if|then|and|or|the|an|where|iff|following|equivalent:|we have|Let"
    r"|\(\w\))\.?|\b(?:that|is|are|be|of|to|for|with|by|in|has|satisfies))$"
)
_ONLY_ASSUMES = re.compile(
    r"(?:Let|Suppose|Assume|Consider|Fix|Define)\b(?!.*(?:\b[Tt]hen\b|[;:.] |, (?:there|we)\b))"
)
_FORMAL = re.compile(r"\s*(?:import \w|(?:theorem|lemma|example)\b[^$]*:=)")
_MISREAD = re.compile("[\ufffd\ud800-\udfff]|[ÃÂ][\x80-\xbf]|â[€ˆ‰†]")
_NOT_TEXT = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ue000-\ue005\U000f0000-\U000fffff]")


def is_formal(text: str) -> bool:
    """Whether this is a statement in Lean."""
    return bool(_FORMAL.match(text))


def statement_of(latex: str, plain: bool = False, known_true: bool = False) -> str:
    """Raises `LeftOut`. `plain` is as in `render`."""
    if len(latex) > 5 * MAX_CHARACTERS:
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
    words = as_claim(_without_asides(words), known_true)
    _check(words)
    statement = unmasked(words if re.search(r"[.!][)”\"]?$", words) else f"{words}.")
    if len(statement) > MAX_CHARACTERS:
        raise LeftOut("too long")
    return statement


def title_of(latex: str) -> str | None:
    try:
        title = render(latex).replace(CITATION, "").replace(REFERENCE, "").strip()
    except LeftOut:
        return None
    return None if _MISREAD.search(title) else unicodedata.normalize("NFC", title) or None


def _without_asides(words: str) -> str:
    words = _ASIDE.sub("", words)
    if _NEEDS_THE_CITATION.search(words):
        raise LeftOut("refers to something outside it")
    words = " ".join(words.replace(CITATION, "").split())
    words = re.sub(r" (?=[.,;:)](?![.\d]))|(?<=\() ", "", words).lstrip(".,:; ")
    # A name in brackets before the first sentence is a heading.
    return capitalised(re.sub(r"^[(\[][A-Z][^()\[\]]{3,80}[)\]][.:]? (?=[A-Z])", "", words))


def _check(words: str) -> None:
    names = _NAMED_CONDITION.findall(words)
    used = re.findall(
        rf"\b(?:[Uu]nder|[Aa]ssume|[Ss]uppose|that|[Ii]f|satisf\w+|\w+ions?) ({_NAMED_CONDITION.pattern})",
        words,
    )
    if _OUTSIDE.search(words) or any(names.count(name) == 1 for name in used):
        raise LeftOut("refers to something outside it")
    if not re.search(rf"{FORMULA}|[=<>≤≥]|\w \w+ \w", words):
        raise LeftOut("no statement")
    if _CUT_OFF.search(words) or all(_ONLY_ASSUMES.match(sentence) for sentence in sentences(words)):
        raise LeftOut("cut off")
