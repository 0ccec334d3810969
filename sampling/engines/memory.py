"""An engine's memory, for those who cannot wait to import vLLM."""

import re

# The KV cache of vLLM on a CPU.
CPU_CACHE_BYTES = 2 << 30

# torch, CUDA and vLLM raise several types for it, and only the text survives vLLM's worker processes.
_WORDS = re.compile(
    r"out of memory|can(not|'t) allocate memory|(free|available) memory (on|for)|available KV cache", re.I
)


def is_out_of_memory(error: BaseException) -> bool:
    named = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return named or bool(_WORDS.search(str(error)))
