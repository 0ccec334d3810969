"""Drafts: all that can be worked out for a source by itself, which is its theorems and their edits."""

import json
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import count
from typing import Any, Self

from benchmarks.claims.evidence.findings import examine, is_refuted
from benchmarks.claims.pairs.edits import EditFault, SpanEdit, verify
from benchmarks.claims.pairs.rules import rule_edits
from benchmarks.claims.pairs.structure import StatementStructure, find_formulas
from benchmarks.claims.theorems.extraction import theorems_in
from benchmarks.claims.theorems.types import SkippedSource, Theorem, TheoremSource
from sampling.seeds import derive_seed

STILL_TRUE = "held wherever it was computed"
# A long formula offers hundreds of edits, and a theorem needs only one.
_MOST_EDITS = 48
_MOST_COMPUTED = 8
# Two words in a row inside a formula show that a dollar sign has gone astray.
_PROSE_IN_FORMULA = re.compile(r"^(?:[^{}]|\{[^{}]*\})*?(?<![\\a-zA-Z])[a-z]{4,} [a-z]{4,}")


@dataclass(frozen=True)
class TheoremDraft:
    """A theorem with its candidate edits, from which one twin is chosen later.

    The edits have passed the verifier, and either have a counterexample or are likely to be false.
    """

    theorem: Theorem
    form: str
    edits: Sequence[SpanEdit]

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any]) -> Self:
        """Rebuild a draft from what `asdict` made of it."""
        return cls(Theorem(**plain["theorem"]), plain["form"], [SpanEdit(**edit) for edit in plain["edits"]])

    def field(self, keywords: Mapping[str, Sequence[str]]) -> str:
        """Return the theorem's field: its table's if the graph knows it, or else by statement and title."""
        given = (self.theorem.field or "").replace("_", " ").lower()
        for text in (given, f"{self.theorem.statement} {self.theorem.title or ''}".lower()):
            hits = {}
            for field, words in keywords.items():
                is_named = field.lower() == text  # which outweighs any keywords
                hits[field] = 100 * is_named + sum(
                    _has_keyword(text, word.lower()) for word in (field, *words)
                )
            if any(hits.values()):
                return max(hits, key=hits.__getitem__)
        return "other"


def _has_keyword(text: str, keyword: str) -> bool:
    """Match a long keyword as a stem, and a short one only whole, or "norm" would match "normal"."""
    ending = "s?(?![a-z])" if len(keyword) < 5 and keyword.isalpha() else ""
    return keyword in text and bool(re.search(rf"(?<![a-z]){re.escape(keyword)}{ending}", text))


def draft_source(source: TheoremSource) -> dict[str, Any]:
    """Draft a source's theorems, as JSON: `skipped`, or `drafts` with `left_out` and `rejected` counts."""
    found = theorems_in(source)
    if isinstance(found, SkippedSource):
        return {"skipped": found.reason}
    left_out, rejected, drafts = Counter(found.left_out), Counter[str](), []
    for theorem in found.theorems:
        if is_refuted(theorem.statement):
            left_out["has a counterexample itself"] += 1
        elif any(_PROSE_IN_FORMULA.search(formula.text) for formula in find_formulas(theorem.statement)):
            left_out["has words among its formulas' symbols"] += 1
        else:
            drafts.append(asdict(draft_theorem(theorem, rejected)))
    return {"drafts": drafts, "left_out": left_out, "rejected": rejected}


def draft_theorem(theorem: Theorem, rejected: Counter[str]) -> TheoremDraft:
    """Collect the rules' edits of a theorem that pass, and count in `rejected` those that do not."""
    structure, statement = StatementStructure(theorem.statement), theorem.statement
    offered = {
        edit.applied(statement): edit
        for edit in sorted(rule_edits(structure), key=lambda edit: edit.likely_false)
    }
    edits, computed = [], 0
    for edit in _interleave_kinds(statement, offered.values())[:_MOST_EDITS]:
        outcome = check_edit(statement, edit)
        if isinstance(outcome, EditFault):
            rejected[outcome.kind] += 1
            computed += outcome.kind == STILL_TRUE
        elif outcome:
            edits.append(outcome)
            computed += bool(outcome.witness)
        if computed >= _MOST_COMPUTED and any(kept.witness for kept in edits):
            break
    return TheoremDraft(theorem, structure.form, edits)


def check_edit(statement: str, edit: SpanEdit) -> SpanEdit | EditFault | None:
    """Return the edit with any counterexample, or its fault, or None if it needs one and has none."""
    if edit.likely_false and (fault := verify(statement, edit)):
        return fault
    finding = examine(statement, edit.applied(statement))
    if finding.outcome == "holds":
        return EditFault(STILL_TRUE)
    if not edit.likely_false and (not finding.witness or verify(statement, edit)):
        return None
    return replace(edit, witness=finding.witness)


def _interleave_kinds(statement: str, edits: Iterable[SpanEdit]) -> list[SpanEdit]:
    """Order edits one of each corruption at a time, so that a list cut short has many kinds."""
    shuffled = sorted(
        edits, key=lambda edit: (not edit.likely_false, derive_seed(statement, edit.start, edit.text))
    )
    turns: dict[tuple[str, bool], Iterator[int]] = defaultdict(count)
    return sorted(
        shuffled,
        key=lambda edit: next(turns[edit.corruption, edit.likely_false]) + 2 * (not edit.likely_false),
    )


class DraftStore:
    """A job's drafts, kept on disk so that memory does not grow with the number of theorems.

    They come out shuffled by the seed, so the first of them are a fair sample. `in` tests for a statement.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._table = sqlite3.connect("")  # a temporary file, which goes when it is closed
        self._table.execute("CREATE TABLE drafts (key INTEGER PRIMARY KEY, draft TEXT)")

    def add(self, draft: Mapping[str, Any]) -> bool:
        """Store a draft, given as JSON. Return False if its statement is there already."""
        row = self._key(draft["theorem"]["statement"]), json.dumps(draft)
        return bool(self._table.execute("INSERT OR IGNORE INTO drafts VALUES (?, ?)", row).rowcount)

    def __contains__(self, statement: object) -> bool:
        found = self._table.execute("SELECT 1 FROM drafts WHERE key = ?", [self._key(str(statement))])
        return bool(found.fetchone())

    def __iter__(self) -> Iterator[TheoremDraft]:
        rows = self._table.execute("SELECT draft FROM drafts ORDER BY key")
        return (TheoremDraft.from_dict(json.loads(draft)) for [draft] in rows)

    def close(self) -> None:
        """Close the store, which deletes its file."""
        self._table.close()

    def _key(self, statement: str) -> int:
        return derive_seed(self._seed, "".join(statement.split()))
