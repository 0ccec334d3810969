"""Edits that need no model."""

from benchmarks.claims.pairs.anatomy import Anatomy
from benchmarks.claims.pairs.edits import Edit
from benchmarks.claims.pairs.rules import logic, numbers, signs, words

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


def rule_edits(anatomy: Anatomy) -> list[Edit]:
    """All that the rules offer, before any has been verified."""
    return [edit for rule in _RULES for edit in rule(anatomy)]
