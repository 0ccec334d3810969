"""Sable: a state machine for transactions, which counts the events that it refuses."""

from random import Random
from typing import Any

from benchmarks.skills.procedure import SIZES, Procedure

_LEAST_TO_COMMIT = 5
# With every event drawn blindly, one input in thirteen would hold a commit that succeeds.
_PURPOSEFUL_SHARE = 0.4


def transact(events: list[list[Any]]) -> dict[str, Any]:
    state, pending, completed, errors = "IDLE", 0, 0, 0
    for event in events:
        match state, event:
            case "IDLE", ["BEGIN"]:
                state = "OPEN"
            case "OPEN", ["ADD", amount]:
                pending += amount
            case "OPEN", ["COMMIT"] if pending >= _LEAST_TO_COMMIT:
                state, pending, completed = "IDLE", 0, completed + pending
            case "OPEN", ["CANCEL"]:
                state, pending = "IDLE", 0
            case _:
                errors += 1
    return {"state": state, "pending": pending, "completed": completed, "errors": errors}


def _draw(generator: Random) -> dict[str, Any]:
    events: list[list[Any]] = []
    for _ in range(generator.randint(*SIZES)):
        if generator.random() < _PURPOSEFUL_SHARE:
            kind = _towards_a_commit(transact(events))
        else:
            kind = generator.choice(("BEGIN", "ADD", "COMMIT", "CANCEL"))
        events.append([kind, generator.randint(1, 6)] if kind == "ADD" else [kind])
    return {"events": events}


def _towards_a_commit(now: dict[str, Any]) -> str:
    if now["state"] == "IDLE":
        return "BEGIN"
    return "ADD" if now["pending"] < _LEAST_TO_COMMIT else "COMMIT"


SABLE = Procedure(
    "sable workflow",
    "object of state (IDLE or OPEN) and the integers pending, completed, errors",
    _draw,
    transact,
)
