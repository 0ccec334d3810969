"""Deciding which LaTeX files make up each paper, and what the paper is called."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from benchmarks.claims.theorems.archives import ARCHIVE_SUFFIXES, ONLY_FILE
from benchmarks.claims.theorems.inclusion import LATEX_SUFFIXES, Read, assemble, is_latex
from benchmarks.claims.theorems.source import Source
from benchmarks.claims.theorems.theorem import Skipped, Unreadable
from benchmarks.data.papers import ARXIV_ID

# A file's name cannot hold the slash of an old id, so the archive has to be one of arXiv's.
_OLD_ID = re.compile(
    r"(?<![a-z])(math(?:-ph)?|cs|nlin|physics|cond-mat|astro-ph|quant-ph|gr-qc|(?:hep|nucl)-(?:th|ph|lat|ex)"
    r"|q-(?:alg|bio)|alg-geom|dg-ga|funct-an|solv-int|chao-dyn|patt-sol|adap-org|comp-gas|cmp-lg)"
    r"(?:\.[A-Z]{2})?[_-]?(?=\d{7})"
)
_SAYS_NOTHING = re.compile(
    r"main|paper|ms|manuscript|article|draft|arxiv|root|index|src|source|tex|latex", re.I
)


def arxiv_id_of(name: str) -> str | None:
    """From a name such as `arXiv-2504.01234v2.tar.gz` or `math0601001`."""
    match = ARXIV_ID.search(name) or ARXIV_ID.search(_OLD_ID.sub(r" \1/", name))
    return match[0] if match else None


def stem_of(name: str) -> str:
    for suffix in (*ARCHIVE_SUFFIXES, *LATEX_SUFFIXES):
        name = name[: -len(suffix)] if name.lower().endswith(suffix) else name
    return name


def label_of(*names: str) -> str:
    """What a paper is called, from the names of its file and its folders, innermost first."""
    telling = (name for name in names if not _SAYS_NOTHING.fullmatch(name))
    return next(filter(None, map(arxiv_id_of, names)), None) or next(telling, names[-1])


def paper(name: str, label: str, paths: Iterable[str], read: Read) -> Source | Skipped:
    try:
        documents = tuple(assemble(path, read).text for path in paths)
    except Unreadable as reason:
        return Skipped(name, str(reason))
    return Source(name, label, arxiv_id_of(label), documents)


@dataclass(frozen=True)
class Root:
    """A file that no other includes. It is `spread` if it includes LaTeX files."""

    path: str
    whole: bool
    spread: bool
    readable: bool = True


def roots_among(paths: Iterable[str], read: Read, included: set[str]) -> list[Root]:
    """Adds to `included`. Of files that include each other, the first is the root."""
    roots: dict[str, Root] = {}
    for path in paths:
        if path in included:
            continue
        try:
            document = assemble(path, read)
        except Unreadable:  # it is named when it is read as a paper
            roots[path] = Root(path, whole=True, spread=False, readable=False)
            continue
        included |= document.inputs
        roots[path] = Root(path, document.whole, any(map(is_latex, document.inputs)))
    return [root for root in roots.values() if root.path not in included]


@dataclass
class Shelf:
    """The papers under one folder, or in one archive. Paths are relative to it, with `/`.

    `reader` gives the files that the documents in a folder may read. `stem` is what the top is called.
    """

    name: str
    stem: str
    reader: Callable[[str], Read]
    packed: bool = False
    _included: set[str] = field(default_factory=set)
    _mains: dict[str, str] = field(default_factory=dict)  # of each folder that is one paper

    def papers(self, folder: str, paths: Sequence[str]) -> Iterator[Source | Skipped]:
        """Of the LaTeX files directly in one folder. A folder comes before the folders in it."""
        read, around = self.reader(folder), (*filter(None, reversed(folder.split("/"))), self.stem)
        roots = roots_among(paths, read, self._included)
        mains = [root for root in roots if root.whole]
        mains = [main for main in mains if main.readable] or mains  # a bad file costs only itself
        if self._is_one_paper(mains, around):
            self._mains[folder] = mains[0].path
            label = label_of(*filter(arxiv_id_of, [_stem(mains[0])]), *around)
            name = self.name if self.packed and label == label_of(self.stem) else self._name_of(folder)
            yield paper(name, label, [main.path for main in mains], read)
            roots = [root for root in roots if root not in mains]
        for root in roots:
            main = None if root.whole else self._mains.get(folder) or self._main_around(folder)
            if main is None:
                name = self.name if self.packed and root.path == ONLY_FILE else self._name_of(root.path)
                yield paper(name, label_of(_stem(root), *around), [root.path], read)
            elif not self.packed:  # arXiv's archives are full of old drafts
                yield Skipped(
                    self._name_of(root.path), f"{main} does not include it. Name it to read it alone."
                )

    def _is_one_paper(self, mains: Sequence[Root], around: Sequence[str]) -> bool:
        if len(mains) != 1:
            return bool(mains) and any(map(arxiv_id_of, around))
        named = not _SAYS_NOTHING.fullmatch(_stem(mains[0])) and not any(map(arxiv_id_of, around))
        return self.packed or mains[0].spread or not named

    def _main_around(self, folder: str) -> str | None:
        while folder.strip("/"):
            if (folder := posixpath.dirname(folder)) in self._mains:
                return self._mains[folder]
        return None

    def _name_of(self, path: str) -> str:
        return f"{self.name}/{path}" if path else self.name


def _stem(root: Root) -> str:
    return stem_of(posixpath.basename(root.path))
