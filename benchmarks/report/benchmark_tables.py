"""The tables of one benchmark."""

from collections.abc import Sequence

from benchmarks.report.cells import (
    UNDEFINED,
    Cell,
    Table,
    rate,
    reward,
    reward_sides,
    share,
    sides,
    signed,
    table,
)
from benchmarks.report.findings import has_separate_reward
from benchmarks.report.judged_wording import judged_table
from benchmarks.report.temporal_tables import (
    base_pass_table,
    compared_pools,
    forgetting_tables,
    temporal_tables,
)
from benchmarks.report.wording import Json, points, points_range

Named = Sequence[tuple[Cell, Json]]

_CHANGES = {
    "accuracy": "Accuracy",
    "accuracy_finished": "Accuracy when finished",
    "reward": "Reward",
    "balanced_accuracy": "Balanced accuracy",
    "gap": "Gap, points",
    "coverage": "Gave a verdict",
}


def report_tables(benchmark: Json) -> list[Table]:
    named = [
        (Cell(own["name"], "" if own["step"] else "base model"), own) for own in benchmark["checkpoints"]
    ]
    ends = named[:1] + named[1:][-1:]
    return [
        *(judged_table(benchmark, named) if benchmark["judged"] else _accuracy(named)),
        *(
            _change(benchmark, benchmark["change"], [name.text for name, _ in ends])
            if benchmark["change"]
            else []
        ),
        *_verdicts(named),
        *_confusion(ends),
        *base_pass_table(benchmark),
        *temporal_tables(benchmark),
        *(forgetting_tables(benchmark) if len(named) > 1 and benchmark["metric"] == "accuracy" else []),
    ]


def comparison_tables(benchmark: Json) -> list[Table]:
    named = [
        (Cell(side.upper(), f"{own['run']}, {own['name']}".removesuffix(", model")), own)
        for side, seeds in benchmark["sides"].items()
        for own in seeds
    ]
    swaps = {
        "lost": "Right in A, wrong in B",
        "gained": "Wrong in A, right in B",
        "lost_by_chance": "Either, by chance alone",
    }
    return [
        *_change(benchmark, benchmark | (benchmark["verdicts"] or {}), ["A", "B"]),
        *table(
            "Lost and gained",
            "Shares of problems, with one draw from each side. The chance level compares A with itself, "
            "and is no test: gains lower the share lost, however many problems are ruined.",
            ["Problems that are", "Share"],
            [[Cell(name), rate(benchmark[key])] for key, name in swaps.items()],
        ),
        *(judged_table(benchmark, named) if benchmark["judged"] else _accuracy(named)),
        *_verdicts(named),
        *_confusion(named),
        *compared_pools(benchmark),
    ]


def _accuracy(named: Named) -> list[Table]:
    graded = any(has_separate_reward(row) for _, row in named)
    cut = any(own["truncated"] for _, own in named)
    note = (
        " A sample that was cut off at the token limit is graded as it stands, and is usually wrong. "
        "Accuracy when finished leaves those samples out."
    )
    has_accuracy = any(row["accuracy"] for _, row in named)
    return table(
        "Accuracy" if has_accuracy else "Reward",
        f"{'Shares of' if has_accuracy else 'Means over'} samples, with the same weight for each problem."
        + note * (cut and has_accuracy),
        ["Checkpoint", "Accuracy", "Accuracy when finished", "Reward", "Answered", "Cut off", "Samples"],
        [
            [
                name,
                rate(own["accuracy"]),
                rate(own["accuracy_finished"] if cut else None),
                reward(own["reward"] if graded else None),
                *map(share, [own["answered"], own["truncated"]]),
                Cell(f"{own['samples']:,}"),
            ]
            for name, own in named
        ],
    )


def _change(benchmark: Json, change: Json, names: list[str]) -> list[Table]:
    def cells(key: str) -> list[Cell]:
        if key == "reward" and not benchmark["judged"]:
            return reward_sides(change[key])
        return sides(change.get(key), in_points=key == "gap")

    rows = [
        [Cell(title), *cells(key)]
        for key, title in _CHANGES.items()
        if key not in ("accuracy_finished", "reward") or _figures(change[key]) != _figures(change["accuracy"])
    ]
    for key in ("format", "judgement"):
        rows.append([Cell(f"Accuracy from {key}"), UNDEFINED, UNDEFINED, signed(change.get(f"{key}_gain"))])
    note = (
        "Differences are paired by problem, those of rates are in points, and the significant ones are bold."
    )
    return table("Change", note, ["Figure", *names, "Difference"], rows)


def _figures(change: Json | None) -> tuple[float, float] | None:
    return (round(change["a"], 9), round(change["b"], 9)) if change else None


def _verdicts(named: Named) -> list[Table]:
    claims = [(name, own["verdicts"]) for name, own in named if own["verdicts"]]
    base_rate = f"{100 * claims[0][1]['base_rate']:g}%" if claims else ""
    return table(
        "Verdicts",
        "The gap is how much more often the model says False to a false claim than to a true one; a "
        "constant verdict scores 0. A pair is decided when its two claims get opposite verdicts, and pair "
        "accuracy is how often those are the right way round. Precision is the share of False verdicts "
        f"that would be right if {base_rate} of claims were false.",
        [
            *(
                "Checkpoint",
                "Balanced accuracy",
                "Gap, points",
                "z",
                "Gave a verdict",
                "True claims rejected",
            ),
            *("Pairs decided", "Pair accuracy", f"Precision at {base_rate}"),
        ],
        [
            [
                name,
                rate(own["balanced_accuracy"]),
                Cell(points(own["gap"]["value"]), points_range(own["gap"])) if own["gap"] else UNDEFINED,
                UNDEFINED if own["z"] is None else Cell(f"{own['z']:z.1f}"),
                *(rate(own[key]) for key in ("coverage", "true_rejected")),
                *(share(own[key]) for key in ("pairs_decided", "pair_accuracy", "precision")),
            ]
            for name, own in claims
        ],
    )


def _confusion(named: Named) -> list[Table]:
    return table(
        "Confusion",
        "What the samples of true and of false claims said.",
        ["Claims", "Said True", "Said False", "No verdict"],
        [
            [Cell(f"{name.text}, {kind} claims", name.detail), *map(share, said.values())]
            for name, own in named
            if own["verdicts"]
            for kind, said in own["verdicts"]["confusion"].items()
            if said
        ],
    )
