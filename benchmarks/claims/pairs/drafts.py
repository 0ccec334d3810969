"""All that can be worked out for a source by itself: its theorems, and the edits that the rules offer."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import count
from typing import Any, Self

from benchmarks.claims.evidence.findings import examine, is_refuted
from benchmarks.claims.pairs.anatomy import Anatomy
from benchmarks.claims.pairs.edits import Edit
from benchmarks.claims.pairs.formulas import formulas
from benchmarks.claims.pairs.rules import rule_edits
from benchmarks.claims.pairs.verifier import Fault, verify
from benchmarks.claims.theorems.extraction import theorems_in
from benchmarks.claims.theorems.source import Source
from benchmarks.claims.theorems.theorem import Skipped, Theorem
from sampling.seeds import derive_seed

STILL_TRUE = "held wherever it was computed"
# A long formula offers hundreds, and a theorem needs one.
_MOST_EDITS = 48
_MOST_COMPUTED = 8
# A dollar sign has gone astray.
_PROSE = re.compile(r"^(?:[^{}]|\{[^{}]*\})*?(?<![\\a-zA-Z])[a-z]{4,} [a-z]{4,}")


@dataclass(frozen=True)
class Draft:
    """`edits` have passed the verifier, and either have a counterexample or are likely to be false."""

    theorem: Theorem
    form: str
    edits: Sequence[Edit]

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any]) -> Self:
        return cls(Theorem(**plain["theorem"]), plain["form"], [Edit(**edit) for edit in plain["edits"]])

    def field(self, keywords: Mapping[str, Sequence[str]]) -> str:
        """The table's own, if the graph knows it. The title counts as part of the statement."""
        own = (self.theorem.field or "").replace("_", " ").lower()
        for text in (own, f"{self.theorem.statement} {self.theorem.title or ''}".lower()):
            hits = {
                field: 100 * (field.lower() == text)
                + sum(_has(text, word.lower()) for word in (field, *words))
                for field, words in keywords.items()
            }
            if any(hits.values()):
                return max(hits, key=hits.__getitem__)
        return "other"


def _has(text: str, keyword: str) -> bool:
    """A long keyword may be a stem. A short one is a whole word, or "norm" would match "normal"."""
    ending = "s?(?![a-z])" if len(keyword) < 5 and keyword.isalpha() else ""
    return keyword in text and bool(re.search(rf"(?<![a-z]){re.escape(keyword)}{ending}", text))


def drafted(source: Source) -> dict[str, Any]:
    """As JSON: either `skipped`, or `drafts` with counts of what was `left_out` and `rejected`."""
    found = theorems_in(source)
    if isinstance(found, Skipped):
        return {"skipped": found.reason}
    left_out, rejected, drafts = Counter(found.left_out), Counter[str](), []
    for theorem in found.theorems:
        if is_refuted(theorem.statement):
            left_out["has a counterexample itself"] += 1
        elif any(_PROSE.search(own.text) for own in formulas(theorem.statement)):
            left_out["has words among its formulas' symbols"] += 1
        else:
            drafts.append(asdict(draft_of(theorem, rejected)))
    return {"drafts": drafts, "left_out": left_out, "rejected": rejected}


def draft_of(theorem: Theorem, rejected: Counter[str]) -> Draft:
    anatomy, statement = Anatomy(theorem.statement), theorem.statement
    offered = {
        edit.applied(statement): edit for edit in sorted(rule_edits(anatomy), key=lambda own: own.likely)
    }
    edits, computed = [], 0
    for edit in _kinds_in_turn(statement, offered.values())[:_MOST_EDITS]:
        outcome = vetted(statement, edit)
        if isinstance(outcome, Fault):
            rejected[outcome.kind] += 1
            computed += outcome.kind == STILL_TRUE
        elif outcome:
            edits.append(outcome)
            computed += bool(outcome.witness)
        if computed >= _MOST_COMPUTED and any(own.witness for own in edits):
            break
    return Draft(theorem, anatomy.form, edits)


def vetted(statement: str, edit: Edit) -> Edit | Fault | None:
    """The edit with its counterexample, where one can be computed. None if it needs one and has none."""
    if edit.likely and (fault := verify(statement, edit)):
        return fault
    finding = examine(statement, edit.applied(statement))
    if finding.outcome == "holds":
        return Fault(STILL_TRUE)
    if not edit.likely and (not finding.witness or verify(statement, edit)):
        return None
    return replace(edit, witness=finding.witness)


def _kinds_in_turn(statement: str, edits: Iterable[Edit]) -> list[Edit]:
    """One of each corruption, then another of each, so that wherever the list is cut it has many kinds."""
    shuffled = sorted(edits, key=lambda own: (not own.likely, derive_seed(statement, own.start, own.text)))
    turns: dict[tuple[str, bool], Iterator[int]] = defaultdict(count)
    return sorted(shuffled, key=lambda own: next(turns[own.corruption, own.likely]) + 2 * (not own.likely))
