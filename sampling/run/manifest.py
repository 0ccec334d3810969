"""manifest.json, which is written last into a saved folder, and says what its files should be."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypedDict

from sampling.records.errors import UsageError

MANIFEST = "manifest.json"


class Described(TypedDict):
    bytes: int
    sha256: str


Files = Mapping[str, Described]


def read_manifest(folder: Path) -> dict[str, Any]:
    """Empty where there is none. One from before manifests listed their `files` lacks that key."""
    file = folder / MANIFEST
    try:
        return dict(json.loads(file.read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError) as error:
        raise damaged(file) from error


def file_names(folder: Path) -> list[str]:
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())


def describe(folder: Path, names: Iterable[str]) -> dict[str, Described]:
    def one(name: str) -> tuple[str, Described]:
        with (folder / name).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            return name, {"bytes": file.tell(), "sha256": digest}

    with ThreadPoolExecutor(8) as threads:
        return dict(threads.map(one, names))


def check_files(folder: Path, files: Files, origin: Path | str) -> None:
    """`folder` is `origin`, or a copy of it."""
    found = describe(folder, [name for name in files if (folder / name).is_file()])
    if wrong := next((name for name in files if found.get(name) != files[name]), None):
        raise damaged(f"{origin}/{wrong}")


def damaged(file: Path | str) -> UsageError:
    return UsageError(f"{file} is missing, or is not what was saved. Restore it from a backup.")
