"""Six made-up procedures that no model can know beforehand, each with a solver and a generator of inputs.

A prompt names the procedure and the form of its answer, and never gives its rules, so the rules can only be
learned from examples.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from random import Random
from typing import Any

_SIZES = (5, 9)  # the fewest and the most events, values, lots or jobs in an input


@dataclass(frozen=True)
class Procedure:
    """One procedure. `draw` makes a random input, and `solve` takes its fields as keywords."""

    title: str
    answer_form: str
    draw: Callable[[Random], dict[str, Any]]
    solve: Callable[..., Any]

    def prompt(self, text: str) -> str:
        """Return the prompt for one input, which is given as JSON text."""
        return (
            f"Run the {self.title} procedure on this input. Reply with just a JSON {self.answer_form}, "
            f"and no commentary.\nInput: {text}\nAnswer:"
        )

    def cases(self, seed: int) -> Iterator[tuple[str, str]]:
        """Yield (input, gold) pairs as JSON text, without end, and with no input twice."""
        generator, seen = Random(seed), set()
        while True:
            fields = self.draw(generator)
            if (text := compact_json(fields)) not in seen:
                seen.add(text)
                yield text, compact_json(self.solve(**fields))


def compact_json(value: Any) -> str:
    """Return the value as JSON with sorted keys and no spaces."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


_PURCHASE_FEE, _REFUND_FEE, _PENALTY = 3, 1, 2


def settle(events: list[list[Any]]) -> dict[str, int]:
    """Meridian: keep an account through deposits, purchases and refunds.

    The reserve is a debt: a rejected purchase adds to it, and a deposit pays it first.
    """
    balance = reserve = accepted = rejected = 0
    for kind, amount in events:
        if kind == "deposit":
            repaid = min(amount, reserve)
            reserve -= repaid
            balance += amount - repaid
        elif kind == "refund":
            balance += max(amount - _REFUND_FEE, 0)
        elif balance >= amount + _PURCHASE_FEE:
            balance -= amount + _PURCHASE_FEE
            accepted += 1
        else:
            reserve += _PENALTY
            rejected += 1
    return {"balance": balance, "reserve": reserve, "accepted": accepted, "rejected": rejected}


def _draw_meridian(generator: Random) -> dict[str, Any]:
    kinds = generator.choices(("deposit", "purchase", "refund"), k=generator.randint(*_SIZES))
    return {"events": [[kind, generator.randint(1, 40)] for kind in kinds]}


MERIDIAN = Procedure(
    "meridian settlement",
    "object of the integers balance, reserve, accepted, rejected",
    _draw_meridian,
    settle,
)


START, ESCAPE = 11, 15
ESCAPED = {nibble: nibble ^ 6 for nibble in (START, ESCAPE)}  # what follows ESCAPE in the nibble's place


def encode(payload: list[int]) -> list[int]:
    """Oriel: encode values as a packet of nibbles, with a header, a checksum and escapes."""
    body = [nibble for value in payload for nibble in ((value + 5) % 16, (3 * value + 1) % 16)]
    checksum = sum(place * value for place, value in enumerate(payload, start=1)) % 16
    packet = []
    for nibble in (START, len(payload), *body, checksum):
        packet += [ESCAPE, ESCAPED[nibble]] if nibble in ESCAPED else [nibble]
    return packet


def _draw_oriel(generator: Random) -> dict[str, Any]:
    return {"payload": generator.choices(range(16), k=generator.randint(*_SIZES))}


ORIEL = Procedure("oriel packet codec", "list of integers", _draw_oriel, encode)


_MIN_TO_COMMIT = 5
# With every event drawn blindly, one input in thirteen would hold a commit that succeeds.
_PURPOSEFUL_SHARE = 0.4


def transact(events: list[list[Any]]) -> dict[str, Any]:
    """Sable: run events through a state machine for transactions, and count those that it refuses."""
    state, pending, completed, errors = "IDLE", 0, 0, 0
    for event in events:
        match state, event:
            case "IDLE", ["BEGIN"]:
                state = "OPEN"
            case "OPEN", ["ADD", amount]:
                pending += amount
            case "OPEN", ["COMMIT"] if pending >= _MIN_TO_COMMIT:
                state, pending, completed = "IDLE", 0, completed + pending
            case "OPEN", ["CANCEL"]:
                state, pending = "IDLE", 0
            case _:
                errors += 1
    return {"state": state, "pending": pending, "completed": completed, "errors": errors}


def _draw_sable(generator: Random) -> dict[str, Any]:
    events: list[list[Any]] = []
    for _ in range(generator.randint(*_SIZES)):
        if generator.random() < _PURPOSEFUL_SHARE:
            kind = _towards_a_commit(transact(events))
        else:
            kind = generator.choice(("BEGIN", "ADD", "COMMIT", "CANCEL"))
        events.append([kind, generator.randint(1, 6)] if kind == "ADD" else [kind])
    return {"events": events}


def _towards_a_commit(machine: dict[str, Any]) -> str:
    """Return the event that brings the state machine nearer to a commit that succeeds."""
    if machine["state"] == "IDLE":
        return "BEGIN"
    return "ADD" if machine["pending"] < _MIN_TO_COMMIT else "COMMIT"


SABLE = Procedure(
    "sable workflow",
    "object of state (IDLE or OPEN) and the integers pending, completed, errors",
    _draw_sable,
    transact,
)


_DAYS_TO_SPARE, _PER_LOT, _PER_UNIT = 3, 4, 2


def allocate(delivery_day: int, demand: int, lots: list[dict[str, Any]]) -> dict[str, Any]:
    """Tessel: fill an order from the cold lots that expire first, wholly or not at all."""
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


def _draw_tessel(generator: Random) -> dict[str, Any]:
    lots = [
        {
            "id": f"L{number}",
            "cold": generator.random() < 0.8,
            "expiry": generator.randint(1, 25),
            "units": generator.randint(1, 12),
        }
        for number in range(generator.randint(*_SIZES))
    ]
    return {"delivery_day": generator.randint(1, 10), "demand": generator.randint(5, 35), "lots": lots}


TESSEL = Procedure(
    "tessel lot allocation",
    "object of allocations ([lot_id,units] pairs, in order) and the integers charge, unfilled",
    _draw_tessel,
    allocate,
)


_COOLDOWN = 2


def dispatch(jobs: list[dict[str, Any]]) -> list[list[Any]]:
    """Juniper: run jobs one at a time by priority, with a rest after each."""
    waiting = sorted(jobs, key=lambda job: (-job["priority"], job["duration"], job["id"]))
    schedule, clock = [], 0
    while waiting:
        clock = max(clock, min(job["release"] for job in waiting))
        job = next(job for job in waiting if job["release"] <= clock)
        waiting.remove(job)
        schedule.append([job["id"], clock, clock + job["duration"]])
        clock += job["duration"] + _COOLDOWN
    return schedule


def _draw_juniper(generator: Random) -> dict[str, Any]:
    jobs = [
        {
            "id": f"J{number}",
            "release": generator.randint(0, 15),
            "duration": generator.randint(1, 7),
            "priority": generator.randint(1, 4),
        }
        for number in range(generator.randint(*_SIZES))
    ]
    return {"jobs": jobs}


JUNIPER = Procedure(
    "juniper dispatch", "list of [job_id,start,end] triples in running order", _draw_juniper, dispatch
)


def subtract(open: list[list[int]], closed: list[list[int]]) -> list[list[int]]:
    """Bracken: return the hours that are open and not closed. An interval holds its start, not its end."""
    remaining: list[list[int]] = []
    for start, end in pairwise(sorted({edge for interval in (*open, *closed) for edge in interval})):
        if _covers(open, start) and not _covers(closed, start):
            if remaining and remaining[-1][1] == start:
                remaining[-1][1] = end
            else:
                remaining.append([start, end])
    return remaining


def _covers(intervals: list[list[int]], point: int) -> bool:
    return any(start <= point < end for start, end in intervals)


def _draw_bracken(generator: Random) -> dict[str, Any]:
    def intervals() -> list[list[int]]:
        starts = generator.choices(range(-10, 41), k=generator.randint(2, 5))
        return [[start, start + generator.randint(1, 10)] for start in starts]

    return {"open": intervals(), "closed": intervals()}


BRACKEN = Procedure("bracken intervals", "list of [start,end] integer pairs", _draw_bracken, subtract)
