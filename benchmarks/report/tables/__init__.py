"""The tables of a report or a comparison, as text that the Markdown, the page and the summary all print."""

from benchmarks.report.tables.cells import Cell as Cell  # fmt: skip  # isort: skip  FORWARD
from benchmarks.report.tables.cells import Table as Table  # fmt: skip  # isort: skip  FORWARD
