from benchmarks.data.split import write_split as write_split  # fmt: skip  # isort: skip  FORWARD
