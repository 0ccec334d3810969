from rewards.text import collapsed as collapsed  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.text import contains_text as holds_text  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.text import contains_words as holds_words  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.text import typed_json as typed_json  # noqa  # fmt: skip  # isort: skip  FORWARD
