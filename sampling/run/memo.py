from sampling.run.caches import ResponseCache as ResponseCache  # noqa  # fmt: skip  # isort: skip  FORWARD
