"""Deciding which LaTeX files make up each paper, and what the paper is called."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from benchmarks.claims.theorems.archives import ARCHIVE_SUFFIXES
from benchmarks.claims.theorems.inclusion import LATEX_SUFFIXES, Read, assemble
from benchmarks.claims.theorems.source import Source
from benchmarks.claims.theorems.theorem import Skipped, Unreadable
from benchmarks.data.papers import ARXIV_ID

# A file's name cannot hold the slash of an old id, so the archive has to be one of arXiv's.
_OLD_ID = re.compile(
    r"(?<![a-z])(math(?:-ph)?|cs|nlin|physics|cond-mat|astro-ph|quant-ph|gr-qc|hep-(?:th|ph|lat|ex)|nucl-(?:th|ex)"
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


@dataclass
class Shelf:
    """The papers under one folder, or in one archive. Paths are relative to it, with `/`.

    `reader` gives the files that the documents in a folder may read. `stem` is what the top is called.
    """

    name: str
    stem: str
    reader: Callable[[str], Read]
    packed: bool = False
    _used: set[str] = field(default_factory=set)
    _owners: dict[str, str] = field(default_factory=dict)  # the main file of each folder that is one paper

    def papers(self, folder: str, files: Sequence[str]) -> Iterator[Source | Skipped]:
        """Of the LaTeX files directly in one folder. A folder comes before the folders in it."""
        read, whole, spread = self.reader(folder), {}, set()
        for path in (path for path in files if path not in self._used):
            try:
                document = assemble(path, read)
            except Unreadable as reason:
                yield Skipped(self._name_of(path), str(reason))
                continue
            # Of two files that include each other, the whole or else the first one is the paper.
            if path not in self._used or (document.whole and not any(map(whole.get, document.inputs))):
                self._used = self._used - {path} if path in self._used else self._used
                self._used |= document.inputs
                whole[path] = document.whole
                if any(name.lower().endswith(LATEX_SUFFIXES) for name in document.inputs):
                    spread.add(path)
        roots = [path for path in whole if path not in self._used]
        mains = [path for path in roots if whole[path]]
        label = self._label(folder)
        is_one = len(mains) == 1 and (self.packed or mains[0] in spread or _is_unnamed(mains[0]))
        if mains and (is_one or arxiv_id_of(label)) and not self._owner(folder, label):
            self._owners[folder] = mains[0]
            named = arxiv_id_of(posixpath.basename(mains[0])) and not arxiv_id_of(label)
            own = stem_of(posixpath.basename(mains[0])) if named else label
            yield paper(
                self.name if self.packed and label == self.stem else self._name_of(mains[0]), own, mains, read
            )
            roots = [path for path in roots if not whole[path]]
        for path in roots:
            if not whole[path] and (owner := self._owner(folder)):
                if not self.packed:
                    yield Skipped(
                        self._name_of(path), f"{owner} does not include it. Name it to read it alone."
                    )
            else:
                own = label if _is_unnamed(path) or arxiv_id_of(label) else stem_of(posixpath.basename(path))
                yield paper(self._name_of(path), own, [path], read)

    def _owner(self, folder: str, label: str | None = None) -> str | None:
        while label is None and folder not in self._owners and folder.strip("/"):
            folder = posixpath.dirname(folder)
        return self._owners.get(folder)

    def _label(self, folder: str) -> str:
        """The nearest name that is an arXiv id, or else the nearest that says anything."""
        names = [*filter(None, reversed(folder.split("/"))), self.stem]
        telling = (name for name in names if not _SAYS_NOTHING.fullmatch(name))
        return next(filter(arxiv_id_of, names), None) or next(telling, self.stem)

    def _name_of(self, path: str) -> str:
        return self.name if self.packed and path == "main.tex" else posixpath.join(self.name, path)


def paper(name: str, label: str, paths: Iterable[str], read: Read) -> Source | Skipped:
    try:
        documents = tuple(assemble(path, read).text for path in paths)
    except Unreadable as reason:
        return Skipped(name, str(reason))
    arxiv_id = arxiv_id_of(label)
    return Source(name, arxiv_id or label, arxiv_id, documents)


def _is_unnamed(path: str) -> bool:
    return bool(_SAYS_NOTHING.fullmatch(stem_of(posixpath.basename(path))))
