from benchmarks.data.samples.sides import Seed as Seed  # fmt: skip  # isort: skip  FORWARD
from benchmarks.data.samples.sides import Side as Side  # fmt: skip  # isort: skip  FORWARD
from benchmarks.data.samples.sides import read_side as read_side  # fmt: skip  # isort: skip  FORWARD
