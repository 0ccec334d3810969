"""Itemised amounts of memory or disk, and whether they fit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

GIB = 1 << 30


@dataclass(frozen=True)
class BudgetItem:
    """One use of memory or disk, such as the weights."""

    name: str
    size: float  # in bytes
    estimated: bool = False  # False if the size follows exactly from the number of parameters


@dataclass(frozen=True)
class Budget:
    """Items that are held in one place at the same time, such as on a learner's GPU while it trains."""

    key: str  # its name in `plan --json`
    title: str
    items: Sequence[BudgetItem]
    room: float | None = None  # the bytes available, where that is known
    note: str = ""

    @property
    def total(self) -> BudgetItem:
        """The sum of the items, which is an estimate if any of them is."""
        return BudgetItem(self.title, total_size(self.items), any(item.estimated for item in self.items))

    @property
    def exact_size(self) -> float:
        """The bytes of the total that are not an estimate."""
        return total_size(item for item in self.items if not item.estimated)

    @property
    def fits(self) -> bool:
        """Whether the total is within the room. It counts as fitting if the room is unknown."""
        return self.room is None or self.total.size <= self.room

    @property
    def excess(self) -> float:
        """The bytes by which the total exceeds the room, or 0 if it fits."""
        return 0 if self.fits else self.total.size - (self.room or 0)

    def as_json(self) -> dict[str, Any]:
        """Return the budget as `plan --json` shows it, in whole bytes and without empty items."""
        return {
            "bytes": round(self.total.size),
            "room": None if self.room is None else round(self.room),
            "fits": self.fits,
            "items": {item.name: round(item.size) for item in self.items if item.size},
        }


def total_size(items: Iterable[BudgetItem]) -> float:
    """Return the bytes of all the items together."""
    return sum(item.size for item in items)


def format_bytes(size: float) -> str:
    """Write a number of bytes in the largest binary unit that it fills, as in `15.3 GiB`."""
    for unit, scale in (("TiB", 1 << 40), ("GiB", GIB), ("MiB", 1 << 20)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size / 1024:.1f} KiB"
