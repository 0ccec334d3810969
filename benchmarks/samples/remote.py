from benchmarks.data.samples.runs import local_copy as fetched  # noqa  # fmt: skip  # isort: skip  FORWARD
