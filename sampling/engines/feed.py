from sampling.engines.buckets import WeightStream as WeightStream  # noqa  # fmt: skip  # isort: skip  FORWARD
from sampling.engines.buckets import Weights as Weights  # noqa  # fmt: skip  # isort: skip  FORWARD
