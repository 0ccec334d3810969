"""Puts the page together: one file that holds its own scripts, and that may load nothing else."""

import base64
import hashlib
import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from benchmarks.report.markdown import markdown_table
from benchmarks.report.page.charts import comparison_charts, overview_charts, report_charts
from benchmarks.report.page.embedding import Room, embed, size
from benchmarks.report.page.evidence import Evidence
from benchmarks.report.page.explorer import explorer_data
from benchmarks.report.page.exports import csv_table, latex_table
from benchmarks.report.page.grids import MOVE, Grid, split_grids
from benchmarks.report.page.plots import COLOURS, Chart, problem_map
from benchmarks.report.page.training import heldout_chart, training_charts
from benchmarks.report.tables import Section, Table, overview, sections, taught_runs
from benchmarks.report.teaching.figures import own_ends
from benchmarks.report.wording import Json, counted

# In bytes. A megabyte below 25 is for the page's frame, styles and own scripts.
LIMIT = 24_000_000
SENTENCES = 2_000_000
FIGURES = 8_000_000
_RANGE = re.compile(r"(\([-+−]?[\d.]+ to [-+−]?\d[^()]{0,60}\))")
_SCRIPTS = ("dom", "exports", "links", "keyboard", "fitting", "charts", "reader", "search", "explorer")


def render_page(document: Json, evidence: Evidence | None = None) -> str:
    """report.html or compare.html, from the contents of the JSON file of the same name."""
    shown_sections = sections(document)
    regressions = {(each.run, each.name): each.benchmark.get("regressions") for each in shown_sections}
    grids = [
        grid.with_suspects(regressions.get((grid.run, grid.benchmark)))
        for grid in (split_grids(evidence.samples, _own_ends(document)) if evidence else ())
    ]
    maps = {(grid.run, grid.benchmark): grid for grid in grids if len(grid.columns) > 1}

    def charts(section: Section) -> Iterator[Chart]:
        if section.kind == "teaching":
            yield from heldout_chart(section.benchmark)
            return
        yield from (comparison_charts if document["kind"] == "compare" else report_charts)(section.benchmark)
        if grid := maps.get((section.run, section.name)):
            yield problem_map(grid)

    sentences, figures = Room(SENTENCES), Room(FIGURES)
    context = {
        "document": document,
        "sections": shown_sections,
        "grids": maps,
        "overview": {"charts": list(overview_charts(document)), "tables": overview(document)},
        "training": list(training_charts(document["training"])),
        "charts": charts,
        "models": dict.fromkeys(_models(document)),
        "sentences": sentences,
        "figures": figures,
    }
    templates = _templates()
    parts = templates.get_template("parts.html.jinja").make_module(context)
    left_out = [counted(n, noun) for noun, n in (sentences.left_out + figures.left_out).items()]

    scripts = _scripts()
    room = LIMIT - sum(map(size, scripts)) - (SENTENCES - sentences.free) - (FIGURES - figures.free)
    explorer, unshown = explorer_data(grids, evidence, room) if evidence and grids else ([], [])
    return templates.get_template("page.html.jinja").render(
        context,
        parts=parts,
        left_out=left_out,
        explorer=explorer,
        unshown=unshown,
        settings={"colours": COLOURS, "move": round(100 * MOVE), "kind": document["kind"]},
        style=Markup("".join(_static(f"{name}.css") for name in ("page", "explorer", "print"))),
        scripts=scripts,
        hashes=[base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts],
    )


def _own_ends(document: Json) -> dict[tuple[str, str], int]:
    """The step at which each panel of a taught run had its first lesson."""
    return {
        (run, name): end
        for run, own in taught_runs(document).items()
        for name, end in own_ends(own["teaching"]).items()
    }


def _models(document: Json) -> Iterator[tuple[str, str | None]]:
    """Each checkpoint's name and digest."""
    if document["kind"] == "compare":
        for side in "ab":
            for own in document[side]["checkpoints"]:
                yield f"{side.upper()}: {own['run']}, {own['name']}", own["digest"]
        return
    for run, report in (document.get("runs") or {document["run"]: document}).items():
        for benchmark in report["benchmarks"].values():
            yield from ((f"{run}, {own['name']}", own["digest"]) for own in benchmark["checkpoints"])


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "embed": embed,
        "exports": _exports,
        "counted": counted,
        "suspects_link": _suspects_link,
        "split_ranges": _RANGE.split,
    }
    return environment


def _suspects_link(grid: Grid) -> str:
    """Return the link to the worst suspect, as `linkTo` in links.js would make it."""
    names = {"run": grid.run, "benchmark": grid.benchmark, "problem": grid.problems[grid.suspects[0]]}
    return "#" + urlencode({key: name for key, name in names.items() if name is not None}, errors="replace")


def _exports(table: Table) -> dict[str, str]:
    return {"Markdown": markdown_table(table), "LaTeX": latex_table(table), "CSV": csv_table(table)}


def _scripts() -> list[Markup]:
    plotly = files("plotly").joinpath("package_data", "plotly.min.js").read_text(encoding="utf-8")
    return [Markup(plotly), *(Markup(_static(f"{name}.js")) for name in _SCRIPTS)]


def _static(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text(encoding="utf-8")
