from benchmarks.data.columns import snake_case as column_name  # noqa  # fmt: skip  # isort: skip  FORWARD
