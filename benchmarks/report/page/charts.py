"""Which charts a document gets. One whose figures are missing is left out."""

from collections.abc import Iterator

from benchmarks.report.findings import GUESSING
from benchmarks.report.page.plots import COLOURS, GREY, Chart, estimates, forest, lines, plain
from benchmarks.report.tables import is_raw_reward
from benchmarks.report.wording import Json

_B_MINUS_A = "B − A, points"
_FOREST = "Bars are 95% intervals. The paired test, not the bar, decides what is significant."


def overview_charts(document: Json) -> Iterator[Chart]:
    """Forest plots across benchmarks, where there are several, and across runs."""
    benchmarks = document["benchmarks"]
    if document["kind"] == "compare":
        rows = [(plain(name, 28), own["accuracy"]) for name, own in benchmarks.items() if own["accuracy"]]
        if len(rows) > 1:
            yield Chart("Difference in accuracy", _FOREST, forest(rows, _B_MINUS_A), wide=True)
        return
    runs = document.get("runs") or {None: document}
    if all("teaching" in report for report in runs.values()):  # their retention comes first
        return
    rows = [
        (_row(run, name), own["change"]["accuracy"])
        for run, report in runs.items()
        for name, own in report["benchmarks"].items()
        if own["change"] and own["change"]["accuracy"]
    ]
    if len(rows) > 1:
        figure = forest(rows, "Last checkpoint − first, points")
        yield Chart("Change in accuracy", _FOREST, figure, wide=True)
    rivals = document.get("rivals") or {}
    differences = [(_row(run, name), d) for run, own in rivals.items() for name, d in own.items() if d]
    # Rewards have scales of their own, and so no place on an axis of points.
    if rows := [(label, d) for label, d in differences if d.get("metric") != "reward"]:
        figure = forest(rows, f"Run − {plain(document['run'])}, points")
        yield Chart("Accuracy against the first run", _FOREST, figure, wide=True)


def _row(run: str | None, benchmark: str) -> str:
    names = [benchmark] if run is None else [run] if benchmark == "default" else [run, benchmark]
    return "<br>".join(plain(name, 28) for name in names)


def comparison_charts(benchmark: Json) -> Iterator[Chart]:
    if is_raw_reward(benchmark):
        if benchmark["reward"]:
            figure = forest([("Mean reward", benchmark["reward"])], "B − A", raw=True)
            yield Chart("Differences", _FOREST, figure, wide=True)
        return
    verdicts = benchmark["verdicts"] or {}
    rows = [("Score", benchmark["reward"]) if benchmark["judged"] else ("Accuracy", benchmark["accuracy"])]
    if any(own["truncated"] for side in benchmark["sides"].values() for own in side):
        rows.append(("Accuracy when finished", benchmark["accuracy_finished"]))
    names = {"balanced_accuracy": "Balanced accuracy", "gap": "Gap", "coverage": "Gave a verdict"}
    rows += [(name, verdicts.get(key)) for key, name in names.items()]
    # The largest k for each t. The table has the others.
    cells = {cell["t"]: cell for cell in sorted(benchmark["temporal"], key=lambda own: (own["t"], own["k"]))}
    rows += [
        (f"{key.title()}@{cell['k']}" + f"|{cell['t']}" * (cell["t"] > 1), cell[key])
        for key in ("pass", "maj", "best")
        for cell in cells.values()
        if cell["k"] > 1 and cell["t"] <= cell["k"]
    ]
    if rows := [(name, difference) for name, difference in rows if difference]:
        guessed = verdicts and any(name.startswith("Pass@") for name, _ in rows)
        note = f"{_FOREST} {GUESSING}" if guessed else _FOREST
        yield Chart("Differences", note, forest(rows, _B_MINUS_A), wide=True)


def report_charts(benchmark: Json) -> Iterator[Chart]:
    if len(benchmark["checkpoints"]) > 1:
        yield from _by_checkpoint(benchmark)
    for key, note in [
        ("pass", "The chance that any of k draws, spread over the t newest checkpoints, is right."),
        ("maj", "The chance that the commonest answer among those k draws is right."),
        ("best", "The chance that the draw with the highest score is right."),
    ]:
        cells = [cell for cell in benchmark["temporal"] if cell[key] and cell["t"] <= cell["k"]]
        if len(cells) > 1:
            figure = _temporal(cells, key)
            if key == "pass" and (base := _base_pass(benchmark)):
                figure["data"].append(base)
            yield Chart(f"{key.title()}@k|t", note, figure)


def _base_pass(benchmark: Json) -> Json | None:
    """Return the line of the base model's Pass@k, where it was sampled."""
    cells = [cell for cell in benchmark["pass_at_k"] if cell["base"]]
    if not cells:
        return None
    ks, figures = [cell["k"] for cell in cells], [cell["base"] for cell in cells]
    return estimates("Base model", ks, figures, line={"color": GREY, "dash": "dot"})


def _by_checkpoint(benchmark: Json) -> Iterator[Chart]:
    checkpoints = benchmark["checkpoints"]
    x = [own["step"] for own in checkpoints]
    axis: Json = {"title": {"text": "Step"}} | ({"tickvals": x} if len(x) <= 10 else {})
    style: Json = {}
    if benchmark["mixture"] or len(set(x)) < len(x):
        x = list(range(len(x)))
        axis = {"tickvals": x, "ticktext": [plain(own["name"], 24) for own in checkpoints]}
        style = {"mode": "markers"}

    if is_raw_reward(benchmark):
        traces = [estimates("Mean reward", x, [own["reward"] for own in checkpoints], raw=True, **style)]
        yield Chart("Reward by checkpoint", "Bars are 95% intervals.", lines(traces, axis, "Mean reward"))
        return
    if benchmark["judged"]:
        balanced = [own["balanced"] and own["balanced"]["balanced_accuracy"] for own in checkpoints]
        traces = [
            estimates("Score", x, [own["reward"] for own in checkpoints], **style),
            estimates("Balanced accuracy", x, balanced, line={"dash": "dot"}, **style),
        ]
        note = "Always saying False would score 100%, and have a balanced accuracy of 50%."
        yield Chart("Score by checkpoint", note, lines(traces, axis, "%"))
        return
    traces = [estimates("All samples", x, [own["accuracy"] for own in checkpoints], **style)]
    if any(own["truncated"] for own in checkpoints):
        finished = [own["accuracy_finished"] for own in checkpoints]
        traces.append(estimates("Finished samples", x, finished, line={"dash": "dot"}, **style))
    yield Chart("Accuracy by checkpoint", "Bars are 95% intervals.", lines(traces, axis, "Accuracy, %"))

    if all(own["verdicts"] for own in checkpoints):
        traces = [
            estimates(name, x, [own["verdicts"][key] for own in checkpoints], **style)
            for key, name in [("gap", "Gap (judgement)"), ("coverage", "Gave a verdict (format)")]
        ]
        note = "A constant verdict has a gap of 0, however often it is given."
        yield Chart("Judgement and format", note, lines(traces, axis, "Points, or %"))


def _temporal(cells: list[Json], key: str) -> Json:
    traces = []
    pools = sorted({cell["t"] for cell in cells})
    for index, t in enumerate(pools):
        own = [cell for cell in cells if cell["t"] == t]
        trace = estimates(f"t = {t}", [cell["k"] for cell in own], [cell[key] for cell in own])
        # Faint, since the intervals of different t overlap, and paired differences are much tighter.
        trace["error_y"]["color"] = f"{COLOURS[index % len(COLOURS)]}55"
        traces.append(trace)
    axis = {"title": {"text": "Draws, k"}, "type": "log", "tickvals": sorted({cell["k"] for cell in cells})}
    return lines(traces, axis, f"{key.title()}@k|t, %")
