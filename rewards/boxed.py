from rewards.extraction import extract_all_answers as extract_all_answers  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.extraction import extract_answer as extract_answer  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.extraction import extract_reply as extract_reply  # noqa  # fmt: skip  # isort: skip  FORWARD
