"""A paper's own macros: reading their definitions, and expanding them within bounds."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from benchmarks.claims.theorems.commands import OPERATORS, is_ours, is_standard
from benchmarks.claims.theorems.cursor import COMMAND, Cursor
from benchmarks.claims.theorems.theorem import LeftOut

# For one statement. It may also use a macro for each character that it has.
MAX_EXPANSIONS = 200
MAX_EXPANDED_CHARACTERS = 20_000

_NEW = ("newcommand", "renewcommand", "providecommand", "DeclareRobustCommand", "newrobustcmd")
_DEF = ("def", "gdef", "edef", "xdef")
_XPARSE = tuple(f"{verb}DocumentCommand" for verb in ("New", "Renew", "Provide", "Declare"))
_PAIRED = tuple(f"DeclarePairedDelimiter{form}" for form in ("", "X", "XPP"))
DEFINERS = frozenset({*_NEW, *_DEF, *_XPARSE, *_PAIRED, "let", "DeclareMathOperator"})

# Stands for the backslash of a built-in command that `\let` saved, which a later definition must not change.
_SAVED = "\ue000"
_UNEXPANDABLE = "a macro that cannot be expanded"
_EDGE = re.compile(r"\\(?:begin|end)\s*\{([^{}]*)\}")
_PARAMETER = re.compile(r"\\.|#([1-9#])", re.DOTALL)
_PARAMETER_TEXT = re.compile(r"[^{}]{0,80}(?=\{)")
_XPARSE_ARGUMENTS = re.compile(r"(?:O\{(?P<default>[^{}]*)\})?(?P<required>m*)")
_PROGRAM = re.compile(
    r"\\(?:[A-Za-z]*@[A-Za-z]|if(?!f\b)|csname|expandafter|[egx]?def\b|let\b|setbox|mathpalette)"
)
_IN_EITHER_MODE = re.compile(r"(?:\\relax\s*)?\\ifmmode(.{0,200}?)\\else.{0,200}?\\fi\b", re.DOTALL)
# A coloured and signed remark to the other authors, as in \textcolor{blue}{[AB: #1]}.
_AUTHORS_NOTE = re.compile(r"\\(?:text)?color\b[^#]*\[[^#\[\]]*[A-Za-z]\}?:[\s~}]*#1")
_ENDS_IN_A_NAME = re.compile(rf"[\\{_SAVED}][A-Za-z]+\Z")


@dataclass(frozen=True)
class Macro:
    """`body` is None where only TeX could run it. `default` makes the first of the arguments optional."""

    body: str | None
    arguments: int = 0
    default: str | None = None
    sized: bool = False  # takes a star or a size, as in \abs*{x} and \abs[\big]{x}

    @cached_property
    def alias(self) -> str:
        """The name of the command that this one only stands for, if any."""
        return body[1:] if re.fullmatch(r"\W[A-Za-z]+", body := (self.body or "").strip()) else ""

    @cached_property
    def hides(self) -> bool:
        r"""As `\newcommand{\ignore}[1]{}` does."""
        return bool(self.arguments) and self.body is not None and "#" not in self.body and not self.edges

    @cached_property
    def edges(self) -> list[str]:
        """The first few environments that it begins or ends."""
        return _EDGE.findall(self.body or "")[:4]

    def read_arguments(self, cursor: Cursor) -> list[str | None]:
        values: list[str | None] = []
        if self.sized and not cursor.skip("*"):
            cursor.option()
        if self.default is not None:
            values.append(self.default if (option := cursor.option()) is None else option)
        return values + [cursor.argument() for _ in range(self.arguments - len(values))]

    def applied(self, cursor: Cursor) -> str | None:
        """The body, with the arguments that the cursor reads."""
        values = self.read_arguments(cursor)
        if self.body is None or None in values:
            return None
        by_number = {str(number): value or "" for number, value in enumerate(values, start=1)} | {"#": "#"}
        parts, at = [], 0
        for match in _PARAMETER.finditer(self.body):
            if match[1] in by_number:
                parts += [self.body[at : match.start()], by_number[match[1]]]
                at = match.end()
        parts.append(self.body[at:])
        if sum(map(len, parts)) > len(self.body) + MAX_EXPANDED_CHARACTERS:
            return None
        return _joined(parts)


def usual_macros() -> dict[str, Macro]:
    """What a preamble that is not at hand would have defined."""
    return {name: Macro(rf"\operatorname{{{name}}}") for name in OPERATORS}


def define(definer: str, cursor: Cursor, macros: dict[str, Macro]) -> None:
    """Reads the definition that follows one of `DEFINERS`, and adds it to `macros`."""
    starred = cursor.skip("*")
    command = (cursor.argument() or "").strip()
    if not COMMAND.fullmatch(command):
        return
    name, macro = command[1:], _definition(definer, starred, cursor, macros)
    known = name in macros or is_standard(name)
    if is_ours(name) or (known and definer.lower().startswith("provide")):
        return
    # A program that replaces a standard command or a pair of delimiters only changes how it looks.
    standard = macros[name].sized if name in macros else known or definer == "renewcommand"
    if macro.body is not None or not standard:
        macros[name] = macro


def expand(text: str, macros: Mapping[str, Macro]) -> str:
    """The text with none of the macros left in it. Raises `LeftOut` past the bounds."""
    done, at, expansions, characters = [], 0, -len(text), 0
    while match := COMMAND.search(text, at):
        at = match.end()
        if (macro := macros.get(match[0][1:])) is None:
            continue
        cursor = Cursor(text, at)
        body = macro.applied(cursor)
        expansions, characters = expansions + 1, characters + len(body or "") + cursor.at - at
        if body is None or expansions > MAX_EXPANSIONS or characters > MAX_EXPANDED_CHARACTERS:
            raise LeftOut(_UNEXPANDABLE)
        before = text[: match.start()]
        # In x^\R the whole of \R is the exponent.
        if before.endswith(("^", "_")) and len(body) > 1 and not (macro.arguments or COMMAND.fullmatch(body)):
            body = body if Cursor(body).argument() == body[1:-1] else f"{{{body}}}"
        done.append(before)
        text, at = _joined([body, text[cursor.at :]]), 0
    return _joined([*done, text]).replace(_SAVED, "\\")


def _definition(definer: str, starred: bool, cursor: Cursor, macros: Mapping[str, Macro]) -> Macro:
    if definer == "let":
        cursor.skip("=")
        meaning = cursor.argument() or ""
        if meaning in (r"\relax", r"\undefined") or _PROGRAM.search(meaning):
            return Macro(None)
        return macros.get(meaning[1:]) or Macro(meaning.replace("\\", _SAVED, 1))
    if definer == "DeclareMathOperator":
        return Macro(_plain(rf"\operatorname{'*' * starred}{{{cursor.argument()}}}"))
    if definer in _PAIRED:
        return _paired(definer.removeprefix(_PAIRED[0]), cursor)
    if definer in _NEW:
        count = (cursor.option() or "0").strip()
        default, body = cursor.option(), _plain(cursor.argument())
        return Macro(body, int(count), default) if re.fullmatch("[0-9]", count) else Macro(None)
    if definer in _XPARSE:
        form = _XPARSE_ARGUMENTS.fullmatch("".join((cursor.argument() or "").split()))
        body = _plain(cursor.argument())
        if not form:
            return Macro(None)
        return Macro(body, len(form["required"]) + (form["default"] is not None), form["default"])
    parameters = (cursor.take(_PARAMETER_TEXT) or "").strip()
    body = _plain(cursor.argument())
    return Macro(body, len(parameters) // 2) if re.fullmatch(r"(?:#\d)*", parameters) else Macro(None)


def _paired(form: str, cursor: Cursor) -> Macro:
    """The X form has a body of its own, and the XPP form also has text before and after."""
    count = (cursor.option() or "0").strip() if form else "1"
    parts = [cursor.argument() or "" for _ in range({"": 2, "X": 3, "XPP": 5}[form])]
    inner = parts.pop() if form else "#1"
    parts.insert(len(parts) // 2, re.sub(r"\\delimsize\b\s*", "", inner))
    return (
        Macro(_plain(_joined(parts)), int(count), sized=True) if re.fullmatch("[0-9]", count) else Macro(None)
    )


def _plain(body: str | None) -> str | None:
    if body is None or len(body) > MAX_EXPANDED_CHARACTERS:
        return None
    if _AUTHORS_NOTE.search(body[:200]):
        return ""
    body = _IN_EITHER_MODE.sub(r"\\ensuremath{\1}", body)
    return None if _PROGRAM.search(body) else body


def _joined(parts: list[str]) -> str:
    r"""With a space where `\le` and `x` would otherwise become `\lex`."""
    joined: list[str] = []
    for part in filter(None, parts):
        if joined and part[0].isalpha() and _ENDS_IN_A_NAME.search(joined[-1][-40:]):
            joined.append(" ")
        joined.append(part)
    return "".join(joined)
