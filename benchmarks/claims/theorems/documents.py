"""Assembling a LaTeX document from its files.

What LaTeX would not read as LaTeX is removed: comments, verbatim text and false branches.
"""

import io
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from benchmarks.claims.theorems.types import UnreadableSourceError

MAX_TEXT_BYTES = 32 * 2**20
TOO_MUCH_TEXT = f"It holds over {MAX_TEXT_BYTES >> 20} MB of text. Give its parts one by one."
LATEX_SUFFIXES = (".tex", ".ltx", ".latex")
MAX_INPUTS = 2000
_DEEPEST_INPUT = 20

# Returns the bytes of the file with this path, or None if the paper's folder has no such file.
FileReader = Callable[[str], bytes | None]

_INCLUSION = re.compile(
    r"\\(?:input|include|subfile|InputIfFileExists)\s*\{(?P<file>[^{}]{1,300})\}"
    r"|\\input\s+(?P<bare>[\w./-]{1,300})"
    r"|\\(?:sub)?(?:import|inputfrom|includefrom)\*?\s*\{(?P<folder>[^{}]{0,300})\}\s*\{(?P<in>[^{}]{1,300})\}"
    r"|\\(?P<loader>usepackage|RequirePackage|documentclass)\s*(?:\[[^\[\]]*\]\s*)?\{(?P<styles>[^{}]*)\}"
)
_DOCUMENT = re.compile(r"\\begin\s*\{document\}")
_DOCUMENT_EDGE = re.compile(r"\\(?:begin|end)\s*\{document\}")
_SUBFILE_CLASS = re.compile(r"\\documentclass\s*(?:\[[^\[\]]*\]\s*)?\{(?:subfiles|standalone)\}")

_VERBATIM = r"[BL]?[vV]erbatim\*?|lstlisting|minted|alltt|filecontents\*?|comment"
_HIDDEN = re.compile(
    r"%[^\n]*\n?[ \t]*"
    rf"|\\begin\s*\{{(?P<environment>{_VERBATIM})\}}.*?(?:\\end\s*\{{(?P=environment)\}}|\Z)"
    r"|\\(?:verb\*?|lstinline)(?P<mark>[^A-Za-z\s{\[])[^\n]{0,200}?(?P=mark)"
    r"|(?<![^\n])\\endinput\b.*"
    r"|(?P<kept>\\(?:url|href)\{[^{}\s]*\}|\\[\\%])",
    re.DOTALL,
)
_CONDITIONAL = re.compile(
    r"\\newif\s*\\if(?P<new>[A-Za-z@]+)"
    r"|\\let\s*\\(?P<alias>[A-Za-z@]+)\s*(?:=\s*)?\\(?P<meaning>if[A-Za-z@]*|else|fi)(?![A-Za-z@])"
    # `{\iffalse}` is the body of a definition, and \iff is an arrow.
    r"|\\if(?P<test>false(?![A-Za-z@}])|\s*0(?!0)|num\s*(?:0\s*=\s*1|1\s*=\s*0)(?!\d)"
    r"|(?!f(?![A-Za-z@]))[A-Za-z@]*+(?!\s*\}))(?=(?P<brace>\s*\{)?)"
    r"|\\(?P<turn>else|fi)(?![A-Za-z@])"
    r"|\\(?P<flag>[A-Za-z@]+)(?P<value>true|false)(?![A-Za-z@])"
    r"|\\\\"
)


@dataclass(frozen=True)
class LatexDocument:
    """A file's text with its `inputs` pasted in. A fragment or a figure is not `whole`."""

    text: str
    inputs: frozenset[str]
    whole: bool


def is_latex(path: str) -> bool:
    """Return whether the path has a LaTeX suffix, in any case."""
    return path.lower().endswith(LATEX_SUFFIXES)


def assemble(path: str, read: FileReader) -> LatexDocument:
    """Read a file without its comments, and paste in its inputs and the style files that come with it.

    A file is pasted in only once, which ends cycles and keeps the text no longer than the files are.
    """
    seen, size = {path}, 0

    def text_of(content: bytes) -> str:
        nonlocal size
        size += len(content)
        if size > MAX_TEXT_BYTES:
            raise UnreadableSourceError(TOO_MUCH_TEXT)
        if len(seen) > MAX_INPUTS:  # links give one file many names
            raise UnreadableSourceError(f"It includes over {MAX_INPUTS:,} files. Give its parts one by one.")
        # A byte that is not UTF-8 becomes U+FFFD, and costs only the statement that holds it.
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors="replace").read()
        return without_false_branches(without_comments(text))

    def pasted(text: str, folder: str, depth: int) -> str:
        def paste(match: re.Match[str]) -> str:
            parts = [match[0]] if match["loader"] else []
            for names in _candidate_names(match) if depth < _DEEPEST_INPUT else ():
                places = (posixpath.dirname(path), folder, "")
                for name in (posixpath.normpath(posixpath.join(p, n)) for p in places for n in names):
                    if name in seen:
                        break
                    if (content := read(name)) is not None:
                        seen.add(name)
                        inner = text_of(content)
                        inner = _DOCUMENT_EDGE.sub("", inner) if _SUBFILE_CLASS.search(inner) else inner
                        parts.append(pasted(inner, posixpath.dirname(name), depth + 1))
                        break
            return "\n".join(parts) + "\n" if parts else match[0]

        return _INCLUSION.sub(paste, text)

    if (main := read(path)) is None:
        raise UnreadableSourceError(
            "It cannot be read, or is a link out of its folder. Name the file itself."
        )
    main_text = text_of(main)
    text = pasted(main_text, posixpath.dirname(path), 0)
    return LatexDocument(
        text, frozenset(seen - {path}), bool(_DOCUMENT.search(text)) and not _SUBFILE_CLASS.search(main_text)
    )


def _candidate_names(match: re.Match[str]) -> Iterator[list[str]]:
    """Yield, for each file that the command asks for, the names that it may have."""
    if match["loader"]:
        suffix = ".cls" if match["loader"] == "documentclass" else ".sty"
        yield from ([style.strip() + suffix] for style in match["styles"].split(","))
    else:
        name = posixpath.join(match["folder"] or "", match["file"] or match["bare"] or match["in"])
        name = name.strip().strip('"')
        yield [f"{name}.tex", name]


def without_comments(text: str) -> str:
    r"""Remove comments. Verbatim text leaves a bare `\verb`, so a statement that needs it is left out."""

    def replacement(match: re.Match[str]) -> str:
        if match["mark"] or match["environment"] not in (None, "comment"):
            return r"\verb "
        # A comment ends a command's name, which must not run into the next line's first word.
        joins = match.string[match.start() - 1 : match.start()].isalpha()
        return match["kept"] or (" " if joins else "")

    return _HIDDEN.sub(replacement, text)


def without_false_branches(text: str, with_flags: bool = False) -> str:
    r"""Resolve `\iffalse`, `\iftrue`, `\if0` and, `with_flags`, those of `\newif`. Others stay as typed."""
    flags = {"true": True, "false": False}
    branches: list[bool | None] = []  # None where it is undecided
    kept, at, open_false_branches = [], 0, 0
    for match in _CONDITIONAL.finditer(text):
        hidden, decided = open_false_branches > 0, None
        if (test := match["test"]) is not None:
            decided = False if "0" in test else flags.get(test)
            if decided is not None or not match["brace"]:  # etoolbox's tests take braces, and have no \fi
                branches.append(decided)
            open_false_branches += decided is False
        elif match["turn"] and branches and (decided := branches.pop()) is not None:
            open_false_branches -= not decided
            if match["turn"] == "else":
                branches.append(not decided)
                open_false_branches += decided
        elif match["turn"] == "else":
            branches.append(None)
        elif with_flags and not hidden:
            _set_flag(match, flags)
        if not hidden:
            kept.append(text[at : match.end()] if decided is None else text[at : match.start()] + " ")
        at = match.end()
    return "".join(kept) + ("" if open_false_branches else text[at:])


def _set_flag(match: re.Match[str], flags: dict[str, bool]) -> None:
    if match["new"]:
        flags[match["new"]] = False
    elif match["flag"] in flags:
        flags[match["flag"]] = match["value"] == "true"
    elif match["meaning"] in ("iftrue", "iffalse") and match["alias"].startswith("if"):
        flags[match["alias"][2:]] = match["meaning"] == "iftrue"
