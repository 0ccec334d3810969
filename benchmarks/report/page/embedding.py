"""How data goes into the page, and how much of it may."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any

from markupsafe import Markup


def embed(data: Any) -> Markup:
    """Return data as JSON for a script element. It holds no "<", so nothing in it can end the element."""
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return Markup(text.replace("<", r"\u003c"))


def byte_size(text: str) -> int:
    """Return the number of bytes that a text takes up in the page."""
    return len(text.encode(errors="replace"))


class ByteBudget:
    """A number of bytes that the parts of a page compete for. Parts that do not fit are counted."""

    def __init__(self, free: int) -> None:
        self.free = free
        self.left_out: Counter[str] = Counter()

    def fit(self, noun: str, caller: Callable[[], str]) -> str:
        """Return the contents of a template's call block if they fit, or else count one `noun` left out.

        Once one has been left out, so are all later ones of that noun.
        """
        if not self.left_out[noun] and byte_size(text := caller()) <= self.free:
            self.free -= byte_size(text)
            return text
        self.left_out[noun] += 1
        return ""
