from rewards.math.grader import is_placeholder as is_placeholder  # noqa  # fmt: skip  # isort: skip  FORWARD
