"""The few lines that the terminal shows."""

from collections.abc import Iterator

from benchmarks.report.recipes import recipe_table
from benchmarks.report.tables import Table, sections, taught_runs
from benchmarks.report.teaching.tables import retention_table, side_by_side
from benchmarks.report.wording import Json, one_line, size

_RECIPE_KEYS = 10


def render_summary(document: Json) -> str:
    lines = [f"{side.upper()}: {document[side]['label']}" for side in "ab" if side in document]
    lines.append(document["headline"])
    for table in recipe_table(document):
        lines += ["", table.title]
        lines += [f"  {key.text}: {a.text} in A, {b.text} in B" for key, a, b in table.rows[:_RECIPE_KEYS]]
        if len(table.rows) > _RECIPE_KEYS:
            lines.append(f"  The files list {len(table.rows) - _RECIPE_KEYS:,} more.")
    if taught := taught_runs(document):
        for table in side_by_side(taught) if len(taught) > 1 else retention_table(*taught.values()):
            lines += ["", *_aligned(table)]
    for section in sections(document):
        if section.kind == "benchmark":
            lines += ["", f"{section.title} ({size(section.benchmark)}; ranges are 95% intervals)"]
        elif section.kind == "teaching":
            lines += ["", section.title]
        lines += [f"  {sentence}" for sentence in section.findings]
    if document["warnings"]:
        lines += ["", "Warnings", *(f"  - {sentence}" for sentence in document["warnings"])]
    return "\n".join(map(one_line, lines))


def _aligned(table: Table) -> Iterator[str]:
    texts = [[cell.text + f" ({cell.detail})" * bool(cell.detail) for cell in row] for row in table.rows]
    rows = [table.header, *texts]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        yield "  ".join([name.ljust(first), *map(str.rjust, cells, widths)])
