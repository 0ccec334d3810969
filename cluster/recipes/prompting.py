from cluster.recipes.data import PromptConfig as Prompting  # noqa  # fmt: skip  # isort: skip  FORWARD
from cluster.recipes.data import PromptConfigV1 as PromptingVersion1  # noqa  # fmt: skip  # isort: skip  FORWARD
