"""Removing what LaTeX would not read as LaTeX: comments, verbatim text and false branches."""

import re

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


def without_comments(text: str) -> str:
    r"""Verbatim text leaves a bare `\verb`, so that a statement which needs it is left out."""

    def rest(match: re.Match[str]) -> str:
        if match["mark"] or match["environment"] not in (None, "comment"):
            return r"\verb "
        # A comment ends a command's name, which must not run into the next line's first word.
        joins = match.string[match.start() - 1 : match.start()].isalpha()
        return match["kept"] or (" " if joins else "")

    return _HIDDEN.sub(rest, text)


def without_false_branches(text: str, with_flags: bool = False) -> str:
    r"""Decides `\iffalse`, `\iftrue`, `\if0` and, `with_flags`, those of `\newif`. The rest stay as typed."""
    flags = {"true": True, "false": False}
    branches: list[bool | None] = []  # None where it is undecided
    kept, at, false_ones = [], 0, 0
    for match in _CONDITIONAL.finditer(text):
        hidden, decided = false_ones > 0, None
        if (test := match["test"]) is not None:
            decided = False if "0" in test else flags.get(test)
            if decided is not None or not match["brace"]:  # etoolbox's tests take braces, and have no \fi
                branches.append(decided)
            false_ones += decided is False
        elif match["turn"] and branches and (decided := branches.pop()) is not None:
            false_ones -= not decided
            if match["turn"] == "else":
                branches.append(not decided)
                false_ones += decided
        elif match["turn"] == "else":
            branches.append(None)
        elif with_flags and not hidden:
            _set_flag(match, flags)
        if not hidden:
            kept.append(text[at : match.end()] if decided is None else text[at : match.start()] + " ")
        at = match.end()
    return "".join(kept) + ("" if false_ones else text[at:])


def _set_flag(match: re.Match[str], flags: dict[str, bool]) -> None:
    if match["new"]:
        flags[match["new"]] = False
    elif match["flag"] in flags:
        flags[match["flag"]] = match["value"] == "true"
    elif match["meaning"] in ("iftrue", "iffalse") and match["alias"].startswith("if"):
        flags[match["alias"][2:]] = match["meaning"] == "iftrue"
