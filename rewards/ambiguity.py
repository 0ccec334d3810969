from rewards.math.answers import describe_ambiguity as chosen_reading  # noqa  # fmt: skip  # isort: skip  FORWARD
