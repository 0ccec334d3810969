"""A statement's words, with its formulas masked: their sentences, and whether they stand alone."""

import re
from collections.abc import Callable

from benchmarks.claims.theorems.plain_text import CITATION, MENTIONED, OUTSIDE, REFERENCE
from benchmarks.claims.theorems.types import UnusableStatementError

# Each formula becomes one character of a private plane: `FORMULA` matches any of them.
_FIRST_MASK = 0xF0000
FORMULA = "[\U000f0000-\U000ffffd]"
_MATHS = re.compile(r"(?<!\\)(\$\$?)((?:\\.|[^$\\])+)\1")
_CLOSING_MARK = re.compile(r"(?<![\\.])(?<!\\right)(?<!\\right )([.,;])(?: ?\\end\{\w+\*?\})* ?\$\$$")
_UNSTOPPED = re.compile(
    rf"({FORMULA})(?= (?:Prove|Show|Find|Let|Then|Define|Suppose|Assume|Moreover|Here)\b)"
)
_SENTENCE_END = re.compile(r"(?:(?<=[.?!])|(?<=\.\)))(?<!i\.e\.)(?<!e\.g\.)(?<!resp\.)(?<!cf\.) (?=[A-Z(\[])")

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


def mask_formulas(statement: str) -> tuple[str, Callable[[str], str]]:
    """Return the words with one character for each formula, and a function that puts the formulas back."""
    formulas: list[tuple[str, str]] = []

    def mask(match: re.Match[str]) -> str:
        formula, mark = match[0], _CLOSING_MARK.search(match[0])
        bare = formula[: mark.start(1)].rstrip() + formula[mark.end(1) :] if mark else formula
        formulas.append((bare, formula[mark.end(1) :] if mark else "$$"))
        return chr(_FIRST_MASK + len(formulas) - 1) + (mark[1] if mark else "")

    def unmask(match: re.Match[str]) -> str:
        (formula, tail), mark = formulas[ord(match[1]) - _FIRST_MASK], match[2]
        # A mark after a display would be set on a line of its own.
        return formula.removesuffix(tail) + mark + tail if formula.startswith("$$") else formula + mark

    return _MATHS.sub(mask, statement), lambda words: re.sub(f"({FORMULA})([.,;]?)", unmask, words)


def split_sentences(words: str) -> list[str]:
    """Split masked words into sentences, adding the full stop that a display at the end often lacks."""
    return _SENTENCE_END.split(_UNSTOPPED.sub(r"\1.", words))


def capitalised(words: str) -> str:
    """Capitalise the first word. A lone letter other than "a" is a variable typed without dollars."""
    return words[:1].upper() + words[1:] if re.match(r"a (?![=<>+*/-])|[a-z]{2}", words) else words


def without_asides(words: str) -> str:
    """Remove the citations and references that are only asides. A claim that needs a citation is left out."""
    words = _ASIDE.sub("", words)
    if _NEEDS_THE_CITATION.search(words):
        raise UnusableStatementError(OUTSIDE)
    return words.replace(CITATION, "")


def check_stands_alone(words: str, has_list: bool) -> None:
    """Raise `UnusableStatementError` if the words point outside the statement, are cut off, or claim nothing.

    A symbol that was defined earlier in the paper goes unnoticed.
    """
    markers = [marker for marker in _MARKER.finditer(words) if marker[0].isupper() or not has_list]
    dangling = {marker[0] for marker in markers} - {marker[0] for marker in markers if marker[1] is None}
    if dangling or _POINTS_AWAY.search(words) or _LOOKS_BACK.search(words):
        raise UnusableStatementError(OUTSIDE)
    if not re.search(rf"{FORMULA}|[=<>≤≥]|\w \S+ \w", words):
        raise UnusableStatementError("no statement")
    if _CUT_OFF.search(words) or all(_ONLY_ASSUMES.match(sentence) for sentence in split_sentences(words)):
        raise UnusableStatementError("cut off")
