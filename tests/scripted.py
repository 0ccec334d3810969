"""A model whose replies a test gives."""

import numpy as np

from benchmarks.chat_model import ChatModel
from sampling.engines.errors import NoReply
from sampling.types import Completion, SamplingParams


def scripted(answer):
    """`answer` is a list of replies, or a function of the last message. A reply of None is a failure."""
    asked = []

    async def ask(messages, sampling, seed):
        asked.append((messages[-1].content, sampling.pattern, seed))
        text = answer(messages[-1].content) if callable(answer) else answer[len(asked) - 1]
        if text is None:
            raise NoReply("refused")
        return Completion(np.zeros(1, np.int32), np.zeros(1, np.float32), text, text.endswith("…"))

    return ChatModel(ask, SamplingParams(1, 64), 0), asked
