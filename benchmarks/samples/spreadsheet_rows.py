from benchmarks.data.samples.spreadsheet_rows import classify_rows as with_kinds  # noqa  # fmt: skip  # isort: skip  FORWARD
