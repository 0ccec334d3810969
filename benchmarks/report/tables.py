"""A report or a comparison as sections of tables, which the Markdown and the page both print."""

from dataclasses import dataclass
from typing import Literal

from benchmarks.report.benchmark_tables import comparison_tables, report_tables
from benchmarks.report.cells import (
    UNDEFINED,
    Cell,
    Table,
    difference,
    rate,
    reward,
    reward_difference,
    reward_sides,
    share,
    table,
)
from benchmarks.report.guard import guard_tables
from benchmarks.report.recipes import recipe_table
from benchmarks.report.regressions import is_significant
from benchmarks.report.teaching.figures import as_worded
from benchmarks.report.teaching.tables import side_by_side, teaching_tables
from benchmarks.report.wording import Json, counted, p_value, size
from benchmarks.stats.intervals import SIGNIFICANCE
from benchmarks.stats.resampling import RESAMPLES, SEED

__all__ = ["METHOD", "Cell", "Section", "Table", "overview", "sections", "taught_runs"]

METHOD = (
    f"Ranges are 95% intervals, from {RESAMPLES:,} resamples of whole groups of problems (seed {SEED}), or "
    "Wilson's where fewer than ten problems' worth are right or wrong. p is from a paired sign-flip test "
    f"over groups. A difference is significant when p < {SIGNIFICANCE} after Holm's correction, over the "
    "benchmarks or over one benchmark's temporal cells. The spread between training seeds is allowed for "
    "only where a side of a comparison has several. Whether any problem got worse is tested on the problems "
    "that fell, against how far they would have fallen had their samples been dealt to the two checkpoints "
    "at random. A dash marks a figure that the samples do not define."
)


@dataclass(frozen=True)
class Section:
    """One benchmark of one run. A comparison's has no `run`.

    A taught run has a `teaching` section, whose `benchmark` is that key of its report. It speaks for the
    run's benchmarks, whose sections are mere `detail`.
    """

    title: str
    note: str
    run: str | None
    name: str
    benchmark: Json
    tables: list[Table]
    kind: Literal["benchmark", "teaching", "detail"] = "benchmark"

    @property
    def findings(self) -> list[str]:
        return [] if self.kind == "detail" else self.benchmark["findings"]


def sections(document: Json) -> list[Section]:
    if document["kind"] == "compare":
        return [
            Section(name, _note(own, *own["settings"].values()), None, name, own, comparison_tables(own))
            for name, own in document["benchmarks"].items()
        ]
    taught, several = taught_runs(document), "runs" in document
    found = [
        Section(
            "Teaching" + f", {run}" * several,
            f"{counted(len(own['teaching']['lessons']), 'lesson')}. Each row gets one greedy answer.",
            run,
            "",
            own["teaching"],
            teaching_tables(run, own),
            "teaching",
        )
        for run, own in taught.items()
    ]
    for run, benchmarks in _runs(document).items():
        for name, figures in benchmarks.items():
            own = as_worded(figures, is_panel=name in taught[run]["retention"]) if run in taught else figures
            title = f"{name}, {run}".removeprefix("default, ") if several else name
            note, tables = _note(own, own["settings"]), report_tables(own)
            found.append(
                Section(title, note, run, name, own, tables, "detail" if run in taught else "benchmark")
            )
    return found


def taught_runs(document: Json) -> dict[str, Json]:
    runs = document.get("runs") or {document.get("run", ""): document}
    return {run: own for run, own in runs.items() if "teaching" in own}


def overview(document: Json) -> list[Table]:
    taught = taught_runs(document)
    retention = side_by_side(taught) if len(taught) > 1 else []
    return [
        *recipe_table(document),
        *retention,
        *_spanning(document),
        *guard_tables(document.get("guard", {})),
    ]


def _spanning(document: Json) -> list[Table]:
    """The tables that span benchmarks or runs. One benchmark of one run needs none."""
    if len(document["benchmarks"]) < 2 and "runs" not in document:
        return []
    if document["kind"] == "compare":
        return table(
            "Accuracy by benchmark",
            "Differences are in points, and the significant ones are bold.",
            ["Benchmark", "A", "B", "B − A", "Lost", "Gained", "Problems"],
            [
                [
                    *(
                        Cell(name),
                        share(own["accuracy"]["a"]),
                        share(own["accuracy"]["b"]),
                        difference(own["accuracy"]),
                    ),
                    *(rate(own["lost"]), rate(own["gained"]), Cell(f"{own['problems']:,}")),
                ]
                for name, own in document["benchmarks"].items()
                if own["accuracy"]
            ],
        ) + table(
            "Reward by benchmark",
            "Mean rewards, each on its own scale. The significant differences are bold.",
            ["Benchmark", "A", "B", "B − A", "Problems"],
            [
                [Cell(name), *reward_sides(benchmark["reward"]), Cell(f"{benchmark['problems']:,}")]
                for name, benchmark in document["benchmarks"].items()
                if is_raw_reward(benchmark)
            ],
        )
    runs = _runs(document)
    names = list(dict.fromkeys(name for benchmarks in runs.values() for name in benchmarks))
    rows: dict[str, list[list[Cell]]] = {"accuracy": [], "forgetting": []}
    taught = taught_runs(document)
    for run, benchmarks in runs.items():
        if run in taught:  # its retention says it better
            continue
        columns = [_summary(benchmarks[name]) if name in benchmarks else {} for name in names]
        for figure in dict.fromkeys(key for column in columns for key in column):
            kind, title = figure
            name = Cell(f"{run}: {title.lower()}" if len(runs) > 1 else title)
            rows[kind].append([name, *(column.get(figure, UNDEFINED) for column in columns)])
    rivals = [
        [Cell(run), *(_rival(differences.get(name), runs[run].get(name)) for name in names)]
        for run, differences in document.get("rivals", {}).items()
    ]
    by_reward = any(
        moved["metric"] == "reward" for row in document.get("rivals", {}).values() for moved in row.values()
    )
    in_points = "Differences of rates are in points, and the significant ones are bold."
    return [
        *table(
            "Runs by benchmarks",
            f"A change is from a run's first checkpoint to its last. {in_points}",
            ["Figure", *names],
            rows["accuracy"],
        ),
        *table(
            f"Accuracy against {document['run']}",
            f"At each run's last checkpoint. {in_points}"
            + " A benchmark with no accuracy gives its reward." * by_reward,
            ["Run", *names],
            rivals,
        ),
        *table(
            "Forgetting by benchmark",
            "Shares of problems, with one draw from each checkpoint. Temporal forgetting is right at some "
            "trained checkpoint and wrong at the last; lost is right at the base model and wrong at the "
            "last. Sampling alone makes both large, so go by the test of whether problems got worse.",
            ["Figure", *names],
            rows["forgetting"],
        ),
    ]


def is_raw_reward(benchmark: Json) -> bool:
    """Whether the benchmark's figure is a reward on its own scale. A judge's score is a percentage."""
    return benchmark["metric"] == "reward" and not benchmark["judged"]


def _rival(moved: Json | None, benchmark: Json | None) -> Cell:
    if moved and benchmark and moved["metric"] == "reward" and not benchmark["judged"]:
        return reward_difference(moved)
    return difference(moved)


def _summary(benchmark: Json) -> dict[tuple[str, str], Cell]:
    first, last = benchmark["checkpoints"][0], benchmark["checkpoints"][-1]
    if judged := benchmark["judged"]:
        score = "Score" + " (unofficial)" * (not judged["official"])
        moved = (
            {("accuracy", "Change"): difference(benchmark["change"]["reward"])} if benchmark["change"] else {}
        )
        return {("accuracy", score): rate(last["reward"]), **moved}
    tested = {}
    if (p := benchmark["regressions"]["p"]) is not None and benchmark["regression_summary"]["testable"]:
        significant = is_significant(benchmark["regression_summary"])
        tested["accuracy", "Problems got worse"] = Cell(
            "yes" if significant else "no sign", p_value(p), significant
        )
    if is_raw_reward(benchmark):
        return {
            ("accuracy", "Base model"): reward(None if first["step"] or first is last else first["reward"]),
            ("accuracy", "Reward"): reward(last["reward"]),
            ("accuracy", "Change"): reward_difference(benchmark["change"] and benchmark["change"]["reward"]),
        } | tested
    if not benchmark["change"]:
        return {("accuracy", "Accuracy"): rate(last["accuracy"])}
    cells = {
        ("accuracy", "Base model"): rate(None if first["step"] else first["accuracy"]),
        ("accuracy", "Accuracy"): rate(last["accuracy"]),
        ("accuracy", "Change"): difference(benchmark["change"]["accuracy"]),
    } | tested
    figures = benchmark["forgetting"]
    for key in ("final", "ever_correct", "temporal_forgetting", "lost"):
        cells["forgetting", key.replace("_", " ").capitalize()] = share(
            figures[key] and figures[key]["value"]
        )
    return cells


def _runs(document: Json) -> dict[str, dict[str, Json]]:
    return {
        run: own["benchmarks"] for run, own in (document.get("runs") or {document["run"]: document}).items()
    }


def _note(benchmark: Json, *settings: str | None) -> str:
    note = f"{size(benchmark)}."
    if benchmark.get("steered"):
        note += " This benchmark steered the run, so its figures are optimistic."
    if least := benchmark["detectable"]:
        note += f" A difference in accuracy of about {100 * least:.1f} points would be detected 4 times in 5."
    if labels := list(dict.fromkeys(filter(None, settings))):
        note += f" Settings: {' against '.join(reversed(labels))}"
    return note
