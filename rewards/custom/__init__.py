"""Users' reward functions: reading their code, running it in worker processes, and weighting the results."""

from rewards.custom.mix import RewardCase as Case  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.custom.mix import RewardSpec as Reward  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.custom.mix import RewardMix as RewardMix  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.custom.mix import RewardProcess as RewardProcess  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.custom.mix import RewardManager as Rewarder  # noqa  # fmt: skip  # isort: skip  FORWARD
