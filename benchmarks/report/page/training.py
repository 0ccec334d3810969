"""Training curves: a chart for each metric, with a line for each run."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from benchmarks.report.page.plots import COLOURS, Chart, lines, plain
from benchmarks.report.wording import Json

_POINTS = 500
_DASHES = ("solid", "dot", "dash")
_SHARE = {"range": [-0.03, 1.03], "tickformat": ".0%", "hoverformat": ".1%"}
# The title of the chart, and the title and settings of its axis.
_METRICS: dict[str, tuple[str, str, Json]] = {
    "reward": ("Reward", "Mean reward", {}),
    "answered": ("Gave an answer", "Completions answered", _SHARE),
    "truncated": ("Truncation", "Completions cut off", _SHARE),
    "mixed": ("Rewards that differ", "Rollouts with a signal", _SHARE),
    "kl": ("KL", "KL from the reference", {}),
    "entropy": ("Entropy", "Entropy per token", {}),
    "loss": ("Loss", "Loss", {}),
    "grad_norm": ("Gradient norm", "Gradient norm", {}),
    "tokens": ("Tokens", "Completion tokens", {"rangemode": "tozero"}),
}


def training_charts(training: Mapping[str, Sequence[Json]]) -> Iterator[Chart]:
    for key, (title, y_title, y_axis) in _METRICS.items():
        curves = {run: _curve(metrics, key) for run, metrics in training.items()}
        # A metric that was 0 throughout is one that the recipe does not use, or has nothing to show.
        if not any(curve[:, 1].any() or (key == "reward" and len(curve)) for curve in curves.values()):
            continue
        traces = [
            {"name": plain(run), "line": {"color": COLOURS[index % len(COLOURS)]}} | _line(curve)
            for index, (run, curve) in enumerate(curves.items())
        ]
        figure = lines(traces, {"title": {"text": "Step"}}, y_title, height=220)
        figure["layout"]["yaxis"] |= y_axis
        averaged = max(map(len, curves.values())) > _POINTS
        note = f"Steps are averaged into {_POINTS} points." if averaged else ""
        if any(own[0].get("averaged", 1) > 1 for own in training.values() if own):
            note = "Neighbouring updates are averaged."
        yield Chart(title, note, figure)


def heldout_chart(teaching: Json) -> Iterator[Chart]:
    traces = [
        {
            "name": plain(name),
            "x": own["steps"],
            "y": [loss and float(f"{loss:.4g}") for loss in own["losses"]],
            "mode": "lines",
            "line": {"color": COLOURS[index % len(COLOURS)], "dash": _DASHES[index // len(COLOURS) % 3]},
        }
        for index, (name, own) in enumerate(teaching["heldout"].items())
        if len(own["steps"]) > 1
    ]
    if traces:
        ends = [state["step"] for state in teaching["matrix"]["states"]]
        figure = lines(
            traces, {"title": {"text": "Update"}, "tickvals": ends, "tickformat": ",d"}, "Loss", height=380
        )
        figure["layout"]["yaxis"] |= {"type": "log", "minorloglabels": "complete", "tickformat": "~g"}
        note = (
            "Vertical lines mark the ends of lessons. A loss that rises after its lesson is being forgotten."
        )
        yield Chart("Held-out loss", note, figure, wide=True)


def _curve(metrics: Sequence[Json], key: str) -> np.ndarray:
    """Rows of step and value, where both are finite numbers."""
    pairs = [(line.get("step"), line.get(key)) for line in metrics]
    finite = [pair for pair in pairs if all(isinstance(n, int | float) and math.isfinite(n) for n in pair)]
    return np.array(finite, dtype=float).reshape(-1, 2)


def _line(curve: np.ndarray) -> Json:
    if len(curve) > _POINTS:
        curve = np.array([part.mean(axis=0) for part in np.array_split(curve, _POINTS)])
    return {
        "x": curve[:, 0].round(1).tolist(),
        "y": [float(f"{value:.5g}") for value in curve[:, 1]],
        "mode": "lines" if len(curve) > 1 else "markers",
    }
