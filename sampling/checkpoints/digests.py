from sampling.checkpoints.files import tensors_digest as digest_of  # noqa  # fmt: skip  # isort: skip  FORWARD
from sampling.checkpoints.files import file_digest as file_digest  # noqa  # fmt: skip  # isort: skip  FORWARD
