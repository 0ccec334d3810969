"""Seeds for every random choice of a run, derived so that no random state has to be saved."""

import hashlib
import json


def derive_seed(*parts: int | str) -> int:
    """Return a 62-bit seed that depends on every part.

    The parts are hashed, not added: the vLLM engine seeds a prompt's samples with `seed + index`, so
    neighbouring seeds would share samples.
    """
    digest = hashlib.sha256(json.dumps(parts).encode()).digest()
    return int.from_bytes(digest[:8]) >> 2
