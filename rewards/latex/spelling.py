from rewards.math.tokens import SYMBOLS as SYMBOLS  # noqa  # fmt: skip  # isort: skip  FORWARD
