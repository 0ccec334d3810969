from sampling.records.teaching import Heading as Heading  # noqa  # fmt: skip  # isort: skip  FORWARD
from sampling.records.teaching import Topic as Topic  # noqa  # fmt: skip  # isort: skip  FORWARD
