from benchmarks.data.checks.findings import questions_as_claims as questions_as_claims  # fmt: skip  # isort: skip  FORWARD
from benchmarks.data.checks.findings import duplicate_prompts as repeats  # noqa  # fmt: skip  # isort: skip  FORWARD
