from sampling.records.teaching import TeachingExample as Example  # noqa  # fmt: skip  # isort: skip  FORWARD
from sampling.records.teaching import Expert as Expert  # noqa  # fmt: skip  # isort: skip  FORWARD
from sampling.records.teaching import TeachMetrics as Learned  # noqa  # fmt: skip  # isort: skip  FORWARD
