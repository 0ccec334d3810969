"""report.html and compare.html: one file each, which needs no network."""

from benchmarks.report.page.evidence import Evidence
from benchmarks.report.page.rendering import render_page

__all__ = ["Evidence", "render_page"]
