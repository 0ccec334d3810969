from sampling.run.recovery import catch_up as catch_up  # noqa  # fmt: skip  # isort: skip  FORWARD
