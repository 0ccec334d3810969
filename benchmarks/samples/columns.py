"""Giving a file's values the types of the samples table, without changing what they mean."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pyarrow as pa

from sampling.records.errors import UsageError
from sampling.run.samples import SCHEMA

# The rows that agree in these are one run's samples of one benchmark, over all its checkpoints.
EVALUATION_KEY = ("run", "benchmark", "settings")
# These stay on disk once the samples have their grades.
TEXTS = ("prompt", "completion", "question", "reply_format")
# The columns that a report reads. A file's others may hold anything.
COLUMNS = pa.schema(
    SCHEMA.field(name)
    for name in (
        *(
            "benchmark",
            "problem_id",
            "group",
            "pair",
            "run",
            "checkpoint",
            "step",
            "digest",
            "settings",
            "sample",
        ),
        *TEXTS,
        *("answer", "gold", "grader", "correct", "reward", "status", "truncated", "tokens", "score"),
        "adapter",
    )
)

_PROMPT_HEADINGS = ("problem", "query", "input")
_NOTHING = {"", "na", "n/a", "#n/a", "nan", "none", "null"}
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}


@dataclass(frozen=True)
class Batch:
    """Some rows of a file. `present` names the columns that it had, and `place` finds a row in it."""

    table: pa.Table
    present: frozenset[str]
    place: Callable[[int], str]


def column_name(heading: str) -> str:
    return "_".join(heading.lower().split())


def names_by_heading(headings: Iterable[str]) -> dict[str, str]:
    """The column that each heading names. With no `prompt` or `question`, a usual synonym is the prompt."""
    names = {heading: column_name(heading) for heading in headings}
    if {"prompt", "question"}.isdisjoint(names.values()):
        synonym = next((name for name in _PROMPT_HEADINGS if name in names.values()), None)
        return {heading: "prompt" if name == synonym else name for heading, name in names.items()}
    return names


def typed_batch(columns: Mapping[str, Any], rows: int, place: Callable[[int], str]) -> Batch:
    """Each column is a list or an Arrow array. Those that are absent become null."""
    arrays = [
        typed(columns[field.name], field.name, place) if field.name in columns else pa.nulls(rows, field.type)
        for field in COLUMNS
    ]
    return Batch(pa.table(arrays, schema=COLUMNS), frozenset(columns), place)


def typed(values: Sequence[Any] | pa.Array, name: str, place: Callable[[int], str]) -> pa.Array:
    kind = SCHEMA.field(name).type
    convert, wanted = _CONVERTERS[kind]
    array = values if isinstance(values, pa.Array) else _uniform(values)
    if array is None or pa.types.is_nested(array.type):
        distinct, codes = values if array is None else array.to_pylist(), None
    elif name in TEXTS and array.type in (pa.string(), pa.large_string()):
        return array.cast(kind)
    else:
        encoded = array.dictionary_encode()
        distinct, codes = encoded.dictionary.to_pylist(), encoded.indices
    converted = []
    for number, value in enumerate(distinct):
        try:
            converted.append(None if value is None or value != value else convert(value))
        except (ValueError, TypeError, OverflowError):
            row = number if codes is None else max(codes.index(number).as_py(), 0)
            raise UsageError(f"{place(row)}: {name} is {str(value)[:60]!r}. Write {wanted}.") from None
    result = pa.array(converted, kind)
    return result if codes is None else result.take(codes)


def _uniform(values: Sequence[Any]) -> pa.Array | None:
    """The values as an array, where Arrow would not have to reconcile types and so change some."""
    kinds = set(map(type, values)) - {type(None)}
    try:
        return pa.array(values) if len(kinds) == 1 and kinds <= {str, int, float, bool} else None
    except (OverflowError, UnicodeEncodeError):
        return None


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return str(value).encode(errors="replace").decode()


def _label(value: Any) -> str | None:
    if isinstance(value, float) and math.isfinite(value):  # 27.0 is problem 27, and 1e-07 is not e − 7
        return format(Decimal(repr(value)).normalize(), "f")
    return _text(value).strip() or None


def _number(value: Any) -> float | None:
    if isinstance(value, str) and value.strip().lower() in _NOTHING:
        return None
    return float(value)


def _count(value: Any) -> int | None:
    if (number := _number(value)) is None:
        return None
    if not (number.is_integer() and 0 <= number < 2**53):
        raise ValueError(value)
    return int(number)


def _truth(value: Any) -> bool | None:
    if isinstance(value, str) and (word := value.strip().lower()) in _TRUTHS:
        return _TRUTHS[word]
    if (number := _number(value)) not in (None, 0, 1):
        raise ValueError(value)
    return None if number is None else bool(number)


_CONVERTERS: Mapping[pa.DataType, tuple[Callable[[Any], Any], str]] = {
    pa.large_string(): (_text, "text"),
    pa.string(): (_label, "text"),
    pa.float64(): (_number, "one number, with a point for decimals"),
    pa.int64(): (_count, "a whole number, from 0"),
    pa.bool_(): (_truth, "true or false, or 1 or 0 (a partial grade belongs in a reward column)"),
}
