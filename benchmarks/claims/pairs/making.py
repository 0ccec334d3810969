"""Choosing one false twin for each theorem: for coverage, in balance, and with the best evidence there is."""

import asyncio
import random
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from benchmarks.asking import Model
from benchmarks.claims.evidence.findings import examine
from benchmarks.claims.graph import Cell, Coverage, Graph
from benchmarks.claims.pairs.balance import Balance, Leaning, leaning
from benchmarks.claims.pairs.drafts import Draft
from benchmarks.claims.pairs.edits import Edit
from benchmarks.claims.pairs.evol import evolve
from benchmarks.claims.pairs.pair import UNVERIFIED, Pair
from benchmarks.claims.pairs.reviewer import DOUBTED, review
from benchmarks.claims.pairs.writer import open_spans, write_span
from sampling.seeds import derive_seed

Method = Literal["rules", "model", "evol"]

NO_EDIT, UNBALANCED, NO_EVIDENCE = "no edit found", "its edits would upset the balance", "no evidence"
RULED_OUT = "the graph rules its edits out"
_TRIES = 3


@dataclass
class _Case:
    """A theorem that has no twin yet, with the edits or open spans that have not been tried."""

    draft: Draft
    field: str
    options: list[Edit]
    why_not: str = NO_EDIT

    def attributes(self, edit: Edit | None = None) -> dict[str, str]:
        own = {"corruption": edit.corruption, "subtlety": edit.subtlety} if edit else {}
        return {"field": self.field, "form": self.draft.form, **own}


@dataclass
class Maker:
    """`theorems` are all that are known to be true, which no twin may be."""

    graph: Graph
    method: Method
    seed: int
    keep_unverified: bool
    theorems: Container[str] = ()
    writer: Model | None = None
    reviewer: Model | None = None
    rejected: Counter[str] = field(default_factory=Counter)
    """Edits, by reason."""
    unpaired: Counter[str] = field(default_factory=Counter)
    """Theorems, by reason."""
    unreviewed: Counter[str] = field(default_factory=Counter)
    """Reviews that settled nothing, by reason."""
    offered: set[Cell] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._coverage, self._balance = Coverage(self.graph), Balance()

    async def pairs(self, drafts: Sequence[Draft]) -> list[Pair]:
        """Models work on all of them at once, and the outcome does not depend on which reply comes first."""
        # Those with few options choose first, before the balance rules them out.
        cases, pairs = sorted(map(self._case, drafts), key=lambda case: len(case.options)), list[Pair]()
        for attempt in range(_TRIES):
            if self.method == "evol":
                proposals = await asyncio.gather(*(self._evolved(case, attempt) for case in cases))
            else:
                proposals = await asyncio.gather(*map(self._edited, cases, self._plan(cases)))
            taken = [
                pair if pair and self._take(case, pair) else None
                for case, pair in zip(cases, proposals, strict=True)
            ]
            pairs += filter(None, taken)
            cases = [case for case, pair in zip(cases, taken, strict=True) if not pair]
        self.unpaired.update(case.why_not for case in cases)
        places = {draft.theorem.statement: place for place, draft in enumerate(drafts)}
        return sorted(pairs, key=lambda pair: places[pair.theorem.statement])

    def _case(self, draft: Draft) -> _Case:
        case = _Case(draft, draft.field(self.graph.keywords), [])
        if self.method == "model":
            case.options = open_spans(draft)
        elif self.method == "rules":
            statement = draft.theorem.statement
            edits = [own for own in draft.edits if own.applied(statement) not in self.theorems]
            trusted = self.keep_unverified or self.reviewer
            case.options = [own for own in edits if own.witness or trusted]
            case.why_not = NO_EVIDENCE if edits and not trusted else NO_EDIT
        cells = {self.graph.cell(case.attributes(edit)) for edit in case.options}
        self.offered |= (allowed := cells & self.graph.weights.keys())
        if cells and not allowed:
            case.why_not = RULED_OUT
        return case

    def _plan(self, cases: Sequence[_Case]) -> list[Edit | None]:
        """The next option of each. Each is pencilled in while the later ones are chosen."""
        plan: list[Edit | None] = []
        pencilled: list[tuple[Cell, Leaning | None]] = []
        for case in cases:
            edit, own = self._choose(case)
            plan.append(edit)
            if edit:
                case.options.remove(edit)
                pencilled.append((self.graph.cell(case.attributes(edit)), own))
                self._book(*pencilled[-1])
        for cell, own in pencilled:
            self._book(cell, own, -1)
        return plan

    def _choose(self, case: _Case) -> tuple[Edit | None, Leaning | None]:
        statement = case.draft.theorem.statement
        generator = random.Random(derive_seed(self.seed, statement))
        generator.shuffle(case.options)
        ranked = self._coverage.ranked(
            case.options, lambda own: self.graph.cell(case.attributes(own)), generator
        )
        for edit in sorted(ranked, key=lambda own: not own.witness):
            if self.writer:  # its direction is not known until it is written
                return edit, None
            if own := self._balanced(case, edit.applied(statement)):
                return edit, own
        return None, None

    async def _edited(self, case: _Case, edit: Edit | None) -> Pair | None:
        statement = case.draft.theorem.statement
        if edit and self.writer:
            edit = await write_span(self.writer, statement, edit, self.rejected)
        if not edit or (twin := edit.applied(statement)) in self.theorems:
            return None
        if self.writer and not self._balanced(case, twin):  # before a review is paid for
            return None
        return await self._with_evidence(
            case, Pair(case.draft.theorem, twin, case.attributes(edit), edit.witness)
        )

    async def _evolved(self, case: _Case, attempt: int) -> Pair | None:
        statement = case.draft.theorem.statement
        if case.why_not == DOUBTED:
            return None
        twin = self.writer and await evolve(self.writer, statement, attempt, self.rejected)
        if not twin or twin in self.theorems:
            return None
        witness = examine(statement, twin).witness
        return await self._with_evidence(case, Pair(case.draft.theorem, twin, case.attributes(), witness))

    async def _with_evidence(self, case: _Case, pair: Pair) -> Pair | None:
        if self.reviewer and not pair.counterexample:
            verdict = await review(self.reviewer, pair.theorem.statement, pair.twin)
            if verdict.objection == DOUBTED:
                case.why_not, case.options = DOUBTED, []
                return None
            if verdict.objection:
                self.rejected[verdict.objection] += 1
                case.why_not = NO_EVIDENCE
                return None
            self.unreviewed.update(filter(None, [verdict.gap]))
            pair = replace(pair, review=verdict.reasons)
        if pair.evidence == UNVERIFIED and not self.keep_unverified:
            case.why_not = NO_EVIDENCE
            return None
        return pair

    def _take(self, case: _Case, pair: Pair) -> bool:
        if self.method == "evol":
            return True
        if own := self._balanced(case, pair.twin):
            self._book(self.graph.cell(pair.attributes), own)
        return bool(own)

    def _balanced(self, case: _Case, twin: str) -> Leaning | None:
        if self._balance.admits(own := leaning(case.draft.theorem.statement, twin)):
            return own
        if case.why_not == NO_EDIT:
            case.why_not = UNBALANCED
        return None

    def _book(self, cell: Cell, own: Leaning | None, times: int = 1) -> None:
        self._coverage.counts[cell] += times
        if own:
            self._balance.add(own, times)
