"""Turning one row's values into a prompt, a gold and labels, without changing what they mean."""

import math
import re
from decimal import Decimal
from typing import Any

from rewards.boxed import extract_answer
from rewards.grading import GRADERS, choose_grader
from rewards.maths import MAX_ANSWER_CHARACTERS
from rewards.verdict import plain_text, read_verdict
from sampling.records.problem import Message

# LaTeX commands whose first letter JSON took for an escape. Tabs and form feeds also occur honestly.
_SWALLOWED_COMMAND = re.compile(
    r"\x08[a-z]+|\f(?:rac|orall)|\t(?:imes\b|heta\b|riangle\b|frac|ext(?:bf|it|rm)?\{)|\r(?:ight|floor|ceil)\b"
)
_ESCAPE_LETTERS = {"\b": "b", "\f": "f", "\t": "t", "\r": "r"}
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")
_FINAL_LINE = re.compile(r"####[ \t]*(.*)\Z")
_WORDS = re.compile(r"[^\W\d]+(?:[ '-][^\W\d]+)*")
_PROSE = re.compile(r"(?:\b[A-Za-z]{2,}[,.]? ){12}")


class CellError(Exception):
    """A value that cannot be used. The message gives the fault and the remedy, and the caller the place."""


def read_label(value: Any, field: str) -> str | None:
    """A single value as text, or None where it is null, NaN or blank."""
    if isinstance(value, list | dict):
        kind = "a list" if isinstance(value, list) else "an object"
        raise CellError(
            f"the {field} is {kind}, {str(value)[:60]}. "
            f"Write it as one string, or name another column with data.columns.{field}=NAME."
        )
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, float | Decimal):
        return format(Decimal(str(value)), "f")  # as LaTeX, 1e-07 would be e − 7
    if isinstance(value, bytes):  # Parquet from writers that do not mark their strings
        value = value.decode(errors="surrogateescape")
    return _intact(str(value), field).strip() or None


def read_prompt(value: Any) -> str | tuple[Message, ...]:
    """Text, exactly as it is, or chat messages."""
    if isinstance(value, str) and value.strip():
        return _intact(value, "prompt")
    if value is None or isinstance(value, str) or value == []:
        raise CellError("the prompt is missing or empty. Write one, or remove the row.")
    if not isinstance(value, list) or not all(map(_is_message, value)):
        raise CellError(
            f"the prompt is {str(value)[:60]}. "
            'Write text, or a list of messages such as {"role": "user", "content": "…"}.'
        )
    if not any(turn["content"].strip() for turn in value):
        raise CellError("the prompt's messages are empty. Write one, or remove the row.")
    if value[-1]["role"] == "assistant":
        raise CellError("the prompt ends with the assistant's reply. Remove that message.")
    return tuple(Message(turn["role"], _intact(turn["content"], "prompt")) for turn in value)


def read_gold(value: Any, grader: str) -> tuple[str, str]:
    """The gold, taken out of a worked solution if it is in one, and its grader, with `auto` resolved."""
    if grader != "auto" and grader not in GRADERS:
        raise CellError(f"there is no grader {grader!r}. Choose from auto, {', '.join(GRADERS)}.")
    text = read_label(value, "gold") or ""
    final_line = _FINAL_LINE.search(text)
    gold = final_line[1] if final_line else extract_answer(text) or text
    if not gold:
        raise CellError("the gold is missing or empty. Write the answer, or remove the row.")
    if (verdict := read_verdict(gold)) is not None:
        gold = str(verdict)
    grader = choose_grader(gold) if grader == "auto" else grader
    _check_can_be_matched(gold, grader)
    return gold, grader


def _check_can_be_matched(gold: str, grader: str) -> None:
    if grader == "verdict" and not _WORDS.fullmatch(plain_text(gold)):
        raise CellError(
            f"the gold {gold[:60]!r} is not a verdict. Write True or False, or use the grader auto or math."
        )
    if len(gold) > MAX_ANSWER_CHARACTERS or _PROSE.search(gold):
        raise CellError(
            f"the gold {gold[:60]!r}… is a whole solution. Keep only the final answer, "
            "or name another column with data.columns.gold=NAME."
        )
    if extract_answer(rf"\boxed{{{gold}}}") != gold:
        raise CellError(
            f"no box can hold the gold {gold[:60]!r}. Balance its braces, and write no empty box."
        )


def _is_message(turn: Any) -> bool:
    return isinstance(turn, dict) and all(isinstance(turn.get(key), str) for key in ("role", "content"))


def _intact(text: str, field: str) -> str:
    if swallowed := _SWALLOWED_COMMAND.search(text):
        command = _ESCAPE_LETTERS[swallowed[0][0]] + swallowed[0][1:].rstrip("{")
        raise CellError(
            rf"the {field} has \{command} typed with one backslash, which became a control character. "
            rf"In JSON, write \\{command}."
        )
    if _HALF_A_CHARACTER.search(text):
        raise CellError(f"the {field} holds a broken Unicode character. Retype or remove it.")
    return text
