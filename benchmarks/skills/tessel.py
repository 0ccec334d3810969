"""Tessel: filling an order from the lots that expire first, wholly or not at all."""

from random import Random
from typing import Any

from benchmarks.skills.procedure import SIZES, Procedure

_DAYS_TO_SPARE, _PER_LOT, _PER_UNIT = 3, 4, 2


def allocate(delivery_day: int, demand: int, lots: list[dict[str, Any]]) -> dict[str, Any]:
    allocations, wanted = [], demand
    for lot in sorted(lots, key=lambda lot: (lot["expiry"], lot["id"])):
        if wanted and lot["cold"] and lot["expiry"] >= delivery_day + _DAYS_TO_SPARE:
            taken = min(wanted, lot["units"])
            allocations.append([lot["id"], taken])
            wanted -= taken
    if wanted:
        return {"allocations": [], "charge": 0, "unfilled": demand}
    charge = _PER_LOT * len(allocations) + _PER_UNIT * demand
    return {"allocations": allocations, "charge": charge, "unfilled": 0}


def _draw(generator: Random) -> dict[str, Any]:
    lots = [
        {
            "id": f"L{number}",
            "cold": generator.random() < 0.8,
            "expiry": generator.randint(1, 25),
            "units": generator.randint(1, 12),
        }
        for number in range(generator.randint(*SIZES))
    ]
    return {"delivery_day": generator.randint(1, 10), "demand": generator.randint(5, 35), "lots": lots}


TESSEL = Procedure(
    "tessel lot allocation",
    "object of allocations ([lot_id,units] pairs, in order) and the integers charge, unfilled",
    _draw,
    allocate,
)
