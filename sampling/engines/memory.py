from sampling.engines.choice import CPU_CACHE_BYTES as CPU_CACHE_BYTES  # noqa  # fmt: skip  # isort: skip  FORWARD
from sampling.engines.errors import is_out_of_memory as is_out_of_memory  # noqa  # fmt: skip  # isort: skip  FORWARD
