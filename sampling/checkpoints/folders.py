from sampling.checkpoints.files import has_weights as has_weights  # noqa  # fmt: skip  # isort: skip  FORWARD
from sampling.checkpoints.files import weight_files as weight_files  # noqa  # fmt: skip  # isort: skip  FORWARD
