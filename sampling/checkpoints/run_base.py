from sampling.checkpoints.bases import changed_settings as changed_settings  # noqa  # fmt: skip  # isort: skip  FORWARD
from sampling.checkpoints.bases import describe_base as describe_base  # noqa  # fmt: skip  # isort: skip  FORWARD
