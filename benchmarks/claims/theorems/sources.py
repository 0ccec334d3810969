"""From what a user names to sources, one at a time and in a fixed order."""

import difflib
import hashlib
import io
import os
import posixpath
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import IO

from benchmarks.claims.theorems.archives import ARCHIVE_SUFFIXES, Allowance, members
from benchmarks.claims.theorems.inclusion import LATEX_SUFFIXES, MAX_TEXT_BYTES, TOO_MUCH_TEXT, Read
from benchmarks.claims.theorems.papers import Shelf, arxiv_id_of, paper, stem_of
from benchmarks.claims.theorems.source import Source
from benchmarks.claims.theorems.tables import table_sources
from benchmarks.claims.theorems.theorem import Skipped, Unreadable
from benchmarks.data.formats import READERS, Row
from benchmarks.data.rows import is_saved_set, iter_rows, suffix_of
from benchmarks.data.sources import is_local, source_rows
from sampling.records.errors import UsageError

__all__ = ["Source", "check_sources", "read_sources"]

_SUPPORTED = (
    "LaTeX (.tex), an archive (.tar.gz, .tgz, .tar, .gz, .zip), a table (.jsonl, .csv, …) or a folder"
)
_INCLUDED_SUFFIXES = (*LATEX_SUFFIXES, ".sty", ".cls", ".def", ".inc", ".mac", "")

_Sources = Iterator[Source | Skipped]


def check_sources(paths: Sequence[str]) -> None:
    """Finds the mistakes that need no file to be read."""
    if not paths:
        raise UsageError(f"There is no source of theorems. Name {_SUPPORTED}.")
    for name in paths:
        path = _path(name)
        if "://" in name and suffix_of(name) not in READERS and (suffix_of(name) or "arxiv.org" in name):
            raise UsageError(f"{name}: only tables are read from a URL. Download it, and name the file.")
        if not is_local(name):
            continue
        if not name or not os.path.exists(path):  # noqa: PTH110 (pathlib's raises on a long name)
            beside = os.listdir(path.parent) if os.path.isdir(path.parent) else []  # noqa: PTH112, PTH208
            nearest = difflib.get_close_matches(path.name, beside, n=1)
            remedy = f"Did you mean {path.parent / nearest[0]}?" if nearest else "Check the path."
            raise UsageError(f"{name} does not exist. {remedy}")
        if not os.access(path, os.R_OK):
            raise UsageError(f"{name} cannot be read. Check its permissions.")


def read_sources(paths: Sequence[str], column: str | None = None) -> _Sources:
    """A source for each paper, and for each 64 rows of a table. `column` holds a table's statements."""
    seen: dict[bytes | str, str] = {}  # a few dozen bytes for each source
    for source in (source for name in _distinct(paths) for source in _named(name, column)):
        if isinstance(source, Source):
            text = "\0".join(source.documents).encode() if source.documents else source.digest.encode()
            keys = [hashlib.sha256(text).digest(), *filter(None, [source.arxiv_id])]
            if first := next(filter(None, map(seen.get, keys)), None):
                yield Skipped(source.name, f"It repeats {first}.")
                continue
            seen.update(dict.fromkeys(keys, source.name))
        yield source


def _distinct(paths: Sequence[str]) -> Iterator[str]:
    """Less the LaTeX files that another one includes, as `*.tex` names."""
    latex = {name: _path(name).resolve() for name in paths if name.lower().endswith(LATEX_SUFFIXES)}
    roots = set()
    for folder, files in groupby(
        sorted(set(latex.values()), key=lambda path: path.parent.parts), lambda path: path.parent
    ):
        roots |= set(files)
    yield from dict.fromkeys(paths)


def _named(name: str, column: str | None) -> _Sources:
    path = _path(name)
    if not is_local(name):
        return table_sources(name, iter_rows(name) if "://" in name else _published(name), column)
    if path.is_dir() and not is_saved_set(path):
        return _in_folder(path, column)
    return _in_file(path, column)


def _published(name: str) -> Iterator[Row]:
    yield from source_rows(name, "train")


def _in_file(path: Path, column: str | None) -> _Sources:
    name = str(path)
    if path.is_dir():
        yield from table_sources(name, _published(name), column)
    elif suffix_of(name) in READERS:
        yield from table_sources(name, iter_rows(name), column)
    elif name.lower().endswith(LATEX_SUFFIXES):
        path = path.resolve()
        yield paper(name, label_of(path), [path.name], _reader(path.parent, ""))
    else:
        try:
            with path.open("rb") as file:
                yield from _in_archive(name, file, Allowance(path.stat().st_size), outermost=True)
        except OSError as error:
            yield Skipped(name, f"It cannot be read: {error.strerror}. Check its permissions.")


def label_of(path: Path) -> str:
    return stem_of(path.name)


def _in_folder(top: Path, column: str | None) -> _Sources:
    real = top.resolve()
    shelf, found = Shelf(str(top), real.name, lambda folder: _reader(real, folder)), False
    faults: list[OSError] = []
    for place, folders, names in os.walk(top, onerror=faults.append):
        here = Path(place)
        saved = sorted(name for name in folders if is_saved_set(here / name))
        folders[:] = sorted(name for name in folders if not _is_hidden(name) and name not in saved)
        files = [here / name for name in sorted(names) if not _is_hidden(name) and (here / name).is_file()]
        folder = "/".join(here.relative_to(top).parts)
        latex = [posixpath.join(folder, f.name) for f in files if f.name.lower().endswith(LATEX_SUFFIXES)]
        others = [*filter(_is_a_source, files), *(here / name for name in saved)]
        found = found or bool(latex or others)
        yield from shelf.papers(folder, latex)
        for path in others:
            yield from _in_file(path, column)
    for fault in faults:
        yield Skipped(fault.filename, f"It cannot be read: {fault.strerror}. Check its permissions.")
    if not found and not faults:
        yield Skipped(str(top), "It holds no LaTeX file, archive or table.")


def _in_archive(name: str, file: IO[bytes], allowance: Allowance, outermost: bool) -> _Sources:
    stem, files, size, nested = stem_of(posixpath.basename(name)), {}, 0, False
    try:
        for member in members(file, allowance):
            base = posixpath.basename(member.path)
            if _is_hidden(base):
                continue
            if outermost and not arxiv_id_of(stem) and _is_a_paper(base):
                inner, nested = f"{name}/{member.path}", True
                try:
                    yield from _in_archive(inner, io.BytesIO(member.read()), allowance, outermost=False)
                except Unreadable as reason:
                    yield Skipped(inner, str(reason))
            elif posixpath.splitext(base)[1].lower() in _INCLUDED_SUFFIXES:
                files[member.path] = member.read()
                if (size := size + len(files[member.path])) > MAX_TEXT_BYTES:
                    raise Unreadable(TOO_MUCH_TEXT)
    except Unreadable as reason:
        yield Skipped(name, str(reason))
        return
    latex = sorted((path for path in files if path.lower().endswith(LATEX_SUFFIXES)), key=posixpath.split)
    if not latex and not nested:
        yield Skipped(name, "It holds no LaTeX file.")
    shelf = Shelf(name, stem, lambda folder: files.get, packed=True)
    for folder, paths in groupby(latex, posixpath.dirname):
        yield from shelf.papers(folder, list(paths))


def _reader(top: Path, folder: str) -> Read:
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


def _is_a_source(path: Path) -> bool:
    """In a folder, `.txt` files and arXiv's `00README.json` are notes and not tables."""
    if suffix_of(path.name) in READERS:
        return suffix_of(path.name) != ".txt" and not path.name.startswith("00README")
    return _is_a_paper(path.name)


def _is_a_paper(name: str) -> bool:
    """An archive, or what arXiv serves under an id: a PDF, or a file with no suffix."""
    if name.lower().endswith(ARCHIVE_SUFFIXES):
        return not name.lower().endswith((".synctex.gz", ".ps.gz", ".eps.gz"))
    return bool(arxiv_id_of(name)) and (name[-1].isdigit() or name.lower().endswith(".pdf"))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _path(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises where ~name is no user)
