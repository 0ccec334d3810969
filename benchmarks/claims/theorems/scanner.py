"""Finding a document's theorems and title in one pass, so that a fault elsewhere in it costs nothing."""

import re
from collections import Counter
from dataclasses import dataclass

from benchmarks.claims.theorems import commands
from benchmarks.claims.theorems.documents import without_false_branches
from benchmarks.claims.theorems.macros import (
    COMMAND,
    DEFINERS,
    LatexCursor,
    Macro,
    default_macros,
    define,
    expand,
)
from benchmarks.claims.theorems.plain_text import OUTSIDE
from benchmarks.claims.theorems.types import UnusableStatementError

DECLARERS = frozenset(
    {"newtheorem", "spnewtheorem", "newmdtheoremenv", "newtcbtheorem", "declaretheorem"}
    | {"newenvironment", "renewenvironment", "newlist", "excludecomment", "excludeversion"}
)
_KIND = re.compile(
    r"(?:main|my|sub|intro|key)?"
    r"(?:(?P<theorem>th(?:m|eo|eor|eorem[ae]?|éorème)?|teorema|satz)|(?P<lemma>lem(?:m[ae]?)?)"
    r"|(?P<proposition>prop(?:o|n|osition|osizione)?)"
    r"|(?P<corollary>cor(?:o|ol|oll|ollary|ollaire|ollario)?|korollar))"
    r"(?:intro|star|nn|[abcx])?"
)
_NO_THEOREM = re.compile(
    r"conj|question|problem|defin|remark|example|false|wrong|pseudo|hypothes|assum|proof", re.IGNORECASE
)
_HEADING_OPTION = re.compile(r"\b(?:name|title|heading)\s*=([^,]*)")
_OPENS = re.compile(r"\\begin\s*\{([^{}]*)\}|\\([A-Za-z]+)\s*$")
_ARGUMENT = re.compile(r"\{(?:[^{}]|\{[^{}]*\}){0,300}\}")

# Of source text, which labels, layout and footnotes make longer than the statement that it gives.
LONGEST_SOURCE = 10_000
_DEEPEST_MACRO = 4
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


class EnvironmentTable:
    """What a paper's environments are for, as its declarations say.

    `standard` maps each of the paper's lists and displays to the standard one, and `excluded` ones are
    comments.
    """

    def __init__(self) -> None:
        self.standard: dict[str, str] = {}
        self.excluded: set[str] = set()
        self._kinds: dict[str, str | None] = {}
        self._arguments = {"restatable": 2, "restatable*": 2}

    def kind(self, environment: str) -> str | None:
        """Return the kind of theorem, such as `lemma`, or None. An undeclared one goes by its name."""
        return self._kinds[environment] if environment in self._kinds else _kind_of(environment)

    def opened(self, environment: str, cursor: LatexCursor) -> str | None:
        """Return the kind of theorem that begins here, and move the cursor past its number or title."""
        kind, restated = self.kind(environment), environment.startswith("restatable")
        if (kind or restated) and (count := self._arguments.get(environment)):
            cursor.option()
            arguments = [cursor.take(_ARGUMENT) or "" for _ in range(count)]
            kind = self.kind(arguments[0].strip("{ }")) if restated else kind
        return kind

    def declare(self, declarer: str, cursor: LatexCursor) -> None:
        """Read the declaration that follows one of `DECLARERS`."""
        cursor.skip("*")
        before, name, after = cursor.option() or "", (cursor.argument() or "").strip(), cursor.option() or ""
        if declarer.startswith("exclude"):
            self.excluded.add(name)
        elif declarer == "newlist":
            self.standard[name] = "enumerate"
        elif declarer.endswith("environment"):
            optional = cursor.option() is not None
            self._declare_wrapper(name, cursor.argument() or "")
            self._arguments[name] = int(after) - optional if re.fullmatch("[1-9]", after) else 0
            cursor.argument()
        elif declarer == "declaretheorem":
            heading = _HEADING_OPTION.search(f"{before},{after}")
            for environment in map(str.strip, name.split(",")):
                self._kinds[environment] = _kind_of_heading(heading[1] if heading else "", environment)
        else:
            self._kinds[name] = _kind_of_heading(cursor.argument() or "", name)
            self._arguments[name] = 2 if declarer == "newtcbtheorem" else 0

    def _declare_wrapper(self, name: str, opening: str) -> None:
        r"""Classify a `\newenvironment` by what its opening code begins or prints."""
        inner = [begun or bare for begun, bare in _OPENS.findall(opening)]
        kinds = (
            self.kind(environment)
            for environment in inner
            if environment in self._kinds or _kind_of(environment)
        )
        self._kinds[name] = None if _NO_THEOREM.search(name) else next(kinds, _kind_of_heading(opening, name))
        if inner == ["comment"]:
            self.excluded.add(name)
        elif inner and (inner[0] == "list" or inner[0] in commands.LISTS):
            self.standard[name] = "enumerate"
        elif inner and inner[-1].rstrip("*") in (*commands.DISPLAYS, "split", "aligned"):
            self.standard[name] = "align" if len(inner) > 1 else inner[0]


def _kind_of(name: str) -> str | None:
    match = _KIND.fullmatch(name.lower().rstrip("*"))
    return match.lastgroup if match else None


def _kind_of_heading(heading: str, environment: str) -> str | None:
    r"""Classify by the printed words, or else by a macro such as `\lemmaname`, or else by the name."""
    heading = re.sub(r"\\(?:begin|end)\s*\{[^{}]*\}|\\['`]|\d[.\d]{0,9} ?(?:pt|em|ex|[cm]m)", "", heading)
    words = re.findall(r"[^\W\d_]+", COMMAND.sub(" ", heading))
    names = words or [*re.findall(r"\\([a-z]+)name", heading), environment]
    return None if _NO_THEOREM.search(" ".join(names)) else next(filter(None, map(_kind_of, names)), None)


@dataclass(frozen=True)
class RawTheorem:
    """A theorem's LaTeX with the paper's macros expanded, or the `reason` that it is left out."""

    id: str
    body: str = ""
    reason: str | None = None


class TheoremScanner:
    """Scans a document into `found` and `title`. A macro means what it meant at that place in the paper."""

    def __init__(self, document: str) -> None:
        self.found: list[RawTheorem] = []
        self.title = ""
        self._macros = default_macros()
        self._environments = EnvironmentTable()
        self._counts: Counter[str] = Counter()
        self._open: tuple[str, str] | None = None  # the environment, and the kind of theorem in it
        self._body: list[str] = []
        self._budget = 100_000 + 4 * len(document)  # characters, for macros that open or close theorems
        self._walk(without_false_branches(document, with_flags=True), depth=0)
        self._close(whole=False)

    def _walk(self, text: str, depth: int) -> None:
        """Handle each command of the text in turn, and add the rest to the theorem that is open."""
        cursor, kept = LatexCursor(text), 0
        while match := COMMAND.search(text, cursor.at):
            cursor.at = match.end()
            if self._open:
                self._body.append(text[kept : match.start()])
            if (name := match[0][1:]) in ("begin", "end"):
                environment = (cursor.take(_NAME) or "").strip("{ }")
                if (name, environment) == ("end", "document"):
                    return
                consumed = self._begin(environment, cursor) if name == "begin" else self._end(environment)
            else:
                consumed = self._command(name, cursor, depth)
            if not consumed:
                cursor.at = match.end()
            kept = cursor.at if consumed else match.start()
        if self._open:
            self._body.append(text[kept:])

    def _command(self, name: str, cursor: LatexCursor, depth: int) -> bool:
        """Handle a definition, a title or a macro. Return whether it is then no part of a statement."""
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
            return macro is not None and self._apply_macro(macro, cursor, depth)
        return True

    def _apply_macro(self, macro: Macro, cursor: LatexCursor, depth: int) -> bool:
        """Apply a macro now if it hides its arguments, or opens or closes a theorem."""
        if macro.hides_arguments and not self._open:
            macro.read_arguments(cursor)
            return True
        if (
            depth == _DEEPEST_MACRO
            or self._budget < 0
            or not any(map(self._environments.kind, macro.environments))
        ):
            return False
        start = cursor.at
        body = macro.applied(cursor) or ""
        self._budget -= len(macro.body or "") + max(len(body), cursor.at - start)
        self._walk(body, depth + 1)
        return True

    def _begin(self, environment: str, cursor: LatexCursor) -> bool:
        if environment in self._environments.excluded:
            end = cursor.text.find(closing := rf"\end{{{environment}}}", cursor.at)
            cursor.at = len(cursor.text) if end < 0 else end + len(closing)
            return True
        if kind := self._environments.opened(environment, cursor):
            self._close(whole=False)
            self._open = environment, kind
            return True
        return self._use_standard_name("begin", environment)

    def _end(self, environment: str) -> bool:
        if self._open and environment == self._open[0]:
            self._close(whole=True)
            return True
        return self._use_standard_name("end", environment)

    def _use_standard_name(self, edge: str, environment: str) -> bool:
        if standard := self._open and self._environments.standard.get(environment):
            self._body.append(rf"\{edge}{{{standard}}}")
        return bool(standard)

    def _close(self, whole: bool) -> None:
        """Record the open theorem, if any. One that is not `whole` never reached its end."""
        if self._open is None:
            return
        cursor, kind = LatexCursor("".join(self._body)), self._open[1]
        self._open, self._body = None, []
        self._counts[kind] += 1
        heading = cursor.option() or ""
        label = _LABEL.search(cursor.text)
        name = " ".join(((label and label[1]) or "").split()) or f"{kind}-{self._counts[kind]}"
        if not whole or _NOT_PROVED.match(heading):
            self.found.append(RawTheorem(name, reason="not proved" if whole else "does not parse"))
        elif _HYPOTHESIS.match(heading):
            self.found.append(RawTheorem(name, reason=OUTSIDE))
        else:
            self.found.append(self._expanded(name, cursor.text[cursor.at :]))

    def _expanded(self, name: str, text: str) -> RawTheorem:
        if len(text) > LONGEST_SOURCE:
            return RawTheorem(name, reason="too long")
        try:
            return RawTheorem(name, expand(text, self._macros))
        except UnusableStatementError as reason:
            return RawTheorem(name, reason=str(reason))
