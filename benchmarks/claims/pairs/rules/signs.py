"""Changing a relation or an operator within a formula."""

import re
from collections.abc import Iterator

from benchmarks.claims.pairs.edits import SpanEdit
from benchmarks.claims.pairs.structure import (
    EQUALS,
    GREATER,
    LESS,
    STRICT,
    FormulaSpan,
    LogicalRole,
    StatementStructure,
)


def both_ways(*pairs: tuple[str, str]) -> dict[str, str]:
    """Return a mapping from each member of a pair to the other."""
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
_ASSERTED = (LogicalRole.CLAIMED, LogicalRole.EQUIVALENT)


def relations(structure: StatementStructure) -> Iterator[SpanEdit]:
    """Flip, loosen, tighten or negate each relation sign that a formula asserts."""
    has_a_constant = bool(re.search(r"constant|depends only", structure.prose))
    is_loose = has_a_constant or bool(re.search(r"sufficiently|large enough|\\exp|e\^", structure.text))
    bounds = [
        bound for bound in structure.formulas if any(sign.text in LESS | GREATER for sign in bound.relations)
    ]
    # In "there is a constant C such that for all x, …", what is claimed is the longest inequality.
    estimate = max(bounds, key=lambda bound: len(bound.text)) if bounds and has_a_constant else None
    for formula in structure.formulas:
        role = structure.role(formula.start)
        if (
            formula is estimate
            and len(formula.tokens) > 8
            and role in (LogicalRole.EXISTS, LogicalRole.OTHER)
        ):
            role = LogicalRole.CLAIMED if structure.form == "existence" else role
        if _AFTER_A_NOUN.search(structure.prose, 0, formula.start) and r"\subset" in formula.text:
            continue  # it names a thing, as in "the subgroup H ⊂ G"
        for sign in formula.relations:
            if structure.text[: sign.start].rstrip().endswith(r"\not"):
                continue
            span, old, claimed = (sign.start, sign.end), sign.text, role in _ASSERTED
            if old in _FLIPPED:
                subtlety = "blatant" if old in LESS | GREATER and len(formula.text) < 25 else "moderate"
                yield SpanEdit(*span, _FLIPPED[old], "flipped-inequality", subtlety, claimed)
            if old in STRICT:
                wider = in_its_spelling(r"\leq" if old in LESS else r"\geq", structure.text)
                likely = role == LogicalRole.ASSUMED and _is_a_threshold(formula)
                yield SpanEdit(*span, wider, "weakened-hypothesis", "subtle", likely)
            elif old in LESS | GREATER:
                strict = "<" if old in LESS else ">"
                yield SpanEdit(*span, strict, "flipped-inequality", "subtle", claimed and not is_loose)
            if old in _FLIPPED and old not in STRICT:
                likely = role == LogicalRole.CLAIMED and not has_a_constant
                yield SpanEdit(*span, "=", "strengthened-conclusion", "moderate", likely)
            if old in _NEGATED:
                likely = role == LogicalRole.CLAIMED and len(formula.relations) == 1 and old != r"\in"
                likely = likely and not structure.has_alternatives
                yield SpanEdit(*span, _NEGATED[old], "opposite-conclusion", "blatant", likely)


def operators(structure: StatementStructure) -> Iterator[SpanEdit]:
    """Swap an operator for its dual, such as + for −, ∪ for ∩, or sup for inf."""
    for formula in structure.formulas:
        likely = states_an_equation(structure, formula)
        for before, token in zip([None, *formula.tokens], formula.tokens, strict=False):
            is_unary = not before or not (before.text.isalnum() or before.is_symbol or before.text in ")}|!")
            if token.text not in _SWAPPED or token.script == "_" or (token.text in "+-" and is_unary):
                continue
            subtlety = "subtle" if len(formula.tokens) > 20 else "moderate"
            yield SpanEdit(token.start, token.end, _SWAPPED[token.text], "changed-formula", subtlety, likely)


def in_its_spelling(sign: str, statement: str) -> str:
    r"""Spell a sign `\le` or `\leq` as the statement does, so that the new one does not stand out."""
    is_short = sign in (r"\leq", r"\geq", r"\neq") and re.search(r"\\[lgn]e\b", statement)
    return sign.removesuffix("q") if is_short else sign


def states_an_equation(structure: StatementStructure, formula: FormulaSpan) -> bool:
    """Return whether the formula is a claimed equation, which nearly any change makes false."""
    signs = {sign.text for sign in formula.relations}
    return structure.role(formula.start) in _ASSERTED and bool(signs) and signs <= EQUALS


def _is_a_threshold(formula: FormulaSpan) -> bool:
    """Return whether the formula is like `n > 2`, whose edge was left out for a reason.

    A bound of 0 does not count, since a claim is often trivial or undefined there.
    """
    return (
        len(formula.relations) == 1 and formula.tokens[-1].text.isdigit() and formula.tokens[-1].text != "0"
    )
