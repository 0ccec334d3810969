from rewards.graders import not_maths_fault as not_maths_fault  # noqa  # fmt: skip  # isort: skip  FORWARD
