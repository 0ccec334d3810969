from sampling.run.caches import Row as Row  # noqa  # fmt: skip  # isort: skip  FORWARD
from sampling.run.caches import SampleCache as SampleCache  # noqa  # fmt: skip  # isort: skip  FORWARD
from sampling.run.caches import sample_key as draw_key  # noqa  # fmt: skip  # isort: skip  FORWARD
