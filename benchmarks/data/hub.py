from benchmarks.data.sources import HUB_SHORT_NAMES as NAMED  # noqa  # fmt: skip  # isort: skip  FORWARD
