from cluster.recipes.model_clients import ReviewerConfig as Reviewer  # noqa  # fmt: skip  # isort: skip  FORWARD
from cluster.recipes.model_clients import WriterConfig as Writer  # noqa  # fmt: skip  # isort: skip  FORWARD
