from sampling.tree_attention import dictionary_order as dictionary_order  # noqa  # fmt: skip  # isort: skip  FORWARD
from sampling.tree_attention import prefix_tree as prefix_tree  # noqa  # fmt: skip  # isort: skip  FORWARD
