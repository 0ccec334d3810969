from sampling.records.cases import reward_case as reward_case  # noqa  # fmt: skip  # isort: skip  FORWARD
