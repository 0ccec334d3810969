"""The sets `claims` and `claims-heldout`: pairs of every family, sampled to cover the factor graph."""

import random
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks.claims.families import divisibility, identities, inequalities, sums
from benchmarks.claims.families.corruptions import Family, Twins, candidates
from benchmarks.claims.families.drawing import Draw
from benchmarks.claims.graph import Cell, Coverage, Graph, read_graph
from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.seeds import derive_seed

MAX_ROWS = 100_000
GRAPH = Path(__file__).with_name("graph.yaml")
FAMILIES: Mapping[str, Family] = {
    "inequalities": inequalities,
    "divisibility": divisibility,
    "identities": identities,
    "sums": sums,
}
_SUBTLETIES = ("blatant", "moderate", "subtle")
_DIFFICULTIES = ("easy", "medium", "hard")
_HELD_OUT_ONE_IN = 4
_TRIES = 400  # in a row, after which a cell is taken to have no more pairs
_SPARES = 4
_NUMBER = re.compile(r"\d+")


class Claims(NamedTuple):
    problems: list[Problem]
    coverage: Coverage


def make_claims(rows: int, seed: int, held_out: bool = False, graph: Graph | None = None) -> Claims:
    """`rows / 2` pairs, no statement twice. Whatever the seeds, none is both held out and not."""
    if rows % 2 or not 2 <= rows <= MAX_ROWS:
        raise UsageError(
            f"Claims come in pairs: ask for an even number of rows from 2 to {MAX_ROWS:,}, not {rows}."
        )
    generator = random.Random(derive_seed("claims", seed, held_out))
    coverage, search = Coverage(graph or read_graph(GRAPH)), _Search(generator, held_out)
    cells = dict.fromkeys(coverage.graph.weights)
    problems: list[Problem] = []
    while len(problems) < rows:
        if not cells:
            raise UsageError(
                f"Only {len(problems):,} distinct claims of these kinds were found. Ask for fewer rows, or "
                "allow more kinds."
            )
        ranked = coverage.ranked(cells, lambda cell: cell, generator)
        # Ranking anew for each pair would take longer than making it.
        for cell in ranked[: min(len(ranked) // 16 + 1, (rows - len(problems)) // 2)]:
            attributes = coverage.graph.named(cell)
            if found := search.next(attributes):
                problems += _rows(*found, attributes, generator)
                coverage.add(cell)
            else:
                del cells[cell]
    return Claims(problems, coverage)


def chosen_graph(
    path: Path | None = None, families: Collection[str] = (), difficulty: Collection[str] = ()
) -> Graph:
    """The built-in graph or the one at `path`, less the families and difficulties that are not named."""
    known = read_graph(GRAPH)
    graph = read_graph(path, known) if path else known
    for cell in map(graph.named, graph.weights):
        if known.cell(cell) not in known.weights:
            raise UsageError(
                f"The graph {path} allows {cell['corruption']} in the form {cell['form']} of "
                f"{cell['family']}, which makes no sense. Keep the factors of {GRAPH}."
            )
    attributes = dict(graph.attributes)
    for flag, name, wanted in (
        ("--families", "family", families),
        ("--difficulty", "difficulty", difficulty),
    ):
        _check(flag, name, wanted, known)
        if wanted:
            attributes[name] = {own: weight * (own in wanted) for own, weight in attributes[name].items()}
    try:
        return Graph.model_validate(
            {"attributes": attributes, "factors": graph.factors}, context=known.attributes
        )
    except ValueError as error:
        raise UsageError(
            f"The graph {path} rules out all that --families and --difficulty allow. Name others."
        ) from error


def _check(source: str, attribute: str, values: Collection[str], known: Graph) -> None:
    for value in values:
        if value not in known.attributes[attribute]:
            choices = ", ".join(known.attributes[attribute])
            raise UsageError(f"{source}: there is no {attribute} {value!r}. Choose from {choices}.")


class _Search:
    """Finds new pairs. Subtlety is measured, not chosen, so a pair of another is kept for its own cell."""

    def __init__(self, generator: random.Random, held_out: bool) -> None:
        self.generator, self.held_out = generator, held_out
        self.seen: set[str] = set()
        self.spares: dict[tuple[Cell, bool, int], list[tuple[Twins, str]]] = defaultdict(list)
        self.spent: set[tuple[Cell, bool, int]] = set()

    def next(self, attributes: Mapping[str, str]) -> tuple[Twins, str] | None:
        kind = tuple(attributes[name] for name in ("family", "form", "corruption", "difficulty"))
        first = self.generator.random() < 0.5
        for up in (first, not first):
            key = kind, up, _SUBTLETIES.index(attributes["subtlety"])
            for _ in range(0 if key in self.spent else _TRIES):
                if self.spares[key]:
                    return self.spares[key].pop()
                self._try(*key)
            self.spent.add(key)
        return None

    def _try(self, kind: Cell, up: bool, aim: int) -> None:
        family, form, corruption, difficulty = kind
        bounds = corruption in ("flipped-inequality", "strengthened-conclusion")
        ordered = form == "inequality" or bounds
        above = up if bounds else self.generator.random() < 0.5
        draw = Draw(self.generator, _DIFFICULTIES.index(difficulty), aim, up, ordered, above)
        for true, false in candidates(FAMILIES[family], form, corruption, draw):
            if false.is_true():
                continue
            if not self._may_use(true.text()):
                return
            if not self._may_use(false.text()):
                continue
            subtlety, witness = false.refutation()
            spares = self.spares[kind, up, subtlety]
            if len(spares) < _SPARES and true.is_sound() and false.is_sound():
                self.seen |= {true.text(), false.text()}
                spares.append(((true, false), witness))
                return

    def _may_use(self, text: str) -> bool:
        # The largest number chooses a statement's set: few edits change it, and no rewording does.
        is_held_out = derive_seed("claims", max(map(int, _NUMBER.findall(text)))) % _HELD_OUT_ONE_IN == 0
        return is_held_out == self.held_out and text not in self.seen


def _rows(
    twins: Twins, witness: str, attributes: Mapping[str, str], generator: random.Random
) -> list[Problem]:
    wording = generator.randrange(2)
    claims = [(own.text(wording), gold) for own, gold in zip(twins, ("True", "False"), strict=True)]
    generator.shuffle(claims)
    pair = f"{attributes['family']}-{derive_seed(*sorted(own.text() for own in twins)):016x}"
    meta = {**attributes, "evidence": "counterexample", "counterexample": witness}
    return [
        Problem(f"{pair}-{letter}", text, gold, "verdict", group=pair, pair=pair, meta=meta)
        for letter, (text, gold) in zip("ab", claims, strict=True)
    ]
