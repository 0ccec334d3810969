"""What a user may ask of a report, and the refusal of a temporal cell that the samples cannot give."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from benchmarks.report.wording import counted
from benchmarks.stats.evaluations import Evaluation
from benchmarks.stats.temporal_grid import Cell, estimable
from sampling.records.errors import UsageError


@dataclass(frozen=True)
class Options:
    """With no `ks` or no `ts`, those that the samples allow. `common` keeps to the shared problems."""

    ks: tuple[int, ...] = ()
    ts: tuple[int, ...] = ()
    base_rate: float = 0.01
    common: bool = False

    def cells(self, evaluations: Sequence[Evaluation]) -> list[Cell]:
        """The cells that are asked for, and that every one of the evaluations can estimate."""
        if not evaluations[0].has_accuracy:  # Pass, Maj and Best count right answers
            return []
        sizes = [len(own.pool) for own in evaluations]
        shallowest = evaluations[sizes.index(min(sizes))]
        ts = self.ts or sorted({t for _, t in estimable(shallowest)})
        return sorted(set.intersection(*(set(estimable(own, self.ks, ts)) for own in evaluations)))


def unmet_cells(options: Options, benchmarks: Mapping[str, Sequence[Evaluation]]) -> Iterator[str]:
    """A warning for each benchmark that lacks a cell which was asked for. A cell that all lack is refused."""
    benchmarks = {name: own for name, own in benchmarks.items() if own[0].has_accuracy}
    if not (options.ks or options.ts) or not benchmarks:
        return
    cells = {name: options.cells(own) for name, own in benchmarks.items()}
    lacked: dict[str, list[str]] = {}
    for k, t in product(sorted({*options.ks}) or [0], sorted({*options.ts}) or [0]):  # 0 is any
        asked = " with ".join(f"{name} = {value}" for name, value in [("k", k), ("t", t)] if value)
        lacking = [name for name, own in cells.items() if not any((k or a, t or b) == (a, b) for a, b in own)]
        if len(lacking) == len(cells):
            raise UsageError(
                f"Pass@{k or 'k'}|{t or 't'} ({asked}) cannot be estimated: {lacking[0]} has "
                f"{_holdings(benchmarks[lacking[0]])}, and each of t checkpoints must have its share of the "
                "k draws. Lower -k, change -t, or sample more."
            )
        for name in lacking:
            lacked.setdefault(name, []).append(asked)
    for name, asked_for in lacked.items():
        yield f"{name}: Left out, as it has only {_holdings(benchmarks[name])}: {'; '.join(asked_for)}."


def _holdings(evaluations: Sequence[Evaluation]) -> str:
    size = min(len(own.pool) for own in evaluations)
    fewest = min(int(own.samples[:, own.pool].min()) for own in evaluations)
    return f"a pool of {counted(size, 'checkpoint')} with as few as {counted(fewest, 'sample')} of a problem"
