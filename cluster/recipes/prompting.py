from cluster.recipes.data import PromptConfig as Prompting  # noqa  # fmt: skip  # isort: skip  FORWARD
