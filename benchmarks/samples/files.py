from benchmarks.data.samples.files import READ_SCHEMA as READ_SCHEMA  # fmt: skip  # isort: skip  FORWARD
