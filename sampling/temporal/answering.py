from sampling.temporal.inference import Answer as Answer  # fmt: skip  # isort: skip  FORWARD
from sampling.temporal.inference import Drawn as Drawn  # fmt: skip  # isort: skip  FORWARD
from sampling.temporal.inference import Scoring as Scoring  # fmt: skip  # isort: skip  FORWARD
from sampling.temporal.inference import Strategy as Strategy  # fmt: skip  # isort: skip  FORWARD
from sampling.temporal.inference import answer as answer  # fmt: skip  # isort: skip  FORWARD
from sampling.temporal.inference import mean_logprobs as mean_logprobs  # fmt: skip  # isort: skip  FORWARD
