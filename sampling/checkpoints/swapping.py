from sampling.checkpoints.compatibility import engine_key as engine_key  # noqa  # fmt: skip  # isort: skip  FORWARD
