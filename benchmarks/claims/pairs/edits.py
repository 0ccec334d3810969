"""A change to one span of a statement, and the verifier that checks what it leaves."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from pylatexenc.latexwalker import LatexWalker, LatexWalkerError

from benchmarks.claims.evidence.findings import same_formula
from benchmarks.claims.pairs.structure import GREEK, MATHS, RELATIONS, FormulaSpan, find_formulas

_ARTICLE = re.compile(r"\b([Aa])n? $")
_VOWEL_SOUND = re.compile(r"(?i)(?!uni(?!m|nt)|eu|one\b|usu)[aeiou]|\$[aefhilmnorsx]\b")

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
class SpanEdit:
    """A replacement of the statement from `start` to `end` by `text`, with its kind and its size.

    An edit that is not `likely_false` is used only if it has a `witness`, which is a computed
    counterexample.
    """

    start: int
    end: int
    text: str
    corruption: str
    subtlety: str
    likely_false: bool = True
    witness: str = ""

    def applied(self, statement: str) -> str:
        """Return the edited statement, with "a" or "an" and a capital letter fitted to the new words."""
        before, old = statement[: self.start], statement[self.start : self.end]
        rest = self.text + statement[self.end :]
        if is_in_prose(before):
            if old[:1].isupper() and (not before or before.endswith(". ")):
                rest = rest[:1].upper() + rest[1:]
            if article := _ARTICLE.search(before):
                ending = "n " if _VOWEL_SOUND.match(rest) else " "
                before = before[: article.start()] + article[1] + ending
        elif re.search(r"\\[a-zA-Z]+$", self.text) and statement[self.end : self.end + 1].isalnum():
            rest = f"{self.text} {statement[self.end :]}"
        elif re.search(r"\\[a-zA-Z]+$", before) and rest[:1].isalpha():
            rest = f" {rest}"
        return before + rest


def is_in_prose(before: str) -> bool:
    """Return whether what comes after this start of a statement is outside every formula."""
    return len(re.findall(r"(?<!\\)\$\$?", before)) % 2 == 0


@dataclass(frozen=True)
class EditFault:
    """Why an edit is refused. `at` is the first offset in its new text that must be written again."""

    kind: str
    at: int = 0


def verify(statement: str, edit: SpanEdit) -> EditFault | None:
    """Return the edit's fault, or None if it leaves a well-formed statement that says something else.

    Only what the edit brought about counts, since a published theorem has its own oddities.
    """
    edited = edit.applied(statement)
    if (kind := _fault_kind(statement, edited)) is None:
        return EditFault(EQUIVALENT) if says_the_same(statement, edited) else None
    unknown = _new_names(statement, edited)
    offsets = (token.start for token in FormulaSpan(edit.text, 0).tokens if token.text in unknown)
    return EditFault(kind, 0 if "$" in edit.text else next(offsets, 0))


def is_well_formed(statement: str, edited: str) -> bool:
    """Return whether the edit adds no malformed LaTeX and no unbound symbol."""
    return _fault_kind(statement, edited) is None


def says_the_same(statement: str, edited: str) -> bool:
    """Return whether two statements have the same words around equivalent formulas."""
    if _normalized_words(statement) != _normalized_words(edited):
        return False
    pairs = zip(find_formulas(statement), find_formulas(edited), strict=True)
    return all(a.text.split() == b.text.split() or same_formula(a.text, b.text) for a, b in pairs)


def _fault_kind(statement: str, edited: str) -> str | None:
    if _flaws(edited) - _flaws(statement):
        return MALFORMED
    if unknown := _new_names(statement, edited):
        return UNBOUND if all(name in GREEK or name.isalpha() for name in unknown) else MALFORMED
    now = _introductions(edited)
    lost = (symbol for symbol, was in _introductions(statement).items() if was and now.get(symbol) is False)
    return UNBOUND if any(lost) else None


def _normalized_words(statement: str) -> list[str]:
    return re.findall(
        r"[\w$]+", re.sub(r"(?i)\b(?:each|any|all)\b", "every", MATHS.sub(" $ ", statement)).lower()
    )


def _new_names(statement: str, edited: str) -> set[str]:
    """Return the symbols and uncommon commands that the edit has and the theorem never had."""

    def names(text: str) -> set[str]:
        tokens = (token for formula in find_formulas(text) for token in formula.tokens)
        return {token.text for token in tokens if token.is_symbol or re.match(r"\\[a-zA-Z]", token.text)}

    return names(edited) - names(statement) - COMMANDS


@lru_cache(maxsize=4)
def _introductions(statement: str) -> dict[str, bool]:
    """Return, for each symbol, whether its first use introduces it, as "let" and "for all" do."""
    found: dict[str, bool] = {}
    for match, formula in zip(MATHS.finditer(statement), find_formulas(statement), strict=True):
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
    """Count the signs of bad typing in the words and the formulas, to compare before and after an edit."""
    prose = MATHS.sub("X", statement)
    flaws = Counter(re.findall(r"[$\\{}^_]|\b([a-z]+) \1\b|  | [.,]|\b[Aa]n? (?:an?|the|is|of|and)\b", prose))
    flaws.update(flaw for formula in find_formulas(statement) for flaw in _cached_formula_flaws(formula.text))
    return flaws


@lru_cache(maxsize=256)
def _cached_formula_flaws(text: str) -> tuple[str, ...]:
    return tuple(_formula_flaws(text))


def _formula_flaws(text: str) -> Iterator[str]:
    try:
        LatexWalker(text, tolerant_parsing=False).get_latex_nodes()
    except (LatexWalkerError, RecursionError):
        yield "unparsed"
    tokens = [token.text for token in FormulaSpan(text, 0).tokens]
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
