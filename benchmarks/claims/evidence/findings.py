"""What computation can say about a statement and its edit."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from benchmarks.claims.evidence.equivalence import same_formula
from benchmarks.claims.evidence.scopes import Plan, resolved, weakened
from benchmarks.claims.evidence.search import FALSE, LIKELY, TRUE, UNKNOWN, Search
from benchmarks.claims.evidence.sentences import SentenceReader
from benchmarks.claims.evidence.terms import ExhaustedError, Point
from benchmarks.claims.evidence.tokens import tokenise
from benchmarks.claims.evidence.tree import Node, UnreadableError

__all__ = ["Finding", "examine", "is_refuted", "same_formula"]

# Points and steps of a first look, which finds most witnesses, and then of a thorough one.
_LOOKS = ((8, 40_000), (128, 12_000))
_BARE_LOG = re.compile(r"\\log(?![a-zA-Z]|\s*_)")


@dataclass(frozen=True)
class Finding:
    outcome: Literal["refuted", "holds", "unknown"]
    witness: str = ""


class _Verdict(NamedTuple):
    claim: Node | None  # None if it could not be read
    truth: int = UNKNOWN
    witness: str = ""
    point: Point | None = None


def examine(original: str, edited: str) -> Finding:
    """`refuted`: the edit is certainly false, and the original was read and not contradicted.

    `holds`: the edit was read in full, and held wherever it was tried.
    """
    readings = [(_verdict(own), text) for own, text in zip(*_readings(original, edited), strict=True)]
    findings = [_finding(source, _verdict(text)) for source, text in readings if source.truth != FALSE]
    if not findings:
        return Finding("holds" if _verdict(readings[0][1]).truth >= LIKELY else "unknown")
    return findings[0] if len({own.outcome for own in findings}) == 1 else Finding("unknown")


def is_refuted(statement: str) -> bool:
    return all(_verdict(text).truth == FALSE for text in _readings(statement)[0])


def _readings(*statements: str) -> list[list[str]]:
    """A logarithm with no base has three. An edit must fail with each one that the original allows."""
    if not any(_BARE_LOG.search(own) for own in statements):
        return [[own] for own in statements]
    return [[_BARE_LOG.sub(rf"\\log_{{{base}}}", own) for base in ("e", 10, 2)] for own in statements]


def _finding(source: _Verdict, edit: _Verdict) -> Finding:
    if edit.truth >= LIKELY:
        return Finding("holds")
    if edit.truth != FALSE or source.claim is None:
        return Finding("unknown")
    # If the original fails at this witness too, it was misread, or is false.
    with suppress(ArithmeticError, ExhaustedError):
        if edit.point and Search(_LOOKS[1][1], 3, False, edit.point).truth(source.claim, {}) == FALSE:
            return Finding("unknown")
    return Finding("refuted", edit.witness)


@lru_cache(maxsize=256)
def _verdict(statement: str) -> _Verdict:
    verdict = _Verdict(None)
    with suppress(UnreadableError):
        reading = SentenceReader(tokenise(statement)).statement()
        verdict = _searched(resolved(reading))
        if verdict.truth not in (FALSE, TRUE) and (weaker := weakened(reading)) != reading:
            second = _searched(resolved(weaker))
            if second.truth == FALSE:
                how = ": try the inner variable at 0, ±1 and 2, and at that value, 1 from it and half of it"
                return verdict._replace(truth=FALSE, witness=second.witness + how)
    return verdict


def _searched(claim: Node) -> _Verdict:
    truth, variables = UNKNOWN, max(_variables(claim), 1)
    for look, (points, steps) in enumerate(_LOOKS):
        search = Search(steps, max(round(points ** (1 / variables)), 2 + look), thorough=look > 0)
        try:
            if (found := search.truth(claim, {})) == FALSE:
                point, search.steps = search.found[claim.value], 2 * steps
                return _Verdict(
                    claim, FALSE, search.reason(claim, {}), point if isinstance(point, dict) else None
                )
        except (ArithmeticError, ExhaustedError):
            break
        if (truth := found) == TRUE:
            break
    return _Verdict(claim, truth)


def _variables(claim: Node) -> int:
    """How many are sampled, one within another. An equation leaves few values to try."""
    levels = claim.value.levels if isinstance(claim.value, Plan) else ()
    own = sum(all(guard.kind != "=" for guard in level.guards) for level in levels)
    return own + max(map(_variables, claim.parts), default=0)
