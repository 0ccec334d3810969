from benchmarks.data.samples.run_records import LessonRecord as Lesson  # noqa  # fmt: skip  # isort: skip  FORWARD
from benchmarks.data.samples.run_records import LogLine as Line  # noqa  # fmt: skip  # isort: skip  FORWARD
from benchmarks.data.samples.run_records import TaughtRun as Taught  # noqa  # fmt: skip  # isort: skip  FORWARD
