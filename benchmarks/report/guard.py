"""What a run's guard saw and did."""

from collections.abc import Iterator, Mapping, Sequence

from benchmarks.report.cells import Cell, Table, share, table
from benchmarks.report.wording import Json
from sampling.run.looks import GuardCheck

_ACTIONS = {"pass": "Passed", "warn": "Warned", "stop": "Stopped", "rollback": "Rolled back to step {good}"}


def guard_warnings(looks: Sequence[GuardCheck]) -> Iterator[str]:
    """Every action, but of the mere warnings only the first."""
    warned = [look for look in looks if look.action == "warn"]
    if warned:
        yield warned[0].sentence() + f" It warned at {len(warned)} looks in all." * (len(warned) > 1)
    yield from (look.sentence() for look in looks if look.action in ("stop", "rollback"))


def guard_tables(runs: Mapping[str, Sequence[Json]]) -> Iterator[Table]:
    for run, looks in runs.items():
        names = list(looks[0]["benchmarks"])
        rows = [
            [
                Cell(f"Step {look['step']}", f"after rollback {look['attempt']}" if look["attempt"] else ""),
                *(
                    Cell(share(own["accuracy"]).text, f"p = {own['p']:.2g}")
                    for own in look["benchmarks"].values()
                ),
                Cell(_ACTIONS[look["action"]].format(**look)),
            ]
            for look in looks
        ]
        yield from table(
            "The guard's looks" + f" in {run}" * (len(runs) > 1),
            f"p is one-sided, for a drop from the base model, and counts at {looks[0]['level']:.2g} or less. "
            "Where the guard can act, these benchmarks steer the run: they are no measure of its result.",
            ["Look", *names, "Action"],
            [
                [
                    Cell("Base model"),
                    *(share(own["base"]) for own in looks[0]["benchmarks"].values()),
                    Cell(""),
                ],
                *rows,
            ],
        )
