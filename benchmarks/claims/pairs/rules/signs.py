"""Changing a relation or an operator within a formula."""

import re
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
_AFTER_A_NOUN = re.compile(r"\b(?![Tt]hen|that|have|hence|with|satisf)[A-Za-z]{4,} \$$")
_SAME_PLACE = (Role.CLAIMED, Role.EQUIVALENT)


def relations(anatomy: Anatomy) -> Iterator[Edit]:
    has_a_constant = bool(re.search(r"constant|depends only", anatomy.prose))
    is_loose = has_a_constant or bool(re.search(r"sufficiently|large enough|\\exp|e\^", anatomy.text))
    bounds = [own for own in anatomy.formulas if any(sign.text in LESS | GREATER for sign in own.relations)]
    # In "there is a constant C such that for all x, …", what is claimed is the longest inequality.
    estimate = max(bounds, key=lambda own: len(own.text)) if bounds and has_a_constant else None
    for formula in anatomy.formulas:
        role = anatomy.role(formula.start)
        if formula is estimate and len(formula.tokens) > 8 and role in (Role.EXISTS, Role.OTHER):
            role = Role.CLAIMED if anatomy.form == "existence" else role
        if _AFTER_A_NOUN.search(anatomy.prose, 0, formula.start) and r"\subset" in formula.text:
            continue  # it names a thing, as in "the subgroup H ⊂ G"
        for sign in formula.relations:
            if anatomy.text[: sign.start].rstrip().endswith(r"\not"):
                continue
            place, old, claimed = (sign.start, sign.end), sign.text, role in _SAME_PLACE
            if old in _FLIPPED:
                subtlety = "blatant" if old in LESS | GREATER and len(formula.text) < 25 else "moderate"
                yield Edit(*place, _FLIPPED[old], "flipped-inequality", subtlety, claimed)
            if old in STRICT:
                wider = in_its_spelling(r"\leq" if old in LESS else r"\geq", anatomy.text)
                likely = role == Role.ASSUMED and _is_a_threshold(formula)
                yield Edit(*place, wider, "weakened-hypothesis", "subtle", likely)
            elif old in LESS | GREATER:
                yield Edit(
                    *place,
                    "<" if old in LESS else ">",
                    "flipped-inequality",
                    "subtle",
                    claimed and not is_loose,
                )
            if old in _FLIPPED and old not in STRICT:
                yield Edit(
                    *place,
                    "=",
                    "strengthened-conclusion",
                    "moderate",
                    role == Role.CLAIMED and not has_a_constant,
                )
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


def in_its_spelling(sign: str, statement: str) -> str:
    """Or the new sign would stand out."""
    is_short = sign in (r"\leq", r"\geq", r"\neq") and re.search(r"\\[lgn]e\b", statement)
    return sign.removesuffix("q") if is_short else sign


def states_an_equation(anatomy: Anatomy, formula: Formula) -> bool:
    """Nearly any change to one makes it false."""
    signs = {own.text for own in formula.relations}
    return anatomy.role(formula.start) in _SAME_PLACE and bool(signs) and signs <= EQUALS


def _is_a_threshold(formula: Formula) -> bool:
    """Such as `n > 2`, whose edge was left out for a reason. At 0 a claim is often trivial or undefined."""
    return (
        len(formula.relations) == 1 and formula.tokens[-1].text.isdigit() and formula.tokens[-1].text != "0"
    )
