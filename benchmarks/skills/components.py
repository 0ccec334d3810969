"""Which parts of a structured answer are right, to show what a wrong answer got wrong.

Values stay as `typed_json` gives them, so that parts are equal exactly where the `json` grader says so.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence

from benchmarks.skills.procedures import ESCAPE, ESCAPED
from rewards.graders import read_answer
from rewards.text import typed_json

_PARSES = "parses"
_SPARE_CHARACTERS = 10_000  # a reply may have this many, and ten times the gold's, before it goes unread
_NIBBLES = {typed_json(str(nibble)): nibble for nibble in range(16)}
_UNESCAPED = {follower: nibble for nibble, follower in ESCAPED.items()}

_Parts = dict[str, object]


def component_scores(skill: str | None, completion: str, gold: str, grader: str) -> dict[str, bool]:
    """Return whether the reply parses, and whether each part of the gold is right in it.

    An object's parts are its fields. A list's are its length and, for a built-in skill, that skill's own. The
    keys never depend on the completion, and there are none unless the gold is graded as JSON.
    """
    if grader != "json" or (wanted := typed_json(gold)) is None:
        return {}
    reply = read_answer(completion, grader) or ""
    given = typed_json(reply) if len(reply) <= _SPARE_CHARACTERS + 10 * len(gold) else None
    expected = _parts(skill, wanted)
    found = _parts(skill, given) if _kind(given) == _kind(wanted) else {}
    scores = {name: name in found and found[name] == part for name, part in expected.items()}
    return {_PARSES: given is not None} | scores


def _parts(skill: str | None, value: Hashable) -> _Parts:
    """Split a parsed JSON value into its named parts."""
    match value:
        case "object", frozenset(fields):
            ordered = sorted(fields, key=lambda field: field[0])
            return {f"{name} (field)" if name == _PARSES else name: member for name, member in ordered}
        case "array", tuple(items):
            return _LIST_PARTS.get(skill, _length_part)(items)
    return {}


def _kind(value: Hashable) -> object:
    return value[0] if isinstance(value, tuple) else None


def _length_part(items: Sequence[Hashable]) -> _Parts:
    return {"length": len(items)}


def _packet_parts(items: Sequence[Hashable]) -> _Parts:
    """Split an Oriel packet. A bad escape is read as it stands, so that it does not cost other parts too."""
    nibbles: list[int | None] = []
    sound, rest = bool(items), [_NIBBLES.get(item) for item in reversed(items)]
    while rest:
        nibble = rest.pop()
        if nibble == ESCAPE and rest and (follower := rest[-1]) is not None and follower in _UNESCAPED:
            nibble = _UNESCAPED[follower]
            rest.pop()
        elif nibble is None or nibble in ESCAPED:
            sound = False
        nibbles.append(nibble)
    return {
        "escaping": sound,
        "header": nibbles[:2],
        "payload": nibbles[2:-1],
        "checksum": nibbles[2:][-1:],
        "length": len(nibbles),
    }


def _schedule_parts(items: Sequence[Hashable]) -> _Parts:
    jobs, starts, ends = _columns(items, 3)
    return {"order": jobs, "times": (starts, ends), "length": len(items)}


def _interval_parts(items: Sequence[Hashable]) -> _Parts:
    starts, ends = _columns(items, 2)
    return {"starts": starts, "ends": ends, "length": len(items)}


def _columns(items: Sequence[Hashable], width: int) -> list[list[Hashable]]:
    """Transpose a list of rows. An item that is not a list of this width is None in every column."""

    def cells(item: Hashable) -> Sequence[Hashable]:
        match item:
            case "array", tuple(row) if len(row) == width:
                return row
        return [None] * width

    rows = [cells(item) for item in items]
    return [[row[column] for row in rows] for column in range(width)]


_LIST_PARTS: Mapping[str | None, Callable[[Sequence[Hashable]], _Parts]] = {
    "oriel": _packet_parts,
    "juniper": _schedule_parts,
    "bracken": _interval_parts,
}
