"""Changing a relation or an operator within a formula."""

from collections.abc import Iterator

from benchmarks.claims.pairs.anatomy import Anatomy, Role
from benchmarks.claims.pairs.edits import Edit
from benchmarks.claims.pairs.formulas import EQUALS, GREATER, LESS, STRICT, Formula


def both_ways(*pairs: tuple[str, str]) -> dict[str, str]:
    return {b: a for a, b in pairs} | dict(pairs)


_FLIPPED = both_ways(
    *(("<", ">"), ("≤", "≥")),
    *((rf"\l{end}", rf"\g{end}") for end in ("t", "e", "eq", "eqslant")),
    *((rf"\subset{end}", rf"\supset{end}") for end in ("", "eq")),
)
_NEGATED = both_ways(("=", r"\neq"), (r"\mid", r"\nmid"), (r"\in", r"\notin")) | {r"\ne": "=", "≠": "="}
_SWAPPED = both_ways(
    ("+", "-"),
    *((rf"\{a}", rf"\{b}") for a, b in (("cup", "cap"), ("bigcup", "bigcap"), ("sum", "prod"))),
    *((rf"\{a}", rf"\{b}") for a, b in (("sup", "inf"), ("max", "min"), ("sin", "cos"))),
)
_SAME_PLACE = (Role.CLAIMED, Role.EQUIVALENT)


def relations(anatomy: Anatomy) -> Iterator[Edit]:
    # The statement's own spelling, or the new sign would stand out.
    short = r"\le " in anatomy.text or r"\ge " in anatomy.text
    for formula in anatomy.formulas:
        role = anatomy.role(formula.start)
        for sign in formula.relations:
            if anatomy.text[: sign.start].rstrip().endswith(r"\not"):
                continue
            place, old, claimed = (sign.start, sign.end), sign.text, role in _SAME_PLACE
            if old in _FLIPPED:
                subtlety = "blatant" if old in LESS | GREATER and len(formula.text) < 25 else "moderate"
                yield Edit(*place, _FLIPPED[old], "flipped-inequality", subtlety, claimed)
            if old in STRICT:
                wider = (r"\le" if old in LESS else r"\ge") + ("" if short else "q")
                likely = (
                    role == Role.ASSUMED and _is_a_bound(formula) and "characteristic" not in anatomy.prose
                )
                yield Edit(*place, wider, "weakened-hypothesis", "subtle", likely)
            elif old in LESS | GREATER:
                yield Edit(*place, "<" if old in LESS else ">", "flipped-inequality", "subtle", claimed)
            if old in _FLIPPED and old not in STRICT:
                yield Edit(*place, "=", "strengthened-conclusion", "moderate", role == Role.CLAIMED)
            if old in _NEGATED:
                likely = role == Role.CLAIMED and len(formula.relations) == 1 and old != r"\in"
                likely = likely and not anatomy.has_alternatives
                yield Edit(*place, _NEGATED[old], "opposite-conclusion", "blatant", likely)


def operators(anatomy: Anatomy) -> Iterator[Edit]:
    for formula in anatomy.formulas:
        likely = states_an_equation(anatomy, formula)
        for before, token in zip([None, *formula.tokens], formula.tokens, strict=False):
            is_unary = not before or not (before.text.isalnum() or before.is_symbol or before.text in ")}|!")
            if token.text not in _SWAPPED or token.script == "_" or (token.text in "+-" and is_unary):
                continue
            subtlety = "subtle" if len(formula.tokens) > 20 else "moderate"
            yield Edit(token.start, token.end, _SWAPPED[token.text], "changed-formula", subtlety, likely)


def states_an_equation(anatomy: Anatomy, formula: Formula) -> bool:
    """Nearly any change to one makes it false."""
    signs = {own.text for own in formula.relations}
    return anatomy.role(formula.start) in _SAME_PLACE and bool(signs) and signs <= EQUALS


def _is_a_bound(formula: Formula) -> bool:
    """Such as `n > 2`, whose edge was left out for a reason."""
    return len(formula.relations) == 1 and formula.tokens[-1].text.isdigit()
