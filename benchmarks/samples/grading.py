from benchmarks.data.samples.grades import GradingOptions as Grading  # noqa  # fmt: skip  # isort: skip  FORWARD
from benchmarks.data.samples.grades import NO_VALUE as NO_VALUE  # fmt: skip  # isort: skip  FORWARD
