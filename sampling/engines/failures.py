from sampling.engines.errors import NoReply as NoReply  # noqa  # fmt: skip  # isort: skip  FORWARD
from sampling.engines.errors import Refused as Refused  # noqa  # fmt: skip  # isort: skip  FORWARD
from sampling.engines.errors import TooLong as TooLong  # noqa  # fmt: skip  # isort: skip  FORWARD
