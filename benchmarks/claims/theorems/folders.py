"""Reading files on disk without leaving a paper's folder, and choosing which of a folder's are sources."""

import os
import re
from pathlib import Path

from benchmarks.claims.theorems.archives import ARCHIVE_SUFFIXES
from benchmarks.claims.theorems.inclusion import MAX_TEXT_BYTES, Read
from benchmarks.claims.theorems.papers import arxiv_id_of
from benchmarks.data.formats import READERS
from benchmarks.data.rows import suffix_of

CARD = ".card.json"


def reader(top: Path, folder: str = "") -> Read:
    """Reads paths that are relative to `top`, if they lie inside `folder` once links are followed."""
    inside = top / folder

    def read(name: str) -> bytes | None:
        try:
            path = (top / name).resolve()
            if not path.is_relative_to(inside) or not path.is_file():
                return None
            with path.open("rb") as file:
                return file.read(min(path.stat().st_size, MAX_TEXT_BYTES + 1))
        except (OSError, RuntimeError, ValueError):  # no permission, a loop of links, or no path at all
            return None

    return read


def in_order(names: list[str]) -> list[str]:
    """Less hidden ones. A paper's newest version comes first, as it is the one that has been corrected."""

    def place(name: str) -> tuple[str, int, str]:
        version = re.match(r"(.*\d{4})v(\d{1,3})", name)
        return (version[1], -int(version[2]), name) if version else (name, 0, name)

    return sorted((name for name in names if not is_hidden(name)), key=place)


def is_table(path: Path) -> bool:
    """In a folder, `.txt` files and arXiv's `00README.json` are notes. What `pairs` wrote is no source."""
    if (
        suffix_of(path.name) not in READERS
        or suffix_of(path.name) == ".txt"
        or path.name.startswith("00README")
    ):
        return False
    return not path.name.endswith(CARD) and not os.path.exists(f"{path}{CARD}")  # noqa: PTH110 (it never raises)


def is_packed_paper(name: str) -> bool:
    """An archive, or what arXiv serves under an id: a PDF, or a file with no suffix."""
    if arxiv_id_of(name) and re.search(r"\d(?:\.pdf|\.gz)?$", name.lower()):
        return True
    return name.lower().endswith(ARCHIVE_SUFFIXES) and suffix_of(name) in ("", ".tex", *ARCHIVE_SUFFIXES)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"
