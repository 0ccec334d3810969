from rewards.text import plain_text as plain_text  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.text import read_verdict as read_verdict  # noqa  # fmt: skip  # isort: skip  FORWARD
from rewards.text import unstyled as unstyled  # noqa  # fmt: skip  # isort: skip  FORWARD
