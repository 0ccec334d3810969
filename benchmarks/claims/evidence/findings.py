"""What computation can say about a statement and its edit."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    outcome: Literal["refuted", "holds", "unknown"]
    witness: str = ""


def examine(original: str, edited: str) -> Finding:
    return Finding("unknown")


def is_refuted(statement: str) -> bool:
    return False


def same_formula(a: str, b: str) -> bool:
    return a.split() == b.split()
