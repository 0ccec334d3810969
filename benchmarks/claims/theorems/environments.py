"""Finding a document's theorems and title in one pass, so that a fault elsewhere in it costs nothing."""

import re
from collections import Counter
from dataclasses import dataclass

from benchmarks.claims.theorems.cursor import COMMAND, Cursor
from benchmarks.claims.theorems.hidden import without_false_branches
from benchmarks.claims.theorems.macros import DEFINERS, Macro, define, expand, usual_macros
from benchmarks.claims.theorems.theorem import LeftOut

# Of source text. Labels, layout and footnotes make it longer than the statement that it gives.
_LONGEST_BODY = 10_000
_DECLARERS = ("newtheorem", "spnewtheorem", "newmdtheoremenv", "newtcbtheorem", "declaretheorem")
_KINDS = {
    "theorem": r"th(?:m|eo|eor|eorem[ae]?|éorème)?|teorema|satz",
    "lemma": r"lem(?:m[ae]?)?",
    "proposition": r"prop(?:o|n|osition|osizione)?",
    "corollary": r"cor(?:o|ol|oll|ollary|ollaire|ollario)?|korollar",
}
_KIND = re.compile(
    "(?:main|my|sub|intro|key)?(?:"
    + "|".join(f"(?P<{kind}>{names})" for kind, names in _KINDS.items())
    + ")(?:intro|star|nn|[abcx])?"
)
_UNPROVED = re.compile(r"conj|question|problem|defin|remark|example|false|wrong|pseudo|hypothes|assum")
_NAME_OPTION = re.compile(r"\b(?:name|title|heading)\s*=([^,]*)")
_EDGE = re.compile(r"\\(begin|end)\s*\{([^{}]*)\}")
_LABEL = re.compile(r"\\label\s*(?:\[\w*\])?\{([^{}]*)\}|\\begin\b|\\item\b|\\\[|\$\$")


@dataclass(frozen=True)
class Found:
    """A theorem's body with the paper's macros expanded, or the reason that it has none."""

    id: str
    body: str | LeftOut


class Scan:
    """`found` and `title` are the results. Each macro means what it meant at that place in the paper."""

    def __init__(self, document: str) -> None:
        self.found: list[Found] = []
        self.title: str | None = None
        self._macros = usual_macros()
        self._environments: dict[str, str | None] = {}  # the kind of each that the paper declares
        self._lists: dict[str, str] = {}  # the standard environment that each of the paper's own opens
        self._excluded: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._open: tuple[str, str] | None = None  # the environment, and the kind of theorem in it
        self._body: list[str] = []
        self._allowance = 100_000 + 2 * len(document)  # characters that macros may add outside theorems
        self._walk(without_false_branches(document), depth=0)
        self._close(whole=False)

    def _walk(self, text: str, depth: int) -> None:
        cursor, kept = Cursor(text), 0
        while match := COMMAND.search(text, cursor.at):
            cursor.at = match.end()
            if self._open:
                self._body.append(text[kept : match.start()])
            name, macro = match[0][1:], self._macros.get(match[0][1:])
            if macro and macro.body and macro.body[1:] in DEFINERS:  # as in \newcommand{\nc}{\newcommand}
                name = macro.body[1:]
            if name in ("begin", "end"):
                environment = (cursor.argument() or "").strip()
                if (name, environment) == ("end", "document"):
                    return
                used = self._begin(environment, cursor) if name == "begin" else self._end(environment)
            else:
                used = self._declaration(name, cursor) or bool(macro and self._use(macro, cursor, depth))
            if not used:
                cursor.at = match.end()
            kept = cursor.at if used else match.start()
        if self._open:
            self._body.append(text[kept:])

    def _use(self, macro: Macro, cursor: Cursor, depth: int) -> bool:
        """Applies a macro now if it hides its arguments, or opens or closes a theorem."""
        if macro.body is None or depth > 3 or self._allowance < 0:
            return False
        self._allowance -= len(macro.body) // 10
        hides = macro.arguments and "#" not in macro.body and not self._open
        if not hides and not any(self._kind(edge[2]) for edge in _EDGE.finditer(macro.body)):
            return False
        start = cursor.at
        body = macro.applied(cursor)
        self._allowance -= (
            len(macro.body) if hides and body is not None else cursor.at - start + len(body or "")
        )
        if body is not None and not hides:
            self._walk(body, depth + 1)
        return body is not None

    def _declaration(self, name: str, cursor: Cursor) -> bool:
        if name in DEFINERS:
            define(name, cursor, self._macros)
        elif name in _DECLARERS:
            self._declare(name, cursor)
        elif name in ("newenvironment", "renewenvironment"):
            cursor.skip("*")
            environment, _, _ = cursor.argument() or "", cursor.option(), cursor.option()
            self._wrap(environment, cursor.argument() or "")
            cursor.argument()
        elif name == "excludecomment":
            self._excluded.add(cursor.argument() or "")
        elif name in ("title", "icmltitle"):
            cursor.option()
            title = self._expanded(cursor.argument() or "")
            self.title = self.title or (title if isinstance(title, str) else None)
        else:
            return False
        return True

    def _declare(self, declarer: str, cursor: Cursor) -> None:
        cursor.skip("*")
        options, environment = cursor.option() or "", (cursor.argument() or "").strip()
        options += "," + (cursor.option() or "")
        if declarer == "declaretheorem":
            heading = named[1] if (named := _NAME_OPTION.search(options)) else environment
        else:
            heading = cursor.argument() or ""
        self._environments[environment] = _kind_of_heading(heading, environment)

    def _wrap(self, environment: str, opening: str) -> None:
        inner = next((edge[2] for edge in _EDGE.finditer(opening) if edge[1] == "begin"), "")
        if inner in ("enumerate", "itemize", "list"):
            self._lists[environment] = "enumerate"
        elif inner == "comment":
            self._excluded.add(environment)
        elif kind := self._kind(inner) or _kind_of_heading(opening, environment):
            self._environments[environment] = None if _UNPROVED.search(environment.lower()) else kind

    def _kind(self, environment: str) -> str | None:
        """A class that is not at hand declares its own, which go by their names."""
        if environment in self._environments:
            return self._environments[environment]
        match = _KIND.fullmatch(environment.lower().rstrip("*"))
        return match.lastgroup if match else None

    def _begin(self, environment: str, cursor: Cursor) -> bool:
        if environment in self._excluded:
            end = cursor.text.find(rf"\end{{{environment}}}", cursor.at)
            cursor.at = len(cursor.text) if end < 0 else end + len(rf"\end{{{environment}}}")
            return True
        if environment in self._lists and self._open:
            self._body.append(r"\begin{enumerate}")
            return True
        if environment == "restatable":
            cursor.option()
            kind, _ = self._kind(cursor.argument() or ""), cursor.argument()
        else:
            kind = self._kind(environment)
        if kind:
            self._close(whole=False)
            self._open = environment, kind
        return bool(kind)

    def _end(self, environment: str) -> bool:
        if self._open and environment == self._open[0]:
            self._close(whole=True)
        elif self._open and environment in self._lists:
            self._body.append(r"\end{enumerate}")
        else:
            return False
        return True

    def _close(self, whole: bool) -> None:
        if self._open is None:
            return
        cursor, kind = Cursor("".join(self._body)), self._open[1]
        self._open, self._body = None, []
        self._counts[kind] += 1
        heading = cursor.option() or ""
        body = cursor.text[cursor.at :]
        label = _LABEL.search(f"{heading} {body}")  # one after a list or a display has begun is theirs
        name = " ".join(label[1].split()) if label and label[1] else f"{kind}-{self._counts[kind]}"
        if not whole:
            self.found.append(Found(name, LeftOut("does not parse")))
        elif re.match(r"\W*(?:conjectur|false\b|wrong\b|open\b(?! map))", heading.lower()):
            self.found.append(Found(name, LeftOut("not proved")))
        else:
            self.found.append(Found(name, self._expanded(body)))

    def _expanded(self, text: str) -> str | LeftOut:
        try:
            return LeftOut("too long") if len(text) > _LONGEST_BODY else expand(text, self._macros)
        except LeftOut as reason:
            return reason.with_traceback(None)


def _kind_of_heading(heading: str, environment: str) -> str | None:
    r"""The printed heading decides, unless it is a macro such as `\theoremname`."""
    words = re.findall(
        r"[^\W\d_]+", COMMAND.sub("", re.sub(r"\\['`]|[{}]", lambda m: " " * (m[0] in "{}"), heading)).lower()
    )
    if _UNPROVED.search(" ".join(words)):
        return None
    names = words or [*re.findall(r"\\([a-z]+)name", heading), environment.lower().rstrip("*")]
    return next((match.lastgroup for name in names if (match := _KIND.fullmatch(name))), None)
