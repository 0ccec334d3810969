"""Changing a constant or an exponent."""

import math
import re
from collections.abc import Iterator

from benchmarks.claims.pairs.edits import SpanEdit
from benchmarks.claims.pairs.rules.signs import states_an_equation
from benchmarks.claims.pairs.structure import (
    GREATER,
    LESS,
    RELATIONS,
    FormulaSpan,
    FormulaToken,
    LogicalRole,
    StatementStructure,
)

_MOST_DIGITS = 12
_DIMENSION = re.compile(r"(\\math(bb|bf) ?\{?[A-Z]\}?|\b[RSLC])\^\{?$")
# Where 0 and 1 are neutral elements, and have no neighbours.
_ABSTRACT = re.compile(r"group|element|subspace|ideal|module")
_BEFORE_A_VALUE = re.compile(
    r"\b(?:is|are|equals?|exactly|(?:equal|congruent|converges) to|has (?:order|degree|dimension|rank)) \$*$"
)
# Within O(…), only a power means anything.
_IN_BIG_O = re.compile(r"(?<![a-zA-Z])([Oo]|\\Omega|\\mathcal\{O\})(?:\\left)?\([^()]*(?:\([^()]*\)[^()]*)*$")
_IN_PROSE = re.compile(r"(?<![\w.(,-])[0-9]{1,12}(?![\w)-]|[.,][0-9])")


def in_formulas(structure: StatementStructure) -> Iterator[SpanEdit]:
    """Change each integer in a formula, unless it is part of a name or the dimension of a space."""
    for formula in structure.formulas:
        tokens = formula.tokens
        for index, token in enumerate(tokens):
            before = structure.text[formula.start : token.start]
            if not _is_a_number(token) or _DIMENSION.search(before) or before.endswith("^{-"):
                continue
            if token.script == "_" and not before.rstrip().endswith("="):  # part of a name, such as x_1
                continue
            unbraced = before.rstrip().endswith(("^", r"\frac", r"\sqrt"))
            if unbraced and len(token.text) > 1:  # \frac12
                continue
            after = tokens[index + 1].text if index + 1 < len(tokens) else ""
            is_factor = after[:1].isalpha() or after in ("(", "|", "^", r"\pi", r"\sqrt", r"\cdot", r"\left")
            is_power = token.script == "^" and not re.search(r"\\(sum|prod|int)[^^]*\^\{?$", before)
            # Nobody writes 1x, x^1, x + 0 or a denominator of 1.
            if _stands_alone(formula, index):
                least = 0
            else:
                least = 2 if is_factor or before.endswith(("^", "^{", "}{", "/")) else 1
            for new, subtlety in _nearby_numbers(int(token.text), least):
                text = f"{{{new}}}" if unbraced and new > 9 else str(new)
                corruption, likely = _effect(structure, formula, index, new > int(token.text))
                if is_power:
                    corruption, subtlety = "changed-exponent", subtlety.replace("blatant", "moderate")
                elif corruption == "weakened-hypothesis":
                    subtlety = subtlety.replace("blatant", "moderate")
                if order := _IN_BIG_O.search(before):
                    is_numerator = before.endswith(("^", "^{"))
                    tightens = (new > int(token.text)) == (order[1] == r"\Omega")
                    likely = (
                        is_power
                        and is_numerator
                        and tightens
                        and structure.role(token.start) == LogicalRole.CLAIMED
                    )
                if not _is_unreduced(before, new, structure.text[token.end : formula.end]):
                    yield SpanEdit(token.start, token.end, text, corruption, subtlety, likely)


def in_prose(structure: StatementStructure) -> Iterator[SpanEdit]:
    """Change each integer that stands among the words."""
    for match in _IN_PROSE.finditer(structure.prose):
        likely = _is_the_value(structure, match.start())
        for new, subtlety in _nearby_numbers(int(match[0]), min(int(match[0]), 2)):
            yield SpanEdit(*match.span(), str(new), "changed-constant", subtlety, likely)


def _is_the_value(structure: StatementStructure, offset: int) -> bool:
    """Return whether a claimed value starts here, as in "the area is 12" and not in "at most 12"."""
    is_claimed = structure.role(offset) in (LogicalRole.CLAIMED, LogicalRole.EQUIVALENT, LogicalRole.EXISTS)
    return is_claimed and bool(_BEFORE_A_VALUE.search(structure.prose, 0, offset))


def _is_unreduced(before: str, number: int, after: str) -> bool:
    """Return whether the number would make a fraction such as 4/2, which no theorem would write."""
    numerator = re.search(r"(?<![\w^])([0-9]{1,12})(?:/|\}\{)$", before)
    denominator = re.match(r"(?:/|\}\{)([0-9]{1,12})", after) if not before.endswith("^") else None
    return any(math.gcd(number, int(match[1])) > 1 for match in (numerator, denominator) if match)


def _is_a_number(token: FormulaToken) -> bool:
    return token.text.isascii() and token.text.isdigit() and len(token.text) <= _MOST_DIGITS


def _nearby_numbers(old: int, least: int) -> Iterator[tuple[int, str]]:
    """Yield replacements of at least `least` with their subtlety, as many below as above if possible."""
    others = {old * 2: "blatant", old // 2: "blatant", old + 2: "moderate", old - 2: "moderate"}
    others |= {old + 1: "subtle", old - 1: "subtle"}
    return ((new, subtlety) for new, subtlety in others.items() if least <= new != old)


def _stands_alone(formula: FormulaSpan, index: int) -> bool:
    """Return whether the token at this index is a whole side of a relation."""
    neighbours = (*formula.tokens[max(index - 1, 0) : index], *formula.tokens[index + 1 : index + 2])
    return all(token.text in RELATIONS or token.text in ".," for token in neighbours)


def _effect(
    structure: StatementStructure, formula: FormulaSpan, index: int, is_raised: bool
) -> tuple[str, bool]:
    """Return the kind of corruption, and whether it is likely false. A bound must move the right way."""
    token, role = formula.tokens[index], structure.role(formula.start)
    if states_an_equation(structure, formula):
        is_an_identity = token.text in ("0", "1") and _ABSTRACT.search(structure.prose)
        return "changed-constant", token.script != "_" and not is_an_identity
    if not formula.relations:
        return "changed-constant", token.script != "_" and _is_the_value(structure, formula.start)
    if len(formula.relations) != 1 or (sign := formula.relations[0]).text not in LESS | GREATER:
        return "changed-constant", False
    leads_its_side = index == 0 or formula.tokens[index - 1] is sign
    is_on_the_larger_side = (token.start > sign.start) == (sign.text in LESS)
    loosens = is_raised == is_on_the_larger_side
    if role == LogicalRole.ASSUMED and loosens and _stands_alone(formula, index):
        return "weakened-hypothesis", structure.form != "existence"  # which seldom depends on the threshold
    return "changed-constant", role == LogicalRole.CLAIMED and leads_its_side and not loosens
