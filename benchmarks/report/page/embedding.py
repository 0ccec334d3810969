"""How data goes into the page, and how much of it may."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any

from markupsafe import Markup


def embed(data: Any) -> Markup:
    """JSON for a script element. It holds no "<", so nothing in it can end the element."""
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return Markup(text.replace("<", r"\u003c"))


def size(text: str) -> int:
    return len(text.encode(errors="replace"))


class Room:
    """A number of bytes that the parts of a page compete for. Parts that do not fit are counted."""

    def __init__(self, free: int) -> None:
        self.free = free
        self.left_out: Counter[str] = Counter()

    def fit(self, noun: str, caller: Callable[[], str]) -> str:
        """For a template's call block: its contents, until one of that name does not fit."""
        if not self.left_out[noun] and size(text := caller()) <= self.free:
            self.free -= size(text)
            return text
        self.left_out[noun] += 1
        return ""
