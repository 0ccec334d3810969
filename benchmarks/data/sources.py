"""Telling a file from a URL, a hub name and a built-in name, and getting the rows of each."""

import difflib
import json
import os
from pathlib import Path

from benchmarks.data.formats import READERS
from benchmarks.data.hub import HUB_NAME, NAMED, choose_split, read_hub
from benchmarks.data.rows import Row, is_saved_set, read_rows, suffix_of
from benchmarks.generated import GENERATED, as_row, generate
from sampling.records.errors import UsageError

Source = str | Path

SENTINEL = "sentinel"


def is_built_in(source: Source, folder: Path = Path()) -> bool:
    """Whether this is a short name. A `Path` never is, and a saved copy in `folder` hides a published set."""
    if not isinstance(source, str):
        return False
    published = source.partition(":")[0] in NAMED and not is_saved_set(folder / source)
    return published or source in (*GENERATED, SENTINEL)


def is_local(source: Source, folder: Path = Path()) -> bool:
    """Whether this is a path, there or mistyped, and not a name or a URL. It is relative to `folder`."""
    if not isinstance(source, str):
        return True
    if "://" in source or is_built_in(source, folder):
        return False
    if not HUB_NAME.fullmatch(source) or suffix_of(source) in READERS:
        return True
    return ":" not in source and os.path.isdir(folder / source.partition("/")[0])  # noqa: PTH112


def short_name(source: str) -> str:
    """What to call a set of problems that was given no name."""
    if "://" not in source and (match := HUB_NAME.fullmatch(source)) and not is_local(source):
        return match["repository"].partition("/")[2]
    name = Path(source.partition("?")[0]).name.partition(":")[0]
    return name[: name.lower().rfind(suffix)] if (suffix := suffix_of(name)) else name


def source_rows(source: Source, preferred_split: str) -> list[Row]:
    """Of a set with several splits, and none named, `preferred_split` is read."""
    if isinstance(source, str) and source in GENERATED:
        return [Row(f"row {number}", as_row(p)) for number, p in enumerate(generate(source), start=1)]
    if source == SENTINEL:
        raise UsageError(
            "sentinel is scored by likelihood, so it can only be a benchmark. Here, name one of its parts: "
            "arc-challenge:validation, hellaswag, mmlu:validation or winogrande."
        )
    if not is_local(source):
        return read_rows(source) if "://" in str(source) else read_hub(str(source), preferred_split)
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (pathlib's raises where ~name is no user)
    try:
        return read_rows(_preferred(path, preferred_split))
    except UsageError as error:
        if path.suffix or os.path.exists(path):  # noqa: PTH110 (pathlib's raises on a long name)
            raise
        names = [*GENERATED, *NAMED, SENTINEL]
        nearest = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(path.name, names, 1))
        raise UsageError(f"{error}\nThe built-in sets are {', '.join(names)}.{nearest}") from error


def _preferred(path: Path, split: str) -> Path:
    try:
        splits = json.loads((path / "dataset_dict.json").read_bytes())["splits"]
    except (OSError, ValueError, KeyError):
        return path
    return path / choose_split(str(path), splits, split, f"{path}/{splits[0]}")
