"""The kinds of chart, as figures for plotly.js. The browser adds the colours of its light or dark theme."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.report.page.grids import MOVE, Grid
from benchmarks.report.wording import (
    Json,
    amount,
    amount_range,
    direction,
    one_line,
    p_values,
    points,
    points_range,
)

# Okabe and Ito's palette, which survives colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
GREY = "#7d8793"
_MAP_CELLS = 20_000
_RAW_DIGITS = 12  # a reward's scale may be tiny


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    figure: Json
    wide: bool = False


def plain(text: str, longest: int = 40) -> str:
    """Plotly reads tags and links in a label, so names are escaped."""
    text = one_line(text)
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    return html.escape(text, quote=False)


def estimates(
    name: str, x: Sequence[float], figures: Sequence[Json | None], *, raw: bool = False, **style: Any
) -> Json:
    """A line of rates with their intervals, in per cent, or with `raw` of rewards on their own scale."""
    scale, shown = (1, amount) if raw else (100, "{:.1f}".format)
    known = [(at, own) for at, own in zip(x, figures, strict=True) if own]
    value, low, high = (scale * np.array([own[key] for _, own in known]) for key in ("value", "low", "high"))
    digits = _RAW_DIGITS if raw else 3
    return {
        "name": name,
        "x": [at for at, _ in known],
        "y": _rounded(value, digits),
        "error_y": _bars(value, low, high, digits),
        "mode": "lines+markers",
        "text": [f"{shown(v)} ({shown(a)} to {shown(b)})" for v, a, b in zip(value, low, high, strict=True)],
        "hovertemplate": "%{x}: %{text}",
        **style,
    }


def lines(traces: Sequence[Json], x_axis: Json, y_title: str, height: int = 300) -> Json:
    layout = {"xaxis": x_axis, "yaxis": {"title": {"text": y_title}}, "height": height}
    return {"data": [trace for trace in traces if trace["x"]], "layout": layout}


def forest(differences: Sequence[tuple[str, Json]], x_title: str, *, raw: bool = False) -> Json:
    """A row for each difference, in points or with `raw` in reward. A significant one is filled."""
    scale, digits = (1, _RAW_DIGITS) if raw else (100, 3)
    traces = []
    for sign, name, colour in [
        (1, "Significant rise", COLOURS[0]),
        (-1, "Significant fall", COLOURS[1]),
        (0, "Not significant", GREY),
    ]:
        rows = {row: own for row, (_, own) in enumerate(differences) if direction(own) == sign}
        value, low, high = (
            scale * np.array([own[key] for own in rows.values()]) for key in ("difference", "low", "high")
        )
        texts = [_worded(difference, raw) for difference in rows.values()]
        traces.append(
            {
                "name": name,
                "x": _rounded(value, digits),
                "y": list(rows),
                "error_x": _bars(value, low, high, digits) | {"color": colour},
                "mode": "markers",
                "marker": {"color": colour, "size": 9, "symbol": "square" if sign else "square-open"},
                "text": texts,
                "hovertemplate": "%{text}<extra></extra>",
            }
        )
    labels = [label for label, _ in differences]
    zero = {"type": "line", "x0": 0, "x1": 0, "yref": "paper", "y0": 0, "y1": 1}
    layout = {
        "xaxis": {"title": {"text": x_title}, "autorangeoptions": {"include": [0] if raw else [-1, 1]}},
        "yaxis": _rows(labels),
        "shapes": [zero | {"line": {"color": GREY, "width": 1.5, "dash": "dot"}}],
        "showlegend": True,
        "height": 110 + 34 * len(labels),
    }
    return {"data": [trace for trace in traces if trace["x"]], "layout": layout}


def _worded(difference: Json, raw: bool) -> str:
    if not raw:
        return f"{points(difference['difference'])} ({points_range(difference)}, {p_values(difference)})"
    return f"{amount(difference['difference'])} ({amount_range(difference)}, {p_values(difference)})"


def problem_map(grid: Grid) -> Chart:
    # Changes are rounded, or those that are mere noise would decide the order.
    order = np.lexsort([np.nanmean(grid.rates, axis=1), np.trunc(grid.change / MOVE)])
    most = max(2, min(1000, _MAP_CELLS // len(grid.columns)))
    note = "A column for each problem, with losses on the left and gains on the right. Click one to read it."
    if len(order) > most:
        note += f" It shows {most:,} of the {len(order):,} problems, evenly spaced in that order."
        order = order[np.linspace(0, len(order) - 1, most).round().astype(int)]
    ids = [grid.problems[problem] for problem in order]
    trace = {
        "type": "heatmap",
        "z": [_rounded(row, 1) for row in 100 * grid.rates[order].T],
        "zmin": 0,
        "zmax": 100,
        "ygap": 2 if len(grid.columns) <= 20 else 0,
        "colorscale": [[0, "#f3e3cf"], [0.5, "#85a1bf"], [1, "#0b5ea8"]],
        "colorbar": {"thickness": 10, "ticksuffix": "%", "tickvals": [0, 50, 100], "outlinewidth": 0},
        "hovertemplate": "%{x}<br>%{z}% right<extra></extra>",
    }
    if grid.reward_range:
        trace |= {
            "z": [_rounded(row, _RAW_DIGITS) for row in grid.mean_rewards[order].T],
            "zmin": grid.reward_range[0],
            "zmax": grid.reward_range[1],
            "colorbar": {"thickness": 10, "outlinewidth": 0},
            "hovertemplate": "%{x}<br>Mean reward %{z:.3~g}<extra></extra>",
        }
    names = {"tickvals": list(range(len(ids))), "ticktext": [plain(name) for name in ids], "showgrid": False}
    layout = {
        "xaxis": names
        | {"title": {"text": "Problems"}, "showticklabels": False, "ticks": "", "showgrid": False},
        "yaxis": _rows([plain(name, 24) for name in grid.columns]) | {"showgrid": False},
        "height": min(600, 100 + 26 * len(grid.columns)),
    }
    links = {"benchmark": grid.benchmark, "run": grid.run, "problems": ids}
    shown = "Mean reward" if grid.reward_range else "Share of right samples"
    figure = {"data": [trace], "layout": layout, "links": links}
    return Chart(f"{shown}, by problem", note, figure, wide=True)


def _rows(labels: Sequence[str]) -> Json:
    return {"tickvals": list(range(len(labels))), "ticktext": labels, "range": [len(labels) - 0.5, -0.5]}


def _bars(value: np.ndarray, low: np.ndarray, high: np.ndarray, digits: int) -> Json:
    return {
        "array": _rounded(high - value, digits),
        "arrayminus": _rounded(value - low, digits),
        "thickness": 1.2,
        "width": 3,
    }


def _rounded(values: np.ndarray, digits: int = 3) -> list[float | None]:
    return [None if np.isnan(value) else value for value in values.round(digits).tolist()]
