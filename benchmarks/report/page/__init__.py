"""report.html and compare.html: one file each, which needs no network."""

from benchmarks.report.page.assembly import render_page
from benchmarks.report.page.evidence import Evidence

__all__ = ["Evidence", "render_page"]
