from benchmarks import packaged_yaml as packaged  # noqa  # fmt: skip  # isort: skip  FORWARD
