from sampling.checkpoints.find import open_sources as open_sources  # noqa  # fmt: skip  # isort: skip  FORWARD
