"""A paper's macros: reading their definitions and arguments, and expanding them within limits."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from benchmarks.claims.theorems.commands import OPERATORS, is_reserved, is_standard
from benchmarks.claims.theorems.types import UnusableStatementError

COMMAND = re.compile(r"\\(?:[A-Za-z@]+|.)", re.DOTALL)
_TOKEN = re.compile(rf"{COMMAND.pattern}|[^}}]", re.DOTALL)
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_SPACE = re.compile(r"\s*")
_CITING = re.compile(r"\\cite[a-z]*\s*(?:\[[^\[\]]*\]\s*)?\[[^\[\]]*\Z")
_LONGEST_OPTION = 1000

# Limits for one statement, which may also expand one more macro for each of its characters.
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
_BEGIN_OR_END = re.compile(r"\\(?:begin|end)\s*\{([^{}]*)\}")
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


class LatexCursor:
    """Reads a command's arguments from text that need not parse as a whole.

    Each method skips white space first. If what it reads does not come next, the cursor stays where it is.
    """

    def __init__(self, text: str, at: int = 0) -> None:
        self.text, self.at = text, at
        # Without this, each brace that is never closed would cost a pass over the rest of the text.
        self._closing: dict[int, int | None] = {}

    def take(self, pattern: re.Pattern[str]) -> str | None:
        """Consume and return a match of the pattern, or return None."""
        match = pattern.match(self.text, self._after_spaces())
        if match:
            self.at = match.end()
        return match[0] if match else None

    def skip(self, character: str) -> bool:
        """Consume the character if it is next, and return whether it was."""
        if found := self.text.startswith(character, start := self._after_spaces()):
            self.at = start + 1
        return found

    def argument(self) -> str | None:
        """Consume and return what is in the next braces, or else the next token."""
        start = self._after_spaces()
        if not self.text.startswith("{", start):
            return self.take(_TOKEN)
        return self._take_enclosed(start, self._closing_brace(start))

    def option(self) -> str | None:
        """Consume and return what is in the next square brackets, or return None."""
        start = self._after_spaces()
        if not self.text.startswith("[", start):
            return None
        end = start
        while (end := self.text.find("]", end + 1, start + _LONGEST_OPTION)) > 0:
            closed = self.text.count("{", start, end) <= self.text.count("}", start, end)
            if closed and not _CITING.search(self.text, start, end):  # as in [Smith \cite[Lemma 1]{s}]
                return self._take_enclosed(start, end)
        return None

    def _after_spaces(self) -> int:
        space = _SPACE.match(self.text, self.at)
        return space.end() if space else self.at

    def _take_enclosed(self, start: int, end: int | None) -> str | None:
        if end is None:
            return None
        self.at = end + 1
        return self.text[start + 1 : end]

    def _closing_brace(self, start: int) -> int | None:
        if start not in self._closing:
            opened = []
            for brace in _BRACE.finditer(self.text, start):
                if brace[0] == "{":
                    opened.append(brace.start())
                    self._closing[brace.start()] = None
                elif brace[0] == "}":
                    self._closing[opened.pop()] = brace.start()
                    if not opened:
                        break
        return self._closing[start]


@dataclass(frozen=True)
class Macro:
    """A macro's definition. `body` is None if only TeX could run it. `default` makes #1 optional."""

    body: str | None
    arguments: int = 0
    default: str | None = None
    sized: bool = False  # takes a star or a size, as in \abs*{x} and \abs[\big]{x}

    @cached_property
    def alias(self) -> str:
        """The name of the command that this macro only stands for, or ""."""
        body = (self.body or "").strip()
        return body[1:] if re.fullmatch(r"\W[A-Za-z]+", body) else ""

    @cached_property
    def hides_arguments(self) -> bool:
        r"""Whether it drops its arguments, as `\newcommand{\ignore}[1]{}` does."""
        return (
            bool(self.arguments) and self.body is not None and "#" not in self.body and not self.environments
        )

    @cached_property
    def environments(self) -> list[str]:
        """The first few environments that its body begins or ends."""
        return _BEGIN_OR_END.findall(self.body or "")[:4]

    def read_arguments(self, cursor: LatexCursor) -> list[str | None]:
        """Consume and return the macro's arguments, with None for each that is missing."""
        values: list[str | None] = []
        if self.sized and not cursor.skip("*"):
            cursor.option()
        if self.default is not None:
            values.append(self.default if (option := cursor.option()) is None else option)
        return values + [cursor.argument() for _ in range(self.arguments - len(values))]

    def applied(self, cursor: LatexCursor) -> str | None:
        """Consume the arguments, and return the body with them filled in, or None if that cannot be done."""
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
        return _concatenate(parts)


def default_macros() -> dict[str, Macro]:
    r"""Return the operators, such as `\Hom`, that a preamble which is not at hand would have defined."""
    return {name: Macro(rf"\operatorname{{{name}}}") for name in OPERATORS}


def define(definer: str, cursor: LatexCursor, macros: dict[str, Macro]) -> None:
    """Read the definition that follows one of `DEFINERS`, and add it to `macros`."""
    starred = cursor.skip("*")
    command = (cursor.argument() or "").strip()
    if not COMMAND.fullmatch(command):
        return
    name, macro = command[1:], _read_definition(definer, starred, cursor, macros)
    known = name in macros or is_standard(name)
    if is_reserved(name) or (known and definer.lower().startswith("provide")):
        return
    # A program that replaces a standard command or a pair of delimiters only changes how it looks.
    standard = macros[name].sized if name in macros else known or definer == "renewcommand"
    if macro.body is not None or not standard:
        macros[name] = macro


def expand(text: str, macros: Mapping[str, Macro]) -> str:
    """Return the text with every macro expanded. Raises `UnusableStatementError` past the limits."""
    parts, at, expansions, characters = [], 0, -len(text), 0
    while match := COMMAND.search(text, at):
        at = match.end()
        if (macro := macros.get(match[0][1:])) is None:
            continue
        cursor = LatexCursor(text, at)
        body = macro.applied(cursor)
        expansions, characters = expansions + 1, characters + len(body or "") + cursor.at - at
        if body is None or expansions > MAX_EXPANSIONS or characters > MAX_EXPANDED_CHARACTERS:
            raise UnusableStatementError(_UNEXPANDABLE)
        before = text[: match.start()]
        # In x^\R the whole of \R is the exponent.
        if before.endswith(("^", "_")) and len(body) > 1 and not (macro.arguments or COMMAND.fullmatch(body)):
            body = body if LatexCursor(body).argument() == body[1:-1] else f"{{{body}}}"
        parts.append(before)
        text, at = _concatenate([body, text[cursor.at :]]), 0
    return _concatenate([*parts, text]).replace(_SAVED, "\\")


def _read_definition(definer: str, starred: bool, cursor: LatexCursor, macros: Mapping[str, Macro]) -> Macro:
    if definer == "let":
        cursor.skip("=")
        meaning = cursor.argument() or ""
        if meaning in (r"\relax", r"\undefined") or _PROGRAM.search(meaning):
            return Macro(None)
        return macros.get(meaning[1:]) or Macro(meaning.replace("\\", _SAVED, 1))
    if definer == "DeclareMathOperator":
        command = r"\operatorname*" if starred else r"\operatorname"
        return Macro(_usable_body(f"{command}{{{cursor.argument()}}}"))
    if definer in _PAIRED:
        return _paired_delimiter(definer.removeprefix(_PAIRED[0]), cursor)
    if definer in _NEW:
        count = (cursor.option() or "0").strip()
        default, body = cursor.option(), _usable_body(cursor.argument())
        return Macro(body, int(count), default) if re.fullmatch("[0-9]", count) else Macro(None)
    if definer in _XPARSE:
        form = _XPARSE_ARGUMENTS.fullmatch("".join((cursor.argument() or "").split()))
        body = _usable_body(cursor.argument())
        if not form:
            return Macro(None)
        return Macro(body, len(form["required"]) + (form["default"] is not None), form["default"])
    parameters = (cursor.take(_PARAMETER_TEXT) or "").strip()
    body = _usable_body(cursor.argument())
    return Macro(body, len(parameters) // 2) if re.fullmatch(r"(?:#\d)*", parameters) else Macro(None)


def _paired_delimiter(form: str, cursor: LatexCursor) -> Macro:
    r"""Read a `\DeclarePairedDelimiter`. Its X form has a body, and XPP also text before and after."""
    count = (cursor.option() or "0").strip() if form else "1"
    parts = [cursor.argument() or "" for _ in range({"": 2, "X": 3, "XPP": 5}[form])]
    inner = parts.pop() if form else "#1"
    parts.insert(len(parts) // 2, re.sub(r"\\delimsize\b\s*", "", inner))
    return (
        Macro(_usable_body(_concatenate(parts)), int(count), sized=True)
        if re.fullmatch("[0-9]", count)
        else Macro(None)
    )


def _usable_body(body: str | None) -> str | None:
    """Return a macro's body, emptied if it is an author's note, or None if only TeX could run it."""
    if body is None or len(body) > MAX_EXPANDED_CHARACTERS:
        return None
    if _AUTHORS_NOTE.search(body[:200]):
        return ""
    body = _IN_EITHER_MODE.sub(r"\\ensuremath{\1}", body)
    return None if _PROGRAM.search(body) else body


def _concatenate(parts: list[str]) -> str:
    r"""Join the parts, with a space where `\le` and `x` would otherwise become `\lex`."""
    joined: list[str] = []
    for part in filter(None, parts):
        if joined and part[0].isalpha() and _ENDS_IN_A_NAME.search(joined[-1][-40:]):
            joined.append(" ")
        joined.append(part)
    return "".join(joined)
