"""Whether a statement's words stand alone. Formulas are masked throughout."""

import re

from benchmarks.claims.theorems.lists import MENTIONED
from benchmarks.claims.theorems.rendering import CITATION, OUTSIDE, REFERENCE
from benchmarks.claims.theorems.sentences import FORMULA, sentences
from benchmarks.claims.theorems.theorem import LeftOut

_POINTER = f"[{CITATION}{REFERENCE}]"
_RESULT = "Theorem|Lemma|Proposition|Corollary|Definition|Section|Chapter|Remark|Example|Exercise|Appendix"
_PREMISE = (
    "Assumption|Hypothes[ie]s|Condition|Conjecture|Situation|Problem|Equation|Figure|Algorithm|Notation"
)
_NAMES = rf"(?:(?:(?!{_PREMISE})[A-Z][\w.'–-]*+|and|on|of),? ){{0,8}}"
# Only says where to look: "(see Lemma 3)", "(Algebra, Definition 7)", "(Smith [4])", ", see Section 2."
_ASIDE = re.compile(
    rf" ?[(\[](?:(?:[Ss]ee|[Cc]f\.|[Cc]ompare|e\.g\.)[^()\[\]]{{0,80}}|{_NAMES})"
    rf"{_POINTER}(?:[\s,;.\d]|and|see|also|cf|pp?\.|Thm|Prop\.|Cor\.|{_RESULT}|{_POINTER})*+[)\]]"
    rf"|, see {_NAMES}{_POINTER}(?=[.,])"
)
_NEEDS_THE_CITATION = re.compile(rf"\b(?:in|of|from|by|to|see|with|and|following|per) {CITATION}", re.I)
_SETTING = r"(?:assumptions?|hypothes[ie]s|conditions?|notations?|setting|set-?up|situation)"
_POINTS_AWAY = re.compile(
    rf"{REFERENCE}|\b(?:{_RESULT}|{_PREMISE})s? (?:\d|[A-Z]\d*\b(?!-))|(?<![\w)])\(\d+\.\d+\)|§"
    r"|^(?:Then|Moreover|Furthermore|Also|Hence|Thus|Therefore|Conversely|In (?:particular|addition))\b"
    rf"|^(?:Under|With|In|Keep|Using|Retain) (?:these|this|those|the same) (?:{_SETTING}|case)"
    rf"|^(?:(?:Under|With|In|Keep|Using|Assume) the |Same )(?:same )?{_SETTING}(?:,|\.| and| as| of)"
)
_LOOKS_BACK = re.compile(
    r"\b(?:as (?:above|before|earlier|previously|in the (?:proof|introduction|text))|the above"
    r"|aforementioned|foregoing|(?:see|defined|described) below"
    r"|(?:defined|described|given|constructed|introduced|stated|discussed|fixed) (?:above|earlier|before)"
    # Not so in "bounded above", "from above" and "the primes above $p$".
    r"|(?<!bounded )(?<!from )(?<!\band )(?<!\bor )(?<!ly )(?<!\) )"
    r"above(?=[.,;:)]| (?:is|are|we|holds?|the following)\b)"
    rf"|{_SETTING} as in|(?:standing|our) {_SETTING}"
    rf"|(?:previous|preceding|last|this|next) (?:{_RESULT}|paper|article|subsection|problem)"
    rf"|(?:previous|preceding) (?:{_SETTING}|result|part))\b",
    re.IGNORECASE,
)
# As in "(H1)", "(ii)" and "(3)".
_MARKER = re.compile(
    rf"(?<![\w)])\((?:[A-Z]{{1,2}}\.?\d{{1,2}}|[1-9]\d?|[a-f]|[iv]{{1,3}})\)(?=({MENTIONED})?)"
)
_CUT_OFF = re.compile(
    r"(?:[,;:(=+]|\b(?:such that|so that|if|then|and|or|the|an|where|iff|we have|Let)\.?"
    r"|\b(?:that|is|are|be|of|to|for|with|by|in|has|satisfies|following))$"
    r"|\b[Tt]he following(?: \w+){0,3}\.?$"
)
_ONLY_ASSUMES = re.compile(
    r"(?:Let|Suppose|Assume|Consider|Fix|Define)\b(?!.*(?:\b[Tt]hen\b|[;:.] |, (?:there|we)\b))"
)


def without_asides(words: str) -> str:
    """Less the citations and references that the claim does not depend on."""
    words = _ASIDE.sub("", words)
    if _NEEDS_THE_CITATION.search(words):
        raise LeftOut(OUTSIDE)
    return words.replace(CITATION, "")


def check_stands_alone(words: str, has_list: bool) -> None:
    """Raises `LeftOut`. A symbol that was defined earlier in the paper goes unnoticed."""
    markers = [marker for marker in _MARKER.finditer(words) if marker[0].isupper() or not has_list]
    dangling = {marker[0] for marker in markers} - {marker[0] for marker in markers if marker[1] is None}
    if dangling or _POINTS_AWAY.search(words) or _LOOKS_BACK.search(words):
        raise LeftOut(OUTSIDE)
    if not re.search(rf"{FORMULA}|[=<>≤≥]|\w \S+ \w", words):
        raise LeftOut("no statement")
    if _CUT_OFF.search(words) or all(_ONLY_ASSUMES.match(sentence) for sentence in sentences(words)):
        raise LeftOut("cut off")
