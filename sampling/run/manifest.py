"""manifest.json, which is written last into a saved folder, and says what the folder is and holds.

It has the folder's `step` and the size and SHA-256 of its `files`. A checkpoint's manifest also has the
`digest` of its weights, and that of its `parent`.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from sampling.records.errors import UsageError

MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Checkpoint:
    """A model at one step of a run. Step 0 is the base model."""

    step: int
    digest: str  # of its weights
    parent: str | None = None  # the digest of the checkpoint that it was trained from

    @property
    def name(self) -> str:
        """`step-N`, which is both its folder's name and its `checkpoint` in the samples table."""
        return f"step-{self.step}"


class FileRecord(TypedDict):
    """What a manifest says of one file."""

    bytes: int
    sha256: str


# By each file's path in its folder.
FileRecords = Mapping[str, FileRecord]


def read_manifest(folder: Path) -> dict[str, Any]:
    """Return the folder's manifest, which is empty where there is none. An early run's may lack `files`."""
    file = folder / MANIFEST
    try:
        return dict(json.loads(file.read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError) as error:
        raise damaged(file) from error


def is_checkpoint_manifest(manifest: Mapping[str, Any]) -> bool:
    """Return whether it is that of a checkpoint of ours, and not some other tool's manifest.json."""
    return manifest.keys() >= {"step", "digest", "parent"}


def file_names(folder: Path) -> list[str]:
    """Return the sorted relative paths of all the files under a folder, as a manifest lists them."""
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())


def describe_files(folder: Path, names: Iterable[str]) -> dict[str, FileRecord]:
    """Return the size and SHA-256 of each named file, reading several at a time."""

    def describe_one(name: str) -> tuple[str, FileRecord]:
        with (folder / name).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            return name, {"bytes": file.tell(), "sha256": digest}

    with ThreadPoolExecutor(8) as threads:
        return dict(threads.map(describe_one, names))


def check_files(folder: Path, files: FileRecords, origin: Path | str) -> None:
    """Raise `UsageError` unless the folder has each file as recorded.

    The message names `origin`, which is the folder itself or what it was copied from.
    """
    found = describe_files(folder, [name for name in files if (folder / name).is_file()])
    for name in files:
        if found.get(name) != files[name]:
            raise damaged(f"{origin}/{name}")


def damaged(file: Path | str) -> UsageError:
    """Return the error for a saved file that is missing or has changed."""
    return UsageError(f"{file} is missing, or is not what was saved. Restore it from a backup.")
