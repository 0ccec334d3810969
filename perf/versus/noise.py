"""A reward that varies within a rollout whatever the model writes, so that no side can skip any work."""

import zlib


def noise(completions: list[str], **_: object) -> list[float]:
    return [zlib.crc32(completion.encode()) / 2**32 for completion in completions]
