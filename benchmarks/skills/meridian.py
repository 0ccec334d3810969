"""Meridian: keeping an account through deposits, purchases and refunds."""

from random import Random
from typing import Any

from benchmarks.skills.procedure import SIZES, Procedure

_PURCHASE_FEE, _REFUND_FEE, _PENALTY = 3, 1, 2


def settle(events: list[list[Any]]) -> dict[str, int]:
    """The reserve is a debt: a rejected purchase adds to it, and a deposit pays it first."""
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


def _draw(generator: Random) -> dict[str, Any]:
    kinds = generator.choices(("deposit", "purchase", "refund"), k=generator.randint(*SIZES))
    return {"events": [[kind, generator.randint(1, 40)] for kind in kinds]}


MERIDIAN = Procedure(
    "meridian settlement", "object of the integers balance, reserve, accepted, rejected", _draw, settle
)
