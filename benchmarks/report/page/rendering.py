"""report.html: one file, which needs no network and runs no script."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from benchmarks.report.figures import Json
from benchmarks.report.findings import size
from benchmarks.report.page.evidence import Evidence
from benchmarks.report.tables import METHOD, tables


def render_page(report: Json, evidence: Evidence | None = None) -> str:
    environment = Environment(
        loader=PackageLoader("benchmarks.report.page", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html.jinja").render(report, tables=tables, size=size, method=METHOD)
