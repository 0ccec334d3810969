"""Telling that memory ran out."""

import re

# torch, CUDA and vLLM raise several types for it, and only the text survives vLLM's worker processes.
_WORDS = re.compile(
    r"out of memory|can(not|'t) allocate memory|(free|available) memory (on|for)|available KV cache", re.I
)


def is_out_of_memory(error: BaseException) -> bool:
    named = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return named or bool(_WORDS.search(str(error)))
