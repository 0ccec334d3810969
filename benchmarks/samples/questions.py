from benchmarks.data.samples.questions import QuestionTexts as Questions  # noqa  # fmt: skip  # isort: skip  FORWARD
from benchmarks.data.samples.questions import different_questions as different_questions  # fmt: skip  # isort: skip  FORWARD
