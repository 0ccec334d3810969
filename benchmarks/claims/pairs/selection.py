"""Choosing one false twin for each theorem: for coverage, in balance, and with the best evidence there is."""

import asyncio
import random
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from benchmarks.chat_model import ChatModel
from benchmarks.claims.evidence.findings import examine
from benchmarks.claims.graph import FactorGraph, GraphCell, GraphCoverage
from benchmarks.claims.pairs.cues import DirectionBalance, EditDirection, edit_direction
from benchmarks.claims.pairs.drafts import TheoremDraft
from benchmarks.claims.pairs.edits import SpanEdit
from benchmarks.claims.pairs.pair import UNVERIFIED, TheoremPair
from benchmarks.claims.pairs.reviewer import DOUBTED, review
from benchmarks.claims.pairs.writer import evolve, open_spans, write_span
from sampling.seeds import derive_seed

PairingMethod = Literal["rules", "model", "evol"]

NO_EDIT, UNBALANCED, NO_EVIDENCE = "no edit found", "its edits would upset the balance", "no evidence"
RULED_OUT = "the graph rules its edits out"
_TRIES = 3


@dataclass
class _UnpairedTheorem:
    """A theorem that has no twin yet, with the edits or open spans that have not been tried."""

    draft: TheoremDraft
    field: str
    options: list[SpanEdit]
    reason_unpaired: str = NO_EDIT

    def attributes(self, edit: SpanEdit | None = None) -> dict[str, str]:
        """Return the theorem's attributes in the factor graph, with those of an edit if one is given."""
        of_edit = {"corruption": edit.corruption, "subtlety": edit.subtlety} if edit else {}
        return {"field": self.field, "form": self.draft.form, **of_edit}


@dataclass
class PairSelector:
    """Chooses twins batch after batch, and keeps count of what it chose and what it could not.

    `theorems` are all the statements that are known to be true, which no twin may be. `offered` has the
    allowed cells of the graph for which some theorem had an edit.
    """

    graph: FactorGraph
    method: PairingMethod
    seed: int
    keep_unverified: bool
    theorems: Container[str] = ()
    writer: ChatModel | None = None
    reviewer: ChatModel | None = None
    rejected: Counter[str] = field(default_factory=Counter)
    """Edits, by reason."""
    unpaired: Counter[str] = field(default_factory=Counter)
    """Theorems, by reason."""
    unreviewed: Counter[str] = field(default_factory=Counter)
    """Reviews that settled nothing, by reason."""
    offered: set[GraphCell] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._coverage, self._balance = GraphCoverage(self.graph), DirectionBalance()

    async def select(self, drafts: Sequence[TheoremDraft]) -> list[TheoremPair]:
        """Return at most one pair for each draft, in the drafts' order.

        Models work on all of them at once, and the outcome does not depend on which reply comes first.
        """
        # Those with few options choose first, before the balance rules them out.
        entries = sorted(map(self._prepare, drafts), key=lambda entry: len(entry.options))
        pairs: list[TheoremPair] = []
        for attempt in range(_TRIES):
            if self.method == "evol":
                proposals = await asyncio.gather(
                    *(self._propose_rewrite(entry, attempt) for entry in entries)
                )
            else:
                proposals = await asyncio.gather(*map(self._propose_edit, entries, self._plan(entries)))
            remaining = []
            for entry, pair in zip(entries, proposals, strict=True):
                if pair and self._accept(entry, pair):
                    pairs.append(pair)
                else:
                    remaining.append(entry)
            entries = remaining
        self.unpaired.update(entry.reason_unpaired for entry in entries)
        positions = {draft.theorem.statement: position for position, draft in enumerate(drafts)}
        return sorted(pairs, key=lambda pair: positions[pair.theorem.statement])

    def _prepare(self, draft: TheoremDraft) -> _UnpairedTheorem:
        """List the theorem's options under this method, and note the cells that they offer."""
        entry = _UnpairedTheorem(draft, draft.field(self.graph.keywords), [])
        if self.method == "model":
            entry.options = open_spans(draft)
        elif self.method == "rules":
            statement = draft.theorem.statement
            edits = [edit for edit in draft.edits if edit.applied(statement) not in self.theorems]
            trusted = self.keep_unverified or self.reviewer
            entry.options = [edit for edit in edits if edit.witness or trusted]
            entry.reason_unpaired = NO_EVIDENCE if edits and not trusted else NO_EDIT
        cells = {self.graph.cell(entry.attributes(edit)) for edit in entry.options}
        allowed = cells & self.graph.weights.keys()
        self.offered |= allowed
        if cells and not allowed:
            entry.reason_unpaired = RULED_OUT
        return entry

    def _plan(self, entries: Sequence[_UnpairedTheorem]) -> list[SpanEdit | None]:
        """Choose each theorem's next edit. Each choice is counted only while the later ones are made."""
        plan: list[SpanEdit | None] = []
        reserved: list[tuple[GraphCell, EditDirection | None]] = []
        for entry in entries:
            edit, direction = self._choose(entry)
            plan.append(edit)
            if edit:
                entry.options.remove(edit)
                reserved.append((self.graph.cell(entry.attributes(edit)), direction))
                self._count(*reserved[-1])
        for cell, direction in reserved:
            self._count(cell, direction, -1)
        return plan

    def _choose(self, entry: _UnpairedTheorem) -> tuple[SpanEdit | None, EditDirection | None]:
        """Return the best edit that keeps the balance: first by counterexample, and then by coverage."""
        statement = entry.draft.theorem.statement
        generator = random.Random(derive_seed(self.seed, statement))
        generator.shuffle(entry.options)
        ranked = self._coverage.ranked(
            entry.options, lambda edit: self.graph.cell(entry.attributes(edit)), generator
        )
        for edit in sorted(ranked, key=lambda edit: not edit.witness):
            if self.writer:  # its direction is not known until it is written
                return edit, None
            if direction := self._direction_if_balanced(entry, edit.applied(statement)):
                return edit, direction
        return None, None

    async def _propose_edit(self, entry: _UnpairedTheorem, edit: SpanEdit | None) -> TheoremPair | None:
        """Make a pair of the edit, which the writer fills in if there is one."""
        statement = entry.draft.theorem.statement
        if edit and self.writer:
            edit = await write_span(self.writer, statement, edit, self.rejected)
        if not edit or (twin := edit.applied(statement)) in self.theorems:
            return None
        if self.writer and not self._direction_if_balanced(entry, twin):  # before a review is paid for
            return None
        return await self._with_evidence(
            entry, TheoremPair(entry.draft.theorem, twin, entry.attributes(edit), edit.witness)
        )

    async def _propose_rewrite(self, entry: _UnpairedTheorem, attempt: int) -> TheoremPair | None:
        """Make a pair by the Evol-Instruct baseline."""
        statement = entry.draft.theorem.statement
        if entry.reason_unpaired == DOUBTED:
            return None
        twin = self.writer and await evolve(self.writer, statement, attempt, self.rejected)
        if not twin or twin in self.theorems:
            return None
        witness = examine(statement, twin).witness
        return await self._with_evidence(
            entry, TheoremPair(entry.draft.theorem, twin, entry.attributes(), witness)
        )

    async def _with_evidence(self, entry: _UnpairedTheorem, pair: TheoremPair) -> TheoremPair | None:
        """Have the pair reviewed if it has no counterexample. Return None if it may not be kept."""
        if self.reviewer and not pair.counterexample:
            verdict = await review(self.reviewer, pair.theorem.statement, pair.twin)
            if verdict.objection == DOUBTED:
                entry.reason_unpaired, entry.options = DOUBTED, []
                return None
            if verdict.objection:
                self.rejected[verdict.objection] += 1
                entry.reason_unpaired = NO_EVIDENCE
                return None
            if verdict.gap:
                self.unreviewed[verdict.gap] += 1
            pair = replace(pair, review=verdict.reasons)
        if pair.evidence == UNVERIFIED and not self.keep_unverified:
            entry.reason_unpaired = NO_EVIDENCE
            return None
        return pair

    def _accept(self, entry: _UnpairedTheorem, pair: TheoremPair) -> bool:
        """Count the pair towards coverage and balance, unless it would upset the balance."""
        if self.method == "evol":
            return True
        if direction := self._direction_if_balanced(entry, pair.twin):
            self._count(self.graph.cell(pair.attributes), direction)
        return bool(direction)

    def _direction_if_balanced(self, entry: _UnpairedTheorem, twin: str) -> EditDirection | None:
        direction = edit_direction(entry.draft.theorem.statement, twin)
        if self._balance.admits(direction):
            return direction
        if entry.reason_unpaired == NO_EDIT:
            entry.reason_unpaired = UNBALANCED
        return None

    def _count(self, cell: GraphCell, direction: EditDirection | None, times: int = 1) -> None:
        self._coverage.counts[cell] += times
        if direction:
            self._balance.add(direction, times)
