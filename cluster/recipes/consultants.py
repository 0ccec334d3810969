from cluster.recipes.model_clients import JudgeConfig as Judge  # noqa  # fmt: skip  # isort: skip  FORWARD
from cluster.recipes.model_clients import ModelClientConfig as ModelClient  # noqa  # fmt: skip  # isort: skip  FORWARD
