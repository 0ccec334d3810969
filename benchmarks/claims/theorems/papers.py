"""Which files of a folder or an archive make up each paper, and what the paper is called."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.claims.theorems.archives import ARCHIVE_SUFFIXES, ONLY_FILE
from benchmarks.claims.theorems.documents import (
    LATEX_SUFFIXES,
    MAX_TEXT_BYTES,
    FileReader,
    assemble,
    is_latex,
)
from benchmarks.claims.theorems.types import SkippedSource, TheoremSource, UnreadableSourceError
from benchmarks.data.formats import READERS
from benchmarks.data.papers import ARXIV_ID
from benchmarks.data.rows import suffix_of

# A file's name cannot hold the slash of an old id, so the archive has to be one of arXiv's.
_OLD_ID = re.compile(
    r"(?<![a-z])(math(?:-ph)?|cs|nlin|physics|cond-mat|astro-ph|quant-ph|gr-qc|(?:hep|nucl)-(?:th|ph|lat|ex)"
    r"|q-(?:alg|bio)|alg-geom|dg-ga|funct-an|solv-int|chao-dyn|patt-sol|adap-org|comp-gas|cmp-lg)"
    r"(?:\.[A-Z]{2})?[_-]?(?=\d{7})"
)
_GENERIC_NAME = re.compile(
    r"main|paper|ms|manuscript|article|draft|arxiv|root|index|src|source|tex|latex", re.I
)

CARD_SUFFIX = ".card.json"


def arxiv_id_of(name: str) -> str | None:
    """Return the arXiv id in a name such as `arXiv-2504.01234v2.tar.gz` or `math0601001`, if any."""
    match = ARXIV_ID.search(name) or ARXIV_ID.search(_OLD_ID.sub(r" \1/", name))
    return match[0] if match else None


def stem_of(name: str) -> str:
    """Return a file's name without its archive and LaTeX suffixes."""
    for suffix in (*ARCHIVE_SUFFIXES, *LATEX_SUFFIXES):
        name = name[: -len(suffix)] if name.lower().endswith(suffix) else name
    return name


def label_of(*names: str) -> str:
    """Name a paper by its file and folders, innermost first: an arXiv id, or the first specific name."""
    specific = (name for name in names if not _GENERIC_NAME.fullmatch(name))
    return next(filter(None, map(arxiv_id_of, names)), None) or next(specific, names[-1])


def read_paper(
    name: str, label: str, paths: Iterable[str], read: FileReader
) -> TheoremSource | SkippedSource:
    """Assemble the documents at `paths` into one source, or say why it is skipped."""
    try:
        documents = tuple(assemble(path, read).text for path in paths)
    except UnreadableSourceError as reason:
        return SkippedSource(name, str(reason))
    return TheoremSource(name, label, arxiv_id_of(label), documents)


@dataclass(frozen=True)
class RootFile:
    """A LaTeX file that no other includes. It `has_inputs` if it includes LaTeX files itself."""

    path: str
    whole: bool
    has_inputs: bool
    readable: bool = True


def roots_among(paths: Iterable[str], read: FileReader, included: set[str]) -> list[RootFile]:
    """Return the files that no other includes, and add the rest to `included`. A cycle yields its first."""
    roots: dict[str, RootFile] = {}
    for path in paths:
        if path in included:
            continue
        try:
            document = assemble(path, read)
        except UnreadableSourceError:  # it is named when it is read as a paper
            roots[path] = RootFile(path, whole=True, has_inputs=False, readable=False)
            continue
        included |= document.inputs
        roots[path] = RootFile(path, document.whole, any(map(is_latex, document.inputs)))
    return [root for root in roots.values() if root.path not in included]


@dataclass
class PaperCollection:
    """The papers under one folder, or in one archive if `packed`. Paths are relative to it, with `/`.

    `reader` gives the files that the documents in a folder may read. `stem` is the name of the top folder.
    """

    name: str
    stem: str
    reader: Callable[[str], FileReader]
    packed: bool = False
    _included: set[str] = field(default_factory=set)
    _mains: dict[str, str] = field(default_factory=dict)  # of each folder that is one paper

    def papers(self, folder: str, paths: Sequence[str]) -> Iterator[TheoremSource | SkippedSource]:
        """Yield the papers among the LaTeX files directly in one folder. Parent folders must come first."""
        read, folder_names = self.reader(folder), (*filter(None, reversed(folder.split("/"))), self.stem)
        roots = roots_among(paths, read, self._included)
        mains = [root for root in roots if root.whole]
        mains = [main for main in mains if main.readable] or mains  # a bad file costs only itself
        if self._is_one_paper(mains, folder_names):
            self._mains[folder] = mains[0].path
            label = label_of(*filter(arxiv_id_of, [_stem(mains[0])]), *folder_names)
            name = self.name if self.packed and label == label_of(self.stem) else self._name_of(folder)
            yield read_paper(name, label, [main.path for main in mains], read)
            roots = [root for root in roots if root not in mains]
        for root in roots:
            main = None if root.whole else self._mains.get(folder) or self._main_around(folder)
            if main is None:
                name = self.name if self.packed and root.path == ONLY_FILE else self._name_of(root.path)
                yield read_paper(name, label_of(_stem(root), *folder_names), [root.path], read)
            elif not self.packed:  # arXiv's archives are full of old drafts
                yield SkippedSource(
                    self._name_of(root.path), f"{main} does not include it. Name it to read it alone."
                )

    def _is_one_paper(self, mains: Sequence[RootFile], folder_names: Sequence[str]) -> bool:
        """Return whether a folder's whole documents are one paper, which then takes the folder's name."""
        if len(mains) != 1:
            return bool(mains) and any(map(arxiv_id_of, folder_names))
        named = not _GENERIC_NAME.fullmatch(_stem(mains[0])) and not any(map(arxiv_id_of, folder_names))
        return self.packed or mains[0].has_inputs or not named

    def _main_around(self, folder: str) -> str | None:
        """Return the main file of the nearest enclosing folder that is one paper."""
        while folder.strip("/"):
            if (folder := posixpath.dirname(folder)) in self._mains:
                return self._mains[folder]
        return None

    def _name_of(self, path: str) -> str:
        return f"{self.name}/{path}" if path else self.name


def _stem(root: RootFile) -> str:
    return stem_of(posixpath.basename(root.path))


def folder_reader(top: Path, folder: str = "") -> FileReader:
    """Return a reader of paths relative to `top`, which must lie inside `folder` once links are followed."""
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


def visible_in_order(names: list[str]) -> list[str]:
    """Sort the names that are not hidden. A paper's newest version, the corrected one, comes first."""

    def sort_key(name: str) -> tuple[str, int, str]:
        version = re.match(r"(.*\d{4})v(\d{1,3})", name)
        return (version[1], -int(version[2]), name) if version else (name, 0, name)

    return sorted((name for name in names if not is_hidden(name)), key=sort_key)


def is_table(path: Path) -> bool:
    """Return whether a file in a folder is a table of theorems.

    There, `.txt` files and arXiv's `00README.json` are notes, and what `pairs` wrote is no source.
    """
    if (
        suffix_of(path.name) not in READERS
        or suffix_of(path.name) == ".txt"
        or path.name.startswith("00README")
    ):
        return False
    return not path.name.endswith(CARD_SUFFIX) and not os.path.exists(f"{path}{CARD_SUFFIX}")  # noqa: PTH110 (it never raises)


def is_packed_paper(name: str) -> bool:
    """Return whether it names an archive, or what arXiv serves under an id: a PDF, or no suffix."""
    if arxiv_id_of(name) and re.search(r"\d(?:\.pdf|\.gz)?$", name.lower()):
        return True
    return name.lower().endswith(ARCHIVE_SUFFIXES) and suffix_of(name) in ("", ".tex", *ARCHIVE_SUFFIXES)


def is_hidden(name: str) -> bool:
    """Return whether it names a dot file, or the folder that macOS adds to a zip."""
    return name.startswith(".") or name == "__MACOSX"
