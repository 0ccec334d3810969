from benchmarks.report.text import markdown_table as markdown_table  # fmt: skip  # isort: skip  FORWARD
