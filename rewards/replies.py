"""The graders that read a whole reply: `exact`, `json`, `word` and `contains`."""

import json
import re
import unicodedata
from collections.abc import Hashable
from decimal import Decimal
from typing import Any

MAX_JSON_DEPTH = 100

# A sign, a decimal point or a thousands separator makes a number another number.
_WORD_START = r"(?<!\w)(?!(?<=[0-9][.,])[0-9])(?!(?<=[-−.])(?<!\w[-−.])[0-9])"
_WORD_END = r"(?!\w)(?!(?<=[0-9])[.,][0-9])(?![\u0300-\u036f]|['’]t\b)"


def collapsed(text: str) -> str:
    """The text with each run of whitespace as one space, and none at the ends."""
    return " ".join(text.split())


def folded(text: str) -> str:
    """The text collapsed and casefolded, with accents and apostrophes written one way."""
    return unicodedata.normalize("NFC", collapsed(text).casefold()).replace("’", "'")


def same_text(reply: str, gold: str) -> bool:
    return collapsed(reply) == collapsed(gold)


def holds_text(reply: str, gold: str) -> bool:
    return bool(gold) and folded(gold) in folded(reply)


def holds_words(reply: str, gold: str) -> bool:
    return bool(gold and re.search(_WORD_START + re.escape(folded(gold)) + _WORD_END, folded(reply)))


def same_json(reply: str, gold: str) -> bool:
    value = typed_json(reply)
    return value is not None and value == typed_json(gold)


def typed_json(text: str) -> Hashable | None:
    """A value that is equal for equal JSON, or None where the text is not strictly JSON."""
    try:
        value = json.loads(
            text, parse_int=Decimal, parse_float=Decimal, parse_constant=_refuse, object_pairs_hook=_object
        )
        return _typed(value, MAX_JSON_DEPTH)
    except (ValueError, ArithmeticError, RecursionError):
        return None


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("a repeated key gives two answers")
    return members


def _typed(value: Any, depth: int) -> Hashable:
    if depth < 0:
        raise ValueError("nested too deeply")
    if isinstance(value, dict):
        return "object", frozenset((key, _typed(member, depth - 1)) for key, member in value.items())
    if isinstance(value, list):
        return "array", tuple(_typed(item, depth - 1) for item in value)
    return type(value).__name__, value  # in Python, True == 1
