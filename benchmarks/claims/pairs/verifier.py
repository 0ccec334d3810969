"""The span verifier: whether a statement with one span changed is still a statement, and another one."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from pylatexenc.latexwalker import LatexWalker, LatexWalkerError

from benchmarks.claims.evidence.findings import same_formula
from benchmarks.claims.pairs.edits import Edit
from benchmarks.claims.pairs.formulas import GREEK, MATHS, RELATIONS, Formula, formulas

MALFORMED, UNBOUND, EQUIVALENT = "malformed LaTeX", "unbound symbol", "equivalent statement"

# Commands that a span may bring in, besides those that its statement has.
COMMANDS = (
    RELATIONS
    | {rf"\{name}" for name in ("frac", "sqrt", "cdot", "times", "pi", "infty", "log", "exp", "sin", "cos")}
    | {rf"\{name}" for name in ("cup", "cap", "bigcup", "bigcap", "sum", "prod", "sup", "inf", "max", "min")}
)
_BINARY = RELATIONS | {"+", "-", "/", "^", "_", r"\cdot", r"\times", r"\cup", r"\cap"}
_INTRODUCED_BY = re.compile(
    r"(?i)(?:\b(?:let|some|all|every|each|any|given|fix|exists?|an?)|there (?:is|are))"
    r"(?: (?!(?:of|to|in|on|over|with|is|are|then|that)\b)[\w-]+){0,4} $"
)
_INTRODUCING = re.compile(r" (?:be|(?:is|are) (?:an?|any|the|real|complex|integers)|denotes?)\b|,? an? ")
_DECLARING = re.compile(r"\}?(?:, ?\\?[A-Za-z]+){0,8} ?(?:\\(?:in|colon)\b|:)")
_DEFINING = re.compile(r"(?:_\w|_\{[^{}]*\})?(?:\(\w\))? ?=")


@dataclass(frozen=True)
class Fault:
    """`at` is the first place in the span's new text that must be written again."""

    kind: str
    at: int = 0


def verify(statement: str, edit: Edit) -> Fault | None:
    """Only what the edit brought about counts, since a published theorem has its own oddities."""
    edited = edit.applied(statement)
    if (kind := _ill_formed(statement, edited)) is None:
        return Fault(EQUIVALENT) if says_the_same(statement, edited) else None
    strange = _strangers(statement, edited)
    places = (own.start for own in Formula(edit.text, 0).tokens if own.text in strange)
    return Fault(kind, 0 if "$" in edit.text else next(places, 0))


def is_well_formed(statement: str, edited: str) -> bool:
    return _ill_formed(statement, edited) is None


def says_the_same(statement: str, edited: str) -> bool:
    """The same words, in any order within the changed part, around formulas that say the same."""
    if _plain(statement) != _plain(edited):
        return False
    pairs = zip(formulas(statement), formulas(edited), strict=True)
    return all(a.text.split() == b.text.split() or same_formula(a.text, b.text) for a, b in pairs)


def _ill_formed(statement: str, edited: str) -> str | None:
    if _flaws(edited) - _flaws(statement):
        return MALFORMED
    if strange := _strangers(statement, edited):
        return UNBOUND if all(own in GREEK or own.isalpha() for own in strange) else MALFORMED
    now = _introductions(edited)
    lost = (symbol for symbol, was in _introductions(statement).items() if was and now.get(symbol) is False)
    return UNBOUND if any(lost) else None


def _plain(statement: str) -> list[str]:
    return re.findall(
        r"[\w$]+", re.sub(r"(?i)\b(?:each|any|all)\b", "every", MATHS.sub(" $ ", statement)).lower()
    )


def _strangers(statement: str, edited: str) -> set[str]:
    """Symbols and commands that the theorem never had."""

    def names(text: str) -> set[str]:
        tokens = (token for formula in formulas(text) for token in formula.tokens)
        return {own.text for own in tokens if own.is_symbol or re.match(r"\\[a-zA-Z]", own.text)}

    return names(edited) - names(statement) - COMMANDS


@lru_cache(maxsize=4)
def _introductions(statement: str) -> dict[str, bool]:
    """For each symbol, whether the words around its first use introduce it, as "let" and "for all" do."""
    found: dict[str, bool] = {}
    for match, formula in zip(MATHS.finditer(statement), formulas(statement), strict=True):
        before = statement[max(match.start() - 80, 0) : match.start()]
        after = statement[match.end() :]
        by_words = (_INTRODUCED_BY.search(before) and after[:1] != "-") or _INTRODUCING.match(after)
        named_until = formula.relations[0].start if formula.relations else formula.end
        for token in formula.tokens:
            if token.is_symbol and token.text not in found:
                by_sign = _DECLARING.match(statement, token.end) or (
                    token is formula.tokens[0] and _DEFINING.match(statement, token.end)
                )
                found[token.text] = bool(by_sign or (by_words and token.start < named_until))
    return found


@lru_cache(maxsize=4)
def _flaws(statement: str) -> Counter[str]:
    prose = MATHS.sub("X", statement)
    flaws = Counter(re.findall(r"[$\\{}^_]|\b([a-z]+) \1\b|  | [.,]|\b[Aa]n? (?:an?|the|is|of|and)\b", prose))
    flaws.update(flaw for formula in formulas(statement) for flaw in _flaws_of_formula(formula.text))
    return flaws


@lru_cache(maxsize=256)
def _flaws_of_formula(text: str) -> tuple[str, ...]:
    return tuple(_formula_flaws(text))


def _formula_flaws(text: str) -> Iterator[str]:
    try:
        LatexWalker(text, tolerant_parsing=False).get_latex_nodes()
    except (LatexWalkerError, RecursionError):
        yield "unparsed"
    tokens = [own.text for own in Formula(text, 0).tokens]
    counts = Counter(tokens)
    if counts["("] + counts["["] != counts[")"] + counts["]"] or counts[r"\left"] != counts[r"\right"]:
        yield "brackets"
    if counts["|"] % 2 or counts[r"\|"] % 2 or counts[r"\{"] != counts[r"\}"]:
        yield "bars"
    for a, b in pairwise(["(", *tokens, ")"]):
        lacks_left = a in _BINARY | {"(", "{"} and b in _BINARY - {"-"}
        if lacks_left or (a in _BINARY | {"(", "{", r"\frac", r"\sqrt"} and b in (")", "}", ",", ".")):
            yield f"{a} {b}" if a not in RELATIONS else "relation"
    yield from re.findall(
        r"\^(?:\w|\{[^{}]*\})\^|_(?:\w|\{[^{}]*\})_|\\frac\{[^{}]*\}(?! ?[\w{\\])|[\^_][0-9]{2}", text
    )
