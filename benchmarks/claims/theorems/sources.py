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

from benchmarks.claims.theorems.archives import ARCHIVE_SUFFIXES, UnpackBudget, archive_members
from benchmarks.claims.theorems.documents import LATEX_SUFFIXES, MAX_TEXT_BYTES, TOO_MUCH_TEXT, is_latex
from benchmarks.claims.theorems.papers import (
    PaperCollection,
    arxiv_id_of,
    folder_reader,
    is_hidden,
    is_packed_paper,
    is_table,
    label_of,
    read_paper,
    roots_among,
    stem_of,
    visible_in_order,
)
from benchmarks.claims.theorems.tables import table_sources
from benchmarks.claims.theorems.types import SkippedSource, TheoremSource, UnreadableSourceError
from benchmarks.data.formats import READERS, Row
from benchmarks.data.rows import is_saved_set, iter_rows, suffix_of
from benchmarks.data.sources import is_local, source_rows
from sampling.records.credentials import hide_secrets
from sampling.records.errors import UsageError

_INCLUDED_SUFFIXES = (*LATEX_SUFFIXES, ".sty", ".cls", ".def", ".inc", ".mac", "")

_Sources = Iterator[TheoremSource | SkippedSource]


def check_sources(paths: Sequence[str]) -> None:
    """Raise `UsageError` for the mistakes in the paths that show without reading any file."""
    if not paths:
        raise UsageError(
            "There is no source of theorems. Name a LaTeX file, an archive, a table or a folder."
        )
    for name in paths:
        if "://" in name and (_names_a_paper(name) or "arxiv.org/" in name):
            raise UsageError(f"{name}: only tables are read from a URL. Download it, and name the file.")
        if not _is_on_disk(name):
            continue
        path = _path(name)
        if not name or not os.path.exists(path):  # noqa: PTH110 (pathlib's raises on a long name)
            _, folders, files = next(os.walk(path.parent), ("", [], []))
            nearest = difflib.get_close_matches(path.name, folders + files, n=1)
            remedy = f"Did you mean {path.parent / nearest[0]}?" if nearest else "Check the path."
            raise UsageError(f"{name or 'An empty path'} does not exist. {remedy}")
        if not path.is_dir() and not path.is_file():
            raise UsageError(f"{name} is a pipe or a device. Save it as a file, and name that.")


def read_sources(paths: Sequence[str], column: str | None = None) -> _Sources:
    """Yield a source for each paper and each 64 rows of a table, whose statements are in `column`."""
    seen: dict[str, str] = {}  # a digest and a name for each source
    for source in (source for name in _without_included(paths) for source in _read_named(name, column)):
        if isinstance(source, TheoremSource):
            text = "\0".join(source.documents) or source.digest
            keys = [hashlib.sha256(text.encode()).hexdigest()]
            if source.arxiv_id and arxiv_id_of(Path(source.name).name):  # not just one file of that paper
                keys.append(source.arxiv_id)
            if first := next((seen[key] for key in keys if key in seen), None):
                yield SkippedSource(source.name, f"It repeats {first}.")
                continue
            seen.update(dict.fromkeys(keys, source.name))
        yield source


def _without_included(paths: Sequence[str]) -> list[str]:
    """Drop repeats, and the LaTeX files that another one includes, as happens with `*.tex`."""
    latex = {name: Path(os.path.realpath(_path(name))) for name in paths if is_latex(name)}
    included: set[str] = set()
    for path in latex.values() if len(latex) > 1 else ():
        roots_among([str(path)], folder_reader(path.parent), included)
    return [name for name in dict.fromkeys(paths) if str(latex.get(name)) not in included]


def _read_named(name: str, column: str | None) -> _Sources:
    if not _is_on_disk(name):
        rows = iter_rows(name) if "://" in name else _data_set_rows(name)
        return table_sources(hide_secrets(name), rows, column)  # the name goes into the pairs and their card
    path = _path(name)
    return _in_folder(path, column) if path.is_dir() and not is_saved_set(path) else _in_file(path, column)


def _data_set_rows(name: str) -> Iterator[Row]:
    """Yield a data set's training rows. As a generator, it raises only when the first is asked for."""
    yield from source_rows(name, "train")


def _in_file(path: Path, column: str | None) -> _Sources:
    name = str(path)
    if path.is_dir() or suffix_of(name) in READERS:
        yield from table_sources(
            name, _data_set_rows(f"{name}/") if path.is_dir() else iter_rows(name), column
        )
    elif is_latex(name):
        real = Path(os.path.realpath(path))
        yield read_paper(
            name, label_of(stem_of(path.name), real.parent.name), [real.name], folder_reader(real.parent)
        )
    else:
        try:
            with path.open("rb") as file:
                yield from _in_archive(name, file, UnpackBudget(path.stat().st_size), outermost=True)
        except OSError as error:
            yield _skipped_for(error)


def _in_folder(top: Path, column: str | None) -> _Sources:
    real = top.resolve()
    collection, found = (
        PaperCollection(str(top), real.name, lambda folder: folder_reader(real, folder)),
        False,
    )
    faults: list[OSError] = []
    for place, folders, names in os.walk(top, onerror=faults.append):
        here, parts = Path(place), Path(place).relative_to(top).parts
        saved = [name for name in visible_in_order(folders) if is_saved_set(here / name)]
        folders[:] = [name for name in visible_in_order(folders) if name not in saved]
        files = [name for name in visible_in_order(names) if (here / name).is_file()]
        latex = [posixpath.join(*parts, name) for name in files if is_latex(name)]
        yield from collection.papers("/".join(parts), latex)
        # What lies beside an arXiv paper's LaTeX is its data and figures.
        in_paper = any(map(arxiv_id_of, (real.name, *parts)))
        others = [name for name in files if is_packed_paper(name) or (is_table(here / name) and not in_paper)]
        for name in (*others, *saved):
            yield from _in_file(here / name, column)
        found = found or bool(latex or others or saved)
    yield from map(_skipped_for, faults)
    if not found and not faults:
        yield SkippedSource(str(top), "It holds no LaTeX file, archive or table.")


def _in_archive(name: str, file: IO[bytes], budget: UnpackBudget, outermost: bool) -> _Sources:
    """Yield an archive's papers. Only the `outermost` may hold archives, as arXiv's bulk files do."""
    stem, files, size, nested = stem_of(posixpath.basename(name)), {}, 0, False
    try:
        for member in archive_members(file, budget):
            if is_hidden(base := posixpath.basename(member.path)):
                continue
            if outermost and not arxiv_id_of(stem) and is_packed_paper(base):
                inner, nested = f"{name}/{member.path}", True
                try:
                    yield from _in_archive(inner, io.BytesIO(member.read()), budget, outermost=False)
                except UnreadableSourceError as reason:
                    yield SkippedSource(inner, str(reason))
            elif Path(base).suffix.lower() in _INCLUDED_SUFFIXES:
                files[member.path] = member.read()
                size += len(files[member.path])
                if size > MAX_TEXT_BYTES:
                    raise UnreadableSourceError(TOO_MUCH_TEXT)
    except UnreadableSourceError as reason:
        yield SkippedSource(name, str(reason))
        return

    def read(path: str) -> bytes | None:
        budget.spend(len(files.get(path, b"")))  # or many small files could each include a large one
        return files.get(path)

    latex = sorted(filter(is_latex, files), key=posixpath.split)
    if not latex and not nested:
        yield SkippedSource(name, "It holds no LaTeX file.")
    collection = PaperCollection(name, stem, lambda folder: read, packed=True)
    for folder, paths in groupby(latex, posixpath.dirname):
        yield from collection.papers(folder, list(paths))


def _skipped_for(error: OSError) -> SkippedSource:
    return SkippedSource(
        str(error.filename), f"It cannot be read: {error.strerror}. Check its path and permissions."
    )


def _names_a_paper(name: str) -> bool:
    return suffix_of(name) not in READERS and (is_latex(name) or name.lower().endswith(ARCHIVE_SUFFIXES))


def _is_on_disk(name: str) -> bool:
    """Return whether the name is a local path. `missing/a.tex` is one, though it looks like a hub name."""
    return is_local(name) or ("://" not in name and _names_a_paper(name))


def _path(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises where ~name is no user)
