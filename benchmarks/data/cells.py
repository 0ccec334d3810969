"""Turning one row's values into a prompt, a gold and labels, without changing what they mean."""

import ast
import json
import math
import re
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

from rewards.extraction import extract_answer
from rewards.graders import GRADERS, choose_grader, gold_fault
from rewards.text import read_verdict, typed_json
from sampling.records.problem import Message

# LaTeX commands whose first letter JSON took for an escape. Such characters also occur honestly.
_SWALLOWED_COMMAND = re.compile(
    r"\x08[a-z]+|\f(?:rac|orall)|\r(?:ight(?:arrow)?|floor|ceil|angle|ho)(?![a-z])"
    r"|\t(?:imes\b|heta\b|riangle\b|frac|ext(?:bf|it|rm)?\{|ilde\b|an(?= ?[(^{]| [b-z]\b))"
)
_SWALLOWED_IN_A_GOLD = re.compile(
    r"\n(?:eq|abla|otin)(?![a-z])"
)  # longer texts have line breaks of their own
_ESCAPE_LETTERS = {"\b": "b", "\f": "f", "\t": "t", "\r": "r", "\n": "n"}
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")
_FINAL_LINE = re.compile(r"####[ \t]*(.*)\Z")
_DECIMAL_COMMA = re.compile(r"[-+−]?(?:\d+|\d{1,3}(?:\.\d{3})+),\d+(?:[eE][-+]?\d+| ?%)?")
# NumPy prints no commas between items, and Python would join two such strings into one.
_BETWEEN_ITEMS = re.compile(r"""((?<=[^\s\[,])['"](?=\s+['"])|\}(?=\n \{))""")
# What `auto` is for a taught model, whose whole reply is its answer: `json` or `exact`.
AS_TAUGHT = "as-taught"
_WHOLE_REPLY = ("exact", "json", "word", "contains")  # their golds are taken as they are


class CellError(Exception):
    """A value that cannot be used. The message gives the fault and the remedy, and the caller the place."""


def read_label(value: Any, field: str) -> str | None:
    """A single value as text, or None where it is null, NaN or blank."""
    if isinstance(value, list | dict):
        kind = "a list" if isinstance(value, list) else "an object"
        raise CellError(
            f"the {field} is {kind}, {str(value)[:60]}. "
            f"Write it as one string, or name another column with data.columns.{field}=NAME."
            + (" If replies are to be JSON, choose the grader json." if field == "gold" else "")
        )
    if is_blank(value):
        return None
    if isinstance(value, float | Decimal):
        return format(Decimal(str(value)), "f")  # as LaTeX, 1e-07 would be e − 7
    if isinstance(value, bytes):  # Parquet from writers that do not mark their strings
        value = value.decode(errors="surrogateescape")
    return intact(str(value), field).strip() or None


def read_prompt(value: Any) -> str | tuple[Message, ...]:
    """Text, exactly as it is, or chat messages."""
    if isinstance(value, str) and value.strip():
        return intact(value, "prompt")
    if value is None or isinstance(value, str) or value == []:
        raise CellError("the prompt is missing or empty. Write one, or remove the row.")
    if isinstance(value, list) and any(
        isinstance(t, dict) and isinstance(t.get("content"), list) for t in value
    ):
        raise CellError("a message has a part that is not text, such as an image. Remove the row.")
    if not isinstance(value, list) or not all(map(_is_message, value)):
        raise CellError(
            f"the prompt is {str(value)[:60]}. "
            'Write text, or a list of messages such as {"role": "user", "content": "…"}.'
        )
    if not any(turn["content"].strip() for turn in value):
        raise CellError("the prompt's messages are empty. Write one, or remove the row.")
    if value[-1].get("tool_calls"):
        raise CellError("the prompt ends with a tool call. Add the tool's result, or remove that message.")
    if value[-1]["role"] == "assistant":
        raise CellError("the prompt ends with the assistant's reply. Remove that message.")
    return tuple(map(_message, value))


def _message(turn: dict[str, Any]) -> Message:
    extras = {key: value for key, value in turn.items() if key not in ("role", "content")}
    return Message(turn["role"], intact(turn["content"], "prompt"), extras)


def read_gold(value: Any, grader: str) -> tuple[str, str]:
    """The gold, taken out of a worked solution if it is in one, and its grader, with `auto` resolved."""
    check_grader(grader)
    if grader == AS_TAUGHT:
        is_text = isinstance(value, str) and not (value.lstrip().startswith(("[", "{")) and typed_json(value))
        grader = "json" if isinstance(value, bool | list | dict | str) and not is_text else "exact"
    if isinstance(value, bool | list | dict):
        text = json.dumps(value, ensure_ascii=False, default=str)
        if grader == "json" or (grader == "auto" and isinstance(value, dict) and value):
            value, grader = text, "json"
    gold = read_label(value, "gold") or ""
    return _short_gold(gold, grader) if len(gold) < 20 else _gold(gold, grader)


def _gold(gold: str, grader: str) -> tuple[str, str]:
    if grader == "auto" and choose_grader(gold) == "json":
        grader = "json"
    if grader not in _WHOLE_REPLY:
        final_line = _FINAL_LINE.search(gold)
        gold = final_line[1] if final_line else extract_answer(gold) or gold
        if (verdict := read_verdict(gold)) is not None:
            gold = str(verdict)
    grader = choose_grader(gold) if grader == "auto" else grader
    if fault := gold_fault(gold, grader):
        elsewhere = " If it is in another column, name that with data.columns.gold=NAME."
        raise CellError(fault + (elsewhere if len(gold) > 60 else ""))
    return gold, grader


_short_gold = lru_cache(maxsize=4096)(_gold)  # verdicts and small numbers fill whole files


def check_grader(grader: str) -> None:
    if grader not in ("auto", AS_TAUGHT, *GRADERS):
        raise CellError(f"there is no grader {grader!r}. Choose from auto, {', '.join(GRADERS)}.")


def check_no_decimal_comma(gold: Any) -> None:
    """For tables with semicolons, which spreadsheets write where the comma is the decimal point."""
    if isinstance(gold, str) and _DECIMAL_COMMA.fullmatch(gold.strip()):
        raise CellError(
            f"in a file with semicolons, the comma in the gold {gold!r} may be a decimal point. "
            "Write a decimal as 0.5, a whole number as 1500 and a list as 1, 2."
        )


def read_nested(value: Any) -> Any:
    """A list or an object that a table holds as text, in JSON or as Python prints it. Else the value."""
    if not isinstance(value, str) or not value.startswith(("[", "{")):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(_BETWEEN_ITEMS.sub(r"\1,", value))
    return value


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def _is_message(turn: Any) -> bool:
    return isinstance(turn, dict) and all(isinstance(turn.get(key), str) for key in ("role", "content"))


def intact(text: str, field: str) -> str:
    short_gold = field == "gold" and len(text) < 100
    if swallowed := _SWALLOWED_COMMAND.search(text) or (short_gold and _SWALLOWED_IN_A_GOLD.search(text)):
        command = _ESCAPE_LETTERS[swallowed[0][0]] + swallowed[0][1:].rstrip("{")
        raise CellError(
            rf"the {field} has \{command} typed with one backslash, which became a control character. "
            rf"In JSON, write \\{command}."
        )
    if _HALF_A_CHARACTER.search(text):
        raise CellError(f"the {field} holds a broken Unicode character. Retype or remove it.")
    return text
