"""Changing a constant or an exponent."""

import math
import re
from collections.abc import Iterator

from benchmarks.claims.pairs.anatomy import Anatomy, Role
from benchmarks.claims.pairs.edits import Edit
from benchmarks.claims.pairs.formulas import GREATER, LESS, RELATIONS, Formula, Token
from benchmarks.claims.pairs.rules.signs import states_an_equation

_LONGEST = 12  # digits
_SPACE = re.compile(r"(\\math(bb|bf) ?\{?[A-Z]\}?|\b[RSLC])\^\{?$")
# Where 0 and 1 are neutral elements, and have no neighbours.
_ABSTRACT = re.compile(r"group|element|subspace|ideal|module")
_BEFORE_A_VALUE = re.compile(
    r"\b(?:is|are|equals?|exactly|(?:equal|congruent|converges) to|has (?:order|degree|dimension|rank)) \$*$"
)
# Within O(…), only a power means anything.
_ORDER = re.compile(r"(?<![a-zA-Z])([Oo]|\\Omega|\\mathcal\{O\})(?:\\left)?\([^()]*(?:\([^()]*\)[^()]*)*$")
_IN_PROSE = re.compile(r"(?<![\w.(,-])[0-9]{1,12}(?![\w)-]|[.,][0-9])")


def in_formulas(anatomy: Anatomy) -> Iterator[Edit]:
    for formula in anatomy.formulas:
        tokens = formula.tokens
        for place, token in enumerate(tokens):
            before = anatomy.text[formula.start : token.start]
            if not _is_a_number(token) or _SPACE.search(before) or before.endswith("^{-"):
                continue
            if token.script == "_" and not before.rstrip().endswith("="):  # part of a name, such as x_1
                continue
            unbraced = before.rstrip().endswith(("^", r"\frac", r"\sqrt"))
            if unbraced and len(token.text) > 1:  # \frac12
                continue
            after = tokens[place + 1].text if place + 1 < len(tokens) else ""
            is_factor = after[:1].isalpha() or after in ("(", "|", "^", r"\pi", r"\sqrt", r"\cdot", r"\left")
            is_power = token.script == "^" and not re.search(r"\\(sum|prod|int)[^^]*\^\{?$", before)
            # Nobody writes 1x, x^1, x + 0 or a denominator of 1.
            alone = _stands_alone(formula, place)
            least = 0 if alone else 2 if is_factor or before.endswith(("^", "^{", "}{", "/")) else 1
            for new, subtlety in _others(int(token.text), least):
                text = f"{{{new}}}" if unbraced and new > 9 else str(new)
                corruption, likely = _effect(anatomy, formula, place, new > int(token.text))
                if is_power:
                    corruption, subtlety = "changed-exponent", subtlety.replace("blatant", "moderate")
                elif corruption == "weakened-hypothesis":
                    subtlety = subtlety.replace("blatant", "moderate")
                if order := _ORDER.search(before):
                    is_numerator = before.endswith(("^", "^{"))
                    tightens = (new > int(token.text)) == (order[1] == r"\Omega")
                    likely = (
                        is_power and is_numerator and tightens and anatomy.role(token.start) == Role.CLAIMED
                    )
                if not _is_unreduced(before, new, anatomy.text[token.end : formula.end]):
                    yield Edit(token.start, token.end, text, corruption, subtlety, likely)


def in_prose(anatomy: Anatomy) -> Iterator[Edit]:
    for match in _IN_PROSE.finditer(anatomy.prose):
        likely = _is_the_value(anatomy, match.start())
        for new, subtlety in _others(int(match[0]), min(int(match[0]), 2)):
            yield Edit(*match.span(), str(new), "changed-constant", subtlety, likely)


def _is_the_value(anatomy: Anatomy, place: int) -> bool:
    """As in "the area is 12", and not in "at most 12" or "of side 12"."""
    is_claimed = anatomy.role(place) in (Role.CLAIMED, Role.EQUIVALENT, Role.EXISTS)
    return is_claimed and bool(_BEFORE_A_VALUE.search(anatomy.prose, 0, place))


def _is_unreduced(before: str, number: int, after: str) -> bool:
    """As 4/2 is, which no theorem would say."""
    numerator = re.search(r"(?<![\w^])([0-9]{1,12})(?:/|\}\{)$", before)
    denominator = re.match(r"(?:/|\}\{)([0-9]{1,12})", after) if not before.endswith("^") else None
    return any(math.gcd(number, int(own[1])) > 1 for own in (numerator, denominator) if own)


def _is_a_number(token: Token) -> bool:
    return token.text.isascii() and token.text.isdigit() and len(token.text) <= _LONGEST


def _others(old: int, least: int) -> Iterator[tuple[int, str]]:
    """As many below it as above, where there is room."""
    others = {old * 2: "blatant", old // 2: "blatant", old + 2: "moderate", old - 2: "moderate"}
    others |= {old + 1: "subtle", old - 1: "subtle"}
    return ((new, subtlety) for new, subtlety in others.items() if least <= new != old)


def _stands_alone(formula: Formula, place: int) -> bool:
    """Whether the number is a whole side of a relation."""
    neighbours = (*formula.tokens[max(place - 1, 0) : place], *formula.tokens[place + 1 : place + 2])
    return all(own.text in RELATIONS or own.text in ".," for own in neighbours)


def _effect(anatomy: Anatomy, formula: Formula, place: int, is_raised: bool) -> tuple[str, bool]:
    """The kind of corruption, and whether it is likely to be false. A bound must be moved the right way."""
    token, role = formula.tokens[place], anatomy.role(formula.start)
    if states_an_equation(anatomy, formula):
        is_an_identity = token.text in ("0", "1") and _ABSTRACT.search(anatomy.prose)
        return "changed-constant", token.script != "_" and not is_an_identity
    if not formula.relations:
        return "changed-constant", token.script != "_" and _is_the_value(anatomy, formula.start)
    if len(formula.relations) != 1 or (sign := formula.relations[0]).text not in LESS | GREATER:
        return "changed-constant", False
    leads_its_side = place == 0 or formula.tokens[place - 1] is sign
    is_on_the_larger_side = (token.start > sign.start) == (sign.text in LESS)
    loosens = is_raised == is_on_the_larger_side
    if role == Role.ASSUMED and loosens and _stands_alone(formula, place):
        return "weakened-hypothesis", anatomy.form != "existence"  # which seldom depends on the threshold
    return "changed-constant", role == Role.CLAIMED and leads_its_side and not loosens
