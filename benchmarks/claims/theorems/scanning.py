"""Finding a document's theorems and title in one pass, so that a fault elsewhere in it costs nothing."""

import re
from collections import Counter
from dataclasses import dataclass

from benchmarks.claims.theorems.cursor import COMMAND, Cursor
from benchmarks.claims.theorems.declarations import DECLARERS, Environments
from benchmarks.claims.theorems.hidden import without_false_branches
from benchmarks.claims.theorems.macros import DEFINERS, Macro, define, expand, usual_macros
from benchmarks.claims.theorems.rendering import OUTSIDE
from benchmarks.claims.theorems.theorem import LeftOut

# Of source text, which labels, layout and footnotes make longer than the statement that it gives.
LONGEST_SOURCE = 10_000
_DEEPEST = 4
_NAME = re.compile(r"\{[^{}]{1,80}\}")
# A label after a list or a display has begun is theirs.
_LABEL = re.compile(r"\\label\s*(?:\[\w*\])?\{([^{}]*)\}|\\begin\b|\\item\b|\\\[|\$\$")
_NOT_PROVED = re.compile(
    r"\W*(?:conjectur|false\b|wrong\b|open (?:problem|question))"
    r"|.*\b(?:informal|heuristic|conditional on|assuming|G?RH)\b",  # its words claim more than was proved
    re.IGNORECASE | re.DOTALL,
)
# The statement may hold only under what its heading says: "$n > 2$", "The case $p$ odd".
_HYPOTHESIS = re.compile(
    r"\W*\$[^$]*(?:[=<>]|\\(?:[lg]eq?|neq?)\b)[^$]*\$\W*\Z|\W*(?:when|if|for) \$"
    r"|(?=.*\$).*(?<!-)\bcase\b",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class Found:
    """A theorem's body with the paper's macros expanded, or the reason that it has none."""

    id: str
    body: str = ""
    reason: str | None = None


class Scan:
    """`found` and `title` are the results. Each macro means what it meant at that place in the paper."""

    def __init__(self, document: str) -> None:
        self.found: list[Found] = []
        self.title = ""
        self._macros = usual_macros()
        self._environments = Environments()
        self._counts: Counter[str] = Counter()
        self._open: tuple[str, str] | None = None  # the environment, and the kind of theorem in it
        self._body: list[str] = []
        self._allowance = 100_000 + 4 * len(document)  # characters, for macros that open or close theorems
        self._walk(without_false_branches(document, with_flags=True), depth=0)
        self._close(whole=False)

    def _walk(self, text: str, depth: int) -> None:
        cursor, kept = Cursor(text), 0
        while match := COMMAND.search(text, cursor.at):
            cursor.at = match.end()
            if self._open:
                self._body.append(text[kept : match.start()])
            if (name := match[0][1:]) in ("begin", "end"):
                environment = (cursor.take(_NAME) or "").strip("{ }")
                if (name, environment) == ("end", "document"):
                    return
                used = self._begin(environment, cursor) if name == "begin" else self._end(environment)
            else:
                used = self._command(name, cursor, depth)
            if not used:
                cursor.at = match.end()
            kept = cursor.at if used else match.start()
        if self._open:
            self._body.append(text[kept:])

    def _command(self, name: str, cursor: Cursor, depth: int) -> bool:
        """Whether the command has been dealt with, and so is no part of a statement."""
        macro = self._macros.get(name)
        if macro and macro.alias in (*DEFINERS, *DECLARERS):  # as after \newcommand{\nc}{\newcommand}
            name = macro.alias
        if name in DEFINERS:
            define(name, cursor, self._macros)
        elif name in DECLARERS:
            self._environments.declare(name, cursor)
        elif name in ("title", "icmltitle"):
            cursor.option()
            title = cursor.argument() or ""
            self.title = self.title or self._expanded("title", title).body
        else:
            return macro is not None and self._use(macro, cursor, depth)
        return True

    def _use(self, macro: Macro, cursor: Cursor, depth: int) -> bool:
        """Applies a macro now if it hides its arguments, or opens or closes a theorem."""
        if macro.hides and not self._open:
            macro.read_arguments(cursor)
            return True
        if depth == _DEEPEST or self._allowance < 0 or not any(map(self._environments.kind, macro.edges)):
            return False
        start = cursor.at
        body = macro.applied(cursor) or ""
        self._allowance -= len(macro.body or "") + max(len(body), cursor.at - start)
        self._walk(body, depth + 1)
        return True

    def _begin(self, environment: str, cursor: Cursor) -> bool:
        if environment in self._environments.excluded:
            end = cursor.text.find(closing := rf"\end{{{environment}}}", cursor.at)
            cursor.at = len(cursor.text) if end < 0 else end + len(closing)
            return True
        if kind := self._environments.opened(environment, cursor):
            self._close(whole=False)
            self._open = environment, kind
            return True
        return self._rename("begin", environment)

    def _end(self, environment: str) -> bool:
        if self._open and environment == self._open[0]:
            self._close(whole=True)
            return True
        return self._rename("end", environment)

    def _rename(self, edge: str, environment: str) -> bool:
        if standard := self._open and self._environments.standard.get(environment):
            self._body.append(rf"\{edge}{{{standard}}}")
        return bool(standard)

    def _close(self, whole: bool) -> None:
        if self._open is None:
            return
        cursor, kind = Cursor("".join(self._body)), self._open[1]
        self._open, self._body = None, []
        self._counts[kind] += 1
        heading = cursor.option() or ""
        label = _LABEL.search(cursor.text)
        name = " ".join(((label and label[1]) or "").split()) or f"{kind}-{self._counts[kind]}"
        if not whole or _NOT_PROVED.match(heading):
            self.found.append(Found(name, reason="not proved" if whole else "does not parse"))
        elif _HYPOTHESIS.match(heading):
            self.found.append(Found(name, reason=OUTSIDE))
        else:
            self.found.append(self._expanded(name, cursor.text[cursor.at :]))

    def _expanded(self, name: str, text: str) -> Found:
        if len(text) > LONGEST_SOURCE:
            return Found(name, reason="too long")
        try:
            return Found(name, expand(text, self._macros))
        except LeftOut as reason:
            return Found(name, reason=str(reason))
