"""What the figures say, in plain sentences."""

from collections.abc import Iterator

from benchmarks.report.regressions import regression_findings
from benchmarks.report.wording import (
    Json,
    amount,
    amount_range,
    direction,
    label,
    p_values,
    percent,
    percent_range,
    points,
    points_range,
)

GUESSING = "With two possible verdicts, Pass@k also rewards guessing."
_NO_ACCURACY = "The scores are not simply right or wrong, so there is no accuracy."
_MEANINGS = {1: "a significant gain", 0: "not significant", -1: "a significant loss"}
_GAP = "The gap (how much more often a false claim is called False than a true one)"


def findings(benchmark: Json) -> list[str]:
    """Accuracy or reward, the gap, what got worse, and Pass@k, a sentence or two for each."""
    ends, change = _ends(benchmark), benchmark["change"]
    if benchmark["metric"] == "reward":
        return [
            _reward(ends, change),
            *regression_findings(benchmark, change),
            _no_accuracy(ends[-1]["reward"]),
        ]
    sentences = [
        progress(
            "Accuracy",
            [f"{ranged(own['accuracy'])} at {label(own)}" for own in ends],
            change and change["accuracy"],
        )
    ]
    gaps = [own["verdicts"] and own["verdicts"]["gap"] for own in ends]
    if all(gaps):
        course = [f"{points(gap['value'])} points ({points_range(gap)})" for gap in gaps]
        sentences.append(progress(_GAP, course, change and change["gap"]))
    sentences += regression_findings(benchmark, change)
    sentences += _base_pass(benchmark)
    if all(end["reward"] for end in ends) and any(has_separate_reward(end) for end in ends):
        sentences.append(_reward(ends, change))
    if change:
        sentences += _explained(benchmark, change, ends)
    return [*sentences, *_temporal(benchmark), *_saved(benchmark)]


def comparison_findings(benchmark: Json, change: Json) -> list[str]:
    accuracy, gap, reward = change["accuracy"], change["gap"], change["reward"]
    checkpoints = benchmark["sides"]["a"] + benchmark["sides"]["b"]
    rewards = []
    if reward and any(map(has_separate_reward, checkpoints)):
        rewards = [_reward_progress([f"{amount(reward[side])} in {side.upper()}" for side in "ab"], reward)]
    if benchmark["metric"] == "reward":
        return [*rewards, *regression_findings(benchmark, change), _NO_ACCURACY]
    sentences = [
        progress("Accuracy", [f"{percent(accuracy[side])} in {side.upper()}" for side in "ab"], accuracy)
    ]
    if gap:
        sentences.append(progress(_GAP, [f"{points(gap[side])} points" for side in "ab"], gap))
    sentences += [*regression_findings(benchmark, change), *rewards]
    sentences += _explained(benchmark, change, checkpoints)
    if cell := _largest(benchmark["temporal"]):
        key = "maj" if gap and cell["k"] > 2 and cell["maj"] else "pass"
        pool = f" over each side's last {cell['t']} checkpoints" * (cell["t"] > 1)
        course = [percent(cell[key][side]) for side in "ab"]
        sentences.append(progress(f"{key.title()}@{cell['k']}{pool}", course, cell[key]))
        sentences += [GUESSING] * bool(benchmark["verdicts"] and key == "pass")
    return sentences


def has_separate_reward(checkpoint: Json) -> bool:
    """Whether the mean reward says anything that the accuracy does not."""
    reward, accuracy = checkpoint["reward"], checkpoint["accuracy"]
    return bool(reward) and (not accuracy or abs(reward["value"] - accuracy["value"]) > 1e-9)


def _reward(ends: list[Json], change: Json | None) -> str:
    course = [
        f"{amount(end['reward']['value'])} ({amount_range(end['reward'])}) at {label(end)}" for end in ends
    ]
    return _reward_progress(course, change and change["reward"])


def _reward_progress(course: list[str], change: Json | None) -> str:
    if change is None:
        return progress("Mean reward", course, None)
    return (
        f"Mean reward went from {course[0]} to {course[1]}. That is "
        f"{amount(change['difference'], signed=True)} "
        f"({amount_range(change, signed=True)}, {p_values(change)}), {_MEANINGS[direction(change)]}."
    )


def _no_accuracy(reward: Json) -> str:
    """Tools such as lm-evaluation-harness print a mean of scores from 0 to 1 as a percentage."""
    if 0 <= reward["low"] <= reward["high"] <= 1:
        mean = reward["value"]
        return f"{_NO_ACCURACY} A tool that prints percentages gives {amount(mean)} as {percent(mean)}."
    return _NO_ACCURACY


def _base_pass(benchmark: Json) -> Iterator[str]:
    for cell in benchmark["pass_at_k"][-1:]:
        if cell["k"] > 1:
            ends = zip((cell["base"], cell["last"]), _ends(benchmark), strict=True)
            course = [f"{ranged(figure)} at {label(end)}" for figure, end in ends]
            yield progress(f"Pass@{cell['k']}", course, cell["change"])


def _explained(benchmark: Json, change: Json, checkpoints: list[Json]) -> Iterator[str]:
    if change["format_gain"] is not None and points(change["format_gain"]) != "0.0":
        yield (
            f"Of the change in accuracy, {points(change['format_gain'])} points are format (how often a "
            f"verdict is given) and {points(change['judgement_gain'])} are judgement (how often it is "
            "right)."
        )
    if (finished := change["accuracy_finished"]) and any(own["truncated"] for own in checkpoints):
        yield progress(
            "Without the samples that were cut off, accuracy",
            [percent(finished[side]) for side in "ab"],
            finished,
        )
    if not direction(change["accuracy"]) and benchmark["detectable"]:
        yield (
            "The smallest change in accuracy that this benchmark would reliably detect is about "
            f"{100 * benchmark['detectable']:.1f} points."
        )


def _largest(cells: list[Json]) -> Json | None:
    """The cell to quote, chosen by its size alone: to quote the best would be to pick a lucky one."""
    cells = [cell for cell in cells if cell["k"] >= max(2, cell["t"])]
    return max(cells, key=lambda cell: (bool(cell.get("over_final")), cell["k"], cell["t"]), default=None)


def _temporal(benchmark: Json) -> Iterator[str]:
    cell = _largest(benchmark["temporal"])
    if cell is None or not cell["pass"]["value"]:
        return
    k, t = cell["k"], cell["t"]
    for key in ("pass", "maj", "best"):
        if not cell[key] or (key == "maj" and k == 2):  # two draws cannot outvote the first
            continue
        if t == 1 and key == "pass" and k in [row["k"] for row in benchmark["pass_at_k"][-1:]]:
            continue  # it has been given beside the base model's
        if t == 1:
            yield f"{key.title()}@{k} of {label(benchmark['checkpoints'][-1])} is {ranged(cell[key])}."
            continue
        members = "models" if benchmark["mixture"] else "checkpoints"
        sentence = f"{key.title()}@{k} over the last {t} {members} is {ranged(cell[key])}"
        if over := cell["over_final"] and cell["over_final"][key]:
            sentence += f", against {percent(over['a'])} from the last alone: {_difference(over)}"
        yield sentence + "."
    if benchmark["checkpoints"][-1]["verdicts"]:
        yield GUESSING


def _saved(benchmark: Json) -> Iterator[str]:
    # A saving that the pool's Pass@k does not bear out may be luck.
    for own in benchmark["samples_saved"][-1:]:
        gains = [
            cell["over_final"]["pass"]
            for cell in benchmark["temporal"]
            if cell["t"] == own["t"] and cell["over_final"]
        ]
        if own["k"] and own["k"] < own["matches_k"] and any(direction(gain) > 0 for gain in gains):
            yield (
                f"Drawing from the last {own['t']}, Pass@{own['k']} matches the last one's "
                f"Pass@{own['matches_k']} ({percent(own['pass'])}), which saves "
                f"{percent(1 - own['k'] / own['matches_k'])} of the samples."
            )


def _ends(benchmark: Json) -> list[Json]:
    first, *later = benchmark["checkpoints"]
    return [first, *later[-1:]]


def progress(subject: str, course: list[str], change: Json | None) -> str:
    if change is None:
        return f"{subject} is {course[0].removesuffix(' at the model')}."
    return f"{subject} went from {course[0]} to {course[1]}. That is {_difference(change)}."


def ranged(figure: Json) -> str:
    return f"{percent(figure['value'])} ({percent_range(figure)})"


def _difference(difference: Json) -> str:
    meaning = _MEANINGS[direction(difference)]
    return (
        f"{points(difference['difference'])} points ({points_range(difference)}, {p_values(difference)}), "
        f"{meaning}"
    )
