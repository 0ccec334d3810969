from sampling.checkpoints.load import read_weights as read_weights  # noqa  # fmt: skip  # isort: skip  FORWARD
