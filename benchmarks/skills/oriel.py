"""Oriel: a packet of nibbles, with a header, a checksum and escapes."""

from random import Random
from typing import Any

from benchmarks.skills.procedure import SIZES, Procedure

START, ESCAPE = 11, 15
ESCAPED = {nibble: nibble ^ 6 for nibble in (START, ESCAPE)}  # what follows ESCAPE in the nibble's place


def encode(payload: list[int]) -> list[int]:
    body = [nibble for value in payload for nibble in ((value + 5) % 16, (3 * value + 1) % 16)]
    checksum = sum(place * value for place, value in enumerate(payload, start=1)) % 16
    packet = []
    for nibble in (START, len(payload), *body, checksum):
        packet += [ESCAPE, ESCAPED[nibble]] if nibble in ESCAPED else [nibble]
    return packet


def _draw(generator: Random) -> dict[str, Any]:
    return {"payload": generator.choices(range(16), k=generator.randint(*SIZES))}


ORIEL = Procedure("oriel packet codec", "list of integers", _draw, encode)
