"""A cluster's nodes, as placement sees them, and whether Ray can fit bundles of GPUs onto them."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Node:
    """`free` counts the GPUs that nobody holds. `memory` is in bytes."""

    gpus: int
    free: int
    cpus: int = 1
    memory: int = 0


def fits(bundles: Sequence[int], room: Sequence[int]) -> bool:
    """As Ray's PACK does it: the node with the most room takes what it can, the largest bundles first."""
    left = sorted(bundles, reverse=True)
    for gpus in sorted(room, reverse=True):
        waiting, left = left, []
        for bundle in waiting:
            if bundle <= gpus:
                gpus -= bundle
            else:
                left.append(bundle)
    return not left


def joined(sizes: Sequence[int], most: int) -> list[int]:
    """Neighbours added up, as far as that keeps them within `most`."""
    bundles: list[int] = []
    for size in sizes:
        if bundles and bundles[-1] + size <= most:
            bundles[-1] += size
        else:
            bundles.append(size)
    return bundles


def describe_gpus(room: Sequence[int]) -> str:
    """Such as `12 GPUs (by node: 8, 4)`."""
    having = sorted(filter(None, room), reverse=True)
    if len(having) < 2:
        return counted(sum(having), "GPU")
    alike = len(set(having)) == 1
    spread = f"{len(having)} nodes of {having[0]}" if alike else f"by node: {', '.join(map(str, having))}"
    return f"{sum(having)} GPUs ({spread})"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
