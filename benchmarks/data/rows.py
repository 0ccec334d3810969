"""Reading the rows of a JSON lines, JSON or Parquet file, with every value as it was typed."""

import difflib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sampling.records.errors import UsageError

# An array, or an object whose opening brace has a line to itself. Anything else has a row per line.
_ONE_DOCUMENT = re.compile(r"\s*(?:\[|\{[ \t]*\n)")


@dataclass(frozen=True)
class Row:
    """A row's values, and where a user finds it: `line 7` in JSON lines, and otherwise `row 7`."""

    place: str
    values: dict[str, Any]


def read_rows(path: Path) -> list[Row]:
    """The file's rows, of which there is at least one."""
    try:
        _check_is_data_file(path)
        entries = _READERS[path.suffix.lower()](path)
    except OSError as error:
        raise UsageError(
            f"{path} cannot be read: {error.strerror}. Check its path and permissions."
        ) from None
    if not entries:
        raise UsageError(f"{path} has no rows. Give it at least one problem.")
    for place, values in entries:
        if not isinstance(values, dict):
            raise UsageError(
                f'{path}, {place}: a row must be an object, such as {{"prompt": "…", "gold": "…"}}, '
                f"and this one is {json.dumps(values)[:60]}."
            )
    return [Row(place, values) for place, values in entries]


def _check_is_data_file(path: Path) -> None:
    if path.is_dir():
        inside = ", ".join(_data_files(path)[:5])
        raise UsageError(f"{path} is a folder. Name a file" + (f" in it: {inside}." if inside else "."))
    if not path.exists():
        nearest = difflib.get_close_matches(path.name, _data_files(path.parent), n=1, cutoff=0.5)
        remedy = f"Did you mean {path.parent / nearest[0]}?" if nearest else "Check the path."
        raise UsageError(f"{path} does not exist. {remedy}")
    if path.suffix.lower() not in _READERS:
        raise UsageError(
            f"{path} is not a supported type of file. "
            "Save it as JSON lines (.jsonl), JSON (.json) or Parquet (.parquet)."
        )


def _data_files(folder: Path) -> list[str]:
    return sorted(file.name for file in folder.glob("*") if file.suffix.lower() in _READERS)


def _read_json(path: Path) -> list[tuple[str, Any]]:
    """Goes by the content, since published `.jsonl` files hold arrays and `.json` files hold lines."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None
    if _ONE_DOCUMENT.match(text):
        document = _decode(text, path, first_line=1)
        return _numbered(document if isinstance(document, list) else [document])
    # Not splitlines, which also breaks at separators that a JSON string may hold.
    lines = enumerate(text.split("\n"), start=1)
    return [(f"line {number}", _decode(line, path, number)) for number, line in lines if line.strip()]


def _decode(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg.startswith("Invalid \\"):
            remedy = r"In JSON, LaTeX needs two backslashes: write \\sqrt for \sqrt."
        else:
            remedy = "The file must hold one JSON object per line, or one array of them."
        near = text[max(error.pos - 25, 0) : error.pos + 25].strip()
        raise UsageError(
            f"{path}, line {first_line + error.lineno - 1}, column {error.colno}: "
            f"not valid JSON ({error.msg}) near {near!r}. {remedy}"
        ) from None
    except (ValueError, RecursionError):
        raise UsageError(
            f"{path}, from line {first_line}: a number is too long or a value too deeply nested. "
            "Write it as a string."
        ) from None


def _read_parquet(path: Path) -> list[tuple[str, Any]]:
    # Imported here because JSON files, the usual case, should not wait for Arrow to load.
    import pyarrow as pa
    import pyarrow.parquet as pq

    with path.open("rb") as file:
        try:
            return _numbered(pq.ParquetFile(file).read().to_pylist())
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise UsageError(
                f"{path} is not a whole Parquet file. Download or write it again. ({error})"
            ) from None


def _numbered(rows: list[Any]) -> list[tuple[str, Any]]:
    return [(f"row {number}", row) for number, row in enumerate(rows, start=1)]


_READERS = {".jsonl": _read_json, ".ndjson": _read_json, ".json": _read_json, ".parquet": _read_parquet}
