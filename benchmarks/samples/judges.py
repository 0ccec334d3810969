from benchmarks.data.samples.grades import JudgeLabel as JudgeLabel  # fmt: skip  # isort: skip  FORWARD
