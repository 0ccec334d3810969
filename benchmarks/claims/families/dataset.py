"""The sets `claims` and `claims-heldout`: pairs of every family, sampled to cover the factor graph."""

import random
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks.claims.comparisons import check_row_count
from benchmarks.claims.families.corruptions import Twins, candidates
from benchmarks.claims.families.generators import FAMILIES
from benchmarks.claims.families.random_choices import PairDraw
from benchmarks.claims.graph import FactorGraph, GraphCell, GraphCoverage, read_graph
from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.seeds import derive_seed

MAX_ROWS = 100_000
GRAPH = Path(__file__).with_name("graph.yaml")
_SUBTLETIES = ("blatant", "moderate", "subtle")
_DIFFICULTIES = ("easy", "medium", "hard")
_HELD_OUT_ONE_IN = 4
_TRIES = 400  # in a row, after which a cell is taken to have no more pairs
_SPARES = 4
_NUMBER = re.compile(r"\d+")


class GeneratedClaims(NamedTuple):
    """The problems of a generated set, two for each pair, and how they cover the factor graph."""

    problems: list[Problem]
    coverage: GraphCoverage


def make_claims(
    rows: int, seed: int, held_out: bool = False, graph: FactorGraph | None = None
) -> GeneratedClaims:
    """Generate `rows / 2` pairs, no statement twice. Whatever the seeds, none is both held out and not."""
    check_row_count(rows, MAX_ROWS)
    generator = random.Random(derive_seed("claims", seed, held_out))
    coverage, search = GraphCoverage(graph or read_graph(GRAPH)), _PairSearch(generator, held_out)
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
                problems += _pair_problems(*found, attributes, generator)
                coverage.add(cell)
            else:
                del cells[cell]
    return GeneratedClaims(problems, coverage)


def chosen_graph(
    path: Path | None = None, families: Collection[str] = (), difficulty: Collection[str] = ()
) -> FactorGraph:
    """Return the built-in graph or the one at `path`, limited to any families and difficulties named."""
    built_in = read_graph(GRAPH)
    graph = read_graph(path, built_in) if path else built_in
    for cell in map(graph.named, graph.weights):
        if built_in.cell(cell) not in built_in.weights:
            raise UsageError(
                f"The graph {path} allows {cell['corruption']} in the form {cell['form']} of "
                f"{cell['family']}, which makes no sense. Keep the factors of {GRAPH}."
            )
    attributes = dict(graph.attributes)
    for flag, name, wanted in (
        ("--families", "family", families),
        ("--difficulty", "difficulty", difficulty),
    ):
        _check_values(flag, name, wanted, built_in)
        if wanted:
            attributes[name] = {
                value: weight if value in wanted else 0 for value, weight in attributes[name].items()
            }
    try:
        return FactorGraph.model_validate(
            {"attributes": attributes, "factors": graph.factors}, context=built_in.attributes
        )
    except ValueError as error:
        raise UsageError(
            f"The graph {path} rules out all that --families and --difficulty allow. Name others."
        ) from error


def _check_values(flag: str, attribute: str, values: Collection[str], built_in: FactorGraph) -> None:
    for value in values:
        if value not in built_in.attributes[attribute]:
            choices = ", ".join(built_in.attributes[attribute])
            raise UsageError(f"{flag}: there is no {attribute} {value!r}. Choose from {choices}.")


class _PairSearch:
    """Finds new pairs. Subtlety is measured, not chosen, so a pair that misses it is kept for later."""

    def __init__(self, generator: random.Random, held_out: bool) -> None:
        self.generator, self.held_out = generator, held_out
        self.seen: set[str] = set()
        self.spares: dict[tuple[GraphCell, bool, int], list[tuple[Twins, str]]] = defaultdict(list)
        self.exhausted: set[tuple[GraphCell, bool, int]] = set()

    def next(self, attributes: Mapping[str, str]) -> tuple[Twins, str] | None:
        """Return a new pair with these attributes and its counterexample, or None if none is found."""
        kind = tuple(attributes[name] for name in ("family", "form", "corruption", "difficulty"))
        first = self.generator.random() < 0.5
        for up in (first, not first):
            key = kind, up, _SUBTLETIES.index(attributes["subtlety"])
            if key in self.exhausted:
                continue
            for _ in range(_TRIES):
                if self.spares[key]:
                    return self.spares[key].pop()
                self._try(*key)
            self.exhausted.add(key)
        return None

    def _try(self, kind: GraphCell, up: bool, aimed_subtlety: int) -> None:
        """Draw one statement, and keep its first usable false twin among the spares of its subtlety."""
        family, form, corruption, difficulty = kind
        edits_a_bound = corruption in ("flipped-inequality", "strengthened-conclusion")
        ordered = form == "inequality" or edits_a_bound
        above = up if edits_a_bound else self.generator.random() < 0.5
        draw = PairDraw(self.generator, _DIFFICULTIES.index(difficulty), aimed_subtlety, up, ordered, above)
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


def _pair_problems(
    twins: Twins, witness: str, attributes: Mapping[str, str], generator: random.Random
) -> list[Problem]:
    """Return a pair's two problems, in one random wording and in random order."""
    wording = generator.randrange(2)
    claims = [
        (statement.text(wording), gold) for statement, gold in zip(twins, ("True", "False"), strict=True)
    ]
    generator.shuffle(claims)
    pair = f"{attributes['family']}-{derive_seed(*sorted(statement.text() for statement in twins)):016x}"
    meta = {**attributes, "evidence": "counterexample", "counterexample": witness}
    return [
        Problem(f"{pair}-{letter}", text, gold, "verdict", group=pair, pair=pair, meta=meta)
        for letter, (text, gold) in zip("ab", claims, strict=True)
    ]
