"""The data card: what went in, what came out, and how far the pairs can be trusted."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from benchmarks.claims.pairs.cues import AXES, edit_direction
from benchmarks.claims.pairs.edits import is_well_formed
from benchmarks.claims.pairs.pair import ATTRIBUTES, EVIDENCE, TheoremPair
from benchmarks.claims.pairs.selection import PairSelector
from benchmarks.claims.theorems.types import SkippedSource
from benchmarks.data.checks.cues import score_cues
from benchmarks.report.tables.cells import Cell, Table
from benchmarks.report.text import markdown_table
from sampling.records.problem import Problem

_CUE_SAMPLE_SIZE = 6000


class DataCard:
    """Counts what the job reads and writes. It keeps only the first pairs, for the cue score."""

    def __init__(self) -> None:
        self.theorems = 0
        self.skipped: list[SkippedSource] = []
        self.left_out: Counter[str] = Counter()
        self.rejected: Counter[str] = Counter()
        self._evidence: Counter[str] = Counter()
        self._attributes: Counter[tuple[tuple[str, str], ...]] = Counter()
        self._directions: Counter[tuple[str, int]] = Counter()
        self._well_formed = 0
        self._sample: list[Problem] = []

    def add(self, pair: TheoremPair) -> None:
        """Count a pair that is being written."""
        statement = pair.theorem.statement
        self._evidence[pair.evidence] += 1
        self._attributes[tuple(pair.attributes.items())] += 1
        self._directions.update(edit_direction(statement, pair.twin).axes.items())
        self._well_formed += is_well_formed(statement, pair.twin)
        if len(self._sample) < _CUE_SAMPLE_SIZE:
            self._sample += pair.problems()

    def as_dict(self, selector: PairSelector, settings: Mapping[str, object]) -> dict[str, Any]:
        """Return the contents of `NAME.card.json`. `settings` has the models' names and the seed."""
        pairs, cues = self._evidence.total(), score_cues(self._sample)
        values: dict[str, Counter[str]] = {name: Counter() for name in ATTRIBUTES}
        for attributes, count in self._attributes.items():
            for name, value in attributes:
                values[name][value] += count
        return {
            "format": 1,
            "method": selector.method,
            **settings,
            "theorems": self.theorems,
            "pairs": pairs,
            "yield": _share(pairs, self.theorems),
            "evidence": {kind: self._evidence[kind] for kind in EVIDENCE},
            "coverage": None if selector.method == "evol" else self._coverage(selector),
            "cue_score": cues and cues.score,
            "well_formed": _share(self._well_formed, pairs),
            "attributes": {name: _by_count(counts) for name, counts in values.items()},
            "directions": {
                axis: {"more": self._directions[axis, 1], "less": self._directions[axis, -1]} for axis in AXES
            },
            "unpaired": _by_count(selector.unpaired),
            "rejected": _by_count(self.rejected + selector.rejected),
            "unreviewed": _by_count(selector.unreviewed),
            "left_out": _by_count(self.left_out),
            "skipped": list(map(vars, self.skipped)),
        }

    def _coverage(self, selector: PairSelector) -> dict[str, float | None]:
        covered, cells, offered = len(self._attributes), len(selector.graph.weights), len(selector.offered)
        counts = {"covered": covered, "offered": offered, "cells": cells}
        return counts | {"of_offered": _share(covered, offered), "of_cells": _share(covered, cells)}


def headlines(card: Mapping[str, Any]) -> dict[str, str]:
    """Return the card's main figures as text, by their labels."""
    kinds = zip(card["evidence"].items(), (" (computed)", " (model-labelled)", ""), strict=True)
    covered, cue = "none, as this method samples no graph", card["cue_score"]
    if coverage := card["coverage"]:
        covered = (
            f"{_percent(coverage['of_offered'])} of the {coverage['offered']:,} cells that these theorems "
            f"offer, and {_percent(coverage['of_cells'])} of the graph's {coverage['cells']:,}"
        )
    return {
        "Yield": f"{card['pairs']:,} of {card['theorems']:,} theorems paired ({_percent(card['yield'])})",
        "Evidence": ", ".join(f"{count:,} {kind}{note}" for (kind, count), note in kinds),
        "Coverage": covered,
        "Cue score": "too few pairs" if cue is None else f"{_percent(cue)}, where 50% is chance",
        "Well formed, by the verifier": _percent(card["well_formed"]),
    }


def as_markdown(card: Mapping[str, Any]) -> str:
    """Return the contents of `NAME.card.md`, without its empty tables."""
    settings = {
        key.capitalize(): card[key]
        for key in ("method", "writer", "reviewer", "seed")
        if card[key] is not None
    }
    directions = ((axis, counts["more"], counts["less"]) for axis, counts in card["directions"].items())
    tables = [
        _table(("Summary", ""), (settings | headlines(card)).items()),
        *(
            _table((name.capitalize(), "Pairs"), counts.items())
            for name, counts in card["attributes"].items()
        ),
        _table(("Beside its theorem, a twin has", "More", "Less"), directions),
        _table(("Theorems with no pair", ""), card["unpaired"].items()),
        _table(("Edits rejected", ""), card["rejected"].items()),
        _table(("Reviews that settled nothing", ""), card["unreviewed"].items()),
        _table(("Statements left out", ""), card["left_out"].items()),
        _table(("Source skipped", "Reason"), (source.values() for source in card["skipped"])),
    ]
    return "\n\n".join(["# Data card", *filter(None, tables)]) + "\n"


def _table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    cells = [[Cell(str(value)) for value in row] for row in rows]
    return markdown_table(Table("", "", list(header), cells)) if cells else ""


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def _by_count(counts: Counter[str]) -> dict[str, int]:
    """Return the positive counts, the largest first, and ties by name."""
    return dict(sorted((+counts).items(), key=lambda item: (-item[1], item[0])))
