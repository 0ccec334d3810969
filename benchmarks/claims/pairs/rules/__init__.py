"""Edits that need no model. A rule takes a statement's structure, and yields the edits that it offers."""

from benchmarks.claims.pairs.edits import SpanEdit
from benchmarks.claims.pairs.rules import logic, numbers, signs, words
from benchmarks.claims.pairs.structure import StatementStructure

_RULES = (
    signs.relations,
    signs.operators,
    numbers.in_formulas,
    numbers.in_prose,
    words.along_scales,
    words.dropped_properties,
    words.added_properties,
    words.opposites,
    words.negations,
    logic.converses,
    logic.quantifiers,
    logic.dropped_assumptions,
    logic.stronger_claims,
)


def rule_edits(structure: StatementStructure) -> list[SpanEdit]:
    """Return every edit that the rules offer, before any has been verified."""
    return [edit for rule in _RULES for edit in rule(structure)]
