from benchmarks.facts.cross_panel import CrossQuestion as CrossQuestion  # noqa  # fmt: skip  # isort: skip  FORWARD
from benchmarks.facts.cross_panel import read_cross_panel as read_cross_panel  # noqa  # fmt: skip  # isort: skip  FORWARD
