"""The failures of engines and endpoints that callers tell apart. No model library is imported."""

import re

# torch, CUDA and vLLM raise several types for it, and only the text survives vLLM's worker processes.
_OUT_OF_MEMORY = re.compile(
    r"out of memory|can(not|'t) allocate memory|(free|available) memory (on|for)|available KV cache", re.I
)


class NoReply(Exception):
    """One request to a model got nothing usable, though other requests may well succeed.

    The message is a short reason, and holds no API key.
    """


class Refused(NoReply):
    """The model, or its provider's content filter, declined to answer."""


class TooLong(NoReply):
    """The request does not fit in the model's context."""


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether the error's type or text says that main memory or a GPU's memory ran out."""
    has_the_type = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return has_the_type or bool(_OUT_OF_MEMORY.search(str(error)))
