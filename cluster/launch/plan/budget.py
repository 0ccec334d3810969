"""An amount of memory or disk, and what it is for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

GIB = 1 << 30


@dataclass(frozen=True)
class Item:
    """`size` is in bytes. It is `estimated` unless it follows from the number of parameters."""

    name: str
    size: float
    estimated: bool = False


@dataclass(frozen=True)
class Budget:
    """Items that are held at the same time. `room` is what there is for them, where that is known."""

    key: str
    title: str
    items: Sequence[Item]
    room: float | None = None
    note: str = ""

    @property
    def total(self) -> Item:
        return Item(self.title, sum(own.size for own in self.items), any(own.estimated for own in self.items))

    @property
    def exact_size(self) -> float:
        """The part of the total that is not an estimate."""
        return sum(item.size for item in self.items if not item.estimated)

    @property
    def fits(self) -> bool:
        return self.room is None or self.total.size <= self.room

    def as_json(self) -> dict[str, Any]:
        return {
            "bytes": round(self.total.size),
            "room": None if self.room is None else round(self.room),
            "fits": self.fits,
            "items": {item.name: round(item.size) for item in self.items if item.size},
        }


def readable(size: float) -> str:
    unit, scale = next(own for own in _UNITS if size >= own[1] or own == _UNITS[-1])
    return f"{size / scale:.1f} {unit}"


_UNITS = (("TiB", 1 << 40), ("GiB", GIB), ("MiB", 1 << 20), ("KiB", 1 << 10))
