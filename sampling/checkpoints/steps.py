from sampling.checkpoints.formats import model_in as saved_in  # noqa  # fmt: skip  # isort: skip  FORWARD
