from rewards.custom.user_code import RewardError as RewardError  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.custom.user_code import UserFunction as UserFunction  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.custom.user_code import split_reference as split_reference  # noqa  # fmt: skip  # isort: skip  FORWARD
