"""Pasting a document's inputs and its own style files into it."""

import io
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from benchmarks.claims.theorems.hidden import without_comments, without_false_branches
from benchmarks.claims.theorems.theorem import Unreadable

MAX_TEXT_BYTES = 32 * 2**20
TOO_MUCH_TEXT = f"It holds over {MAX_TEXT_BYTES >> 20} MB of text. Give its parts one by one."
LATEX_SUFFIXES = (".tex", ".ltx", ".latex")
MAX_INPUTS = 2000
_DEEPEST = 20

# The bytes of the file with this path, or None where the paper's own folder has no such file.
Read = Callable[[str], bytes | None]

_INCLUSION = re.compile(
    r"\\(?:input|include|subfile|InputIfFileExists)\s*\{(?P<file>[^{}]{1,300})\}"
    r"|\\input\s+(?P<bare>[\w./-]{1,300})"
    r"|\\(?:sub)?(?:import|inputfrom|includefrom)\*?\s*\{(?P<folder>[^{}]{0,300})\}\s*\{(?P<in>[^{}]{1,300})\}"
    r"|\\(?P<loader>usepackage|RequirePackage|documentclass)\s*(?:\[[^\[\]]*\]\s*)?\{(?P<styles>[^{}]*)\}"
)
_DOCUMENT = re.compile(r"\\begin\s*\{document\}")
_EDGE = re.compile(r"\\(?:begin|end)\s*\{document\}")
_PART = re.compile(r"\\documentclass\s*(?:\[[^\[\]]*\]\s*)?\{(?:subfiles|standalone)\}")


@dataclass(frozen=True)
class Document:
    """`inputs` are the files that were pasted in. A fragment or a figure is not `whole`."""

    text: str
    inputs: frozenset[str]
    whole: bool


def is_latex(path: str) -> bool:
    return path.lower().endswith(LATEX_SUFFIXES)


def assemble(path: str, read: Read) -> Document:
    """A file is pasted in once, which ends cycles and keeps the text no longer than the files are."""
    seen, size = {path}, 0

    def text_of(content: bytes) -> str:
        nonlocal size
        if (size := size + len(content)) > MAX_TEXT_BYTES:
            raise Unreadable(TOO_MUCH_TEXT)
        if len(seen) > MAX_INPUTS:  # links give one file many names
            raise Unreadable(f"It includes over {MAX_INPUTS:,} files. Give its parts one by one.")
        # A byte that is not UTF-8 becomes U+FFFD, and costs only the statement that holds it.
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors="replace").read()
        return without_false_branches(without_comments(text))

    def pasted(text: str, folder: str, depth: int) -> str:
        def paste(match: re.Match[str]) -> str:
            parts = [match[0]] if match["loader"] else []
            for names in _names(match) if depth < _DEEPEST else ():
                places = (posixpath.dirname(path), folder, "")
                for name in (posixpath.normpath(posixpath.join(p, n)) for p in places for n in names):
                    if name in seen:
                        break
                    if (content := read(name)) is not None:
                        seen.add(name)
                        inner = text_of(content)
                        inner = _EDGE.sub("", inner) if _PART.search(inner) else inner
                        parts.append(pasted(inner, posixpath.dirname(name), depth + 1))
                        break
            return "\n".join(parts) + "\n" if parts else match[0]

        return _INCLUSION.sub(paste, text)

    if (main := read(path)) is None:
        raise Unreadable("It cannot be read, or is a link out of its folder. Name the file itself.")
    own = text_of(main)
    text = pasted(own, posixpath.dirname(path), 0)
    return Document(text, frozenset(seen - {path}), bool(_DOCUMENT.search(text)) and not _PART.search(own))


def _names(match: re.Match[str]) -> Iterator[list[str]]:
    """For each file that the command asks for, the names that it may have."""
    if match["loader"]:
        suffix = ".cls" if match["loader"] == "documentclass" else ".sty"
        yield from ([style.strip() + suffix] for style in match["styles"].split(","))
    else:
        name = posixpath.join(match["folder"] or "", match["file"] or match["bare"] or match["in"])
        name = name.strip().strip('"')
        yield [f"{name}.tex", name]
