"""Which of a paper's environments hold theorems."""

import re

from benchmarks.claims.theorems import commands
from benchmarks.claims.theorems.cursor import COMMAND, Cursor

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


class Environments:
    """`standard` has the list or display that each of the paper's own stands for."""

    def __init__(self) -> None:
        self.standard: dict[str, str] = {}
        self.excluded: set[str] = set()
        self._kinds: dict[str, str | None] = {}
        self._arguments = {"restatable": 2, "restatable*": 2}

    def kind(self, environment: str) -> str | None:
        """Such as `lemma`. A class that is not at hand declares its own, which go by their names."""
        return self._kinds[environment] if environment in self._kinds else _kind_of(environment)

    def opened(self, environment: str, cursor: Cursor) -> str | None:
        """The kind of theorem that begins here, with the cursor moved past its number or title."""
        kind, restated = self.kind(environment), environment.startswith("restatable")
        if (kind or restated) and (count := self._arguments.get(environment)):
            cursor.option()
            arguments = [cursor.take(_ARGUMENT) or "" for _ in range(count)]
            kind = self.kind(arguments[0].strip("{ }")) if restated else kind
        return kind

    def declare(self, declarer: str, cursor: Cursor) -> None:
        """Reads what follows one of `DECLARERS`."""
        cursor.skip("*")
        before, name, after = cursor.option() or "", (cursor.argument() or "").strip(), cursor.option() or ""
        if declarer.startswith("exclude"):
            self.excluded.add(name)
        elif declarer == "newlist":
            self.standard[name] = "enumerate"
        elif declarer.endswith("environment"):
            optional = cursor.option() is not None
            self._wrap(name, cursor.argument() or "")
            self._arguments[name] = int(after) - optional if re.fullmatch("[1-9]", after) else 0
            cursor.argument()
        elif declarer == "declaretheorem":
            heading = _HEADING_OPTION.search(f"{before},{after}")
            for each in map(str.strip, name.split(",")):
                self._kinds[each] = _kind_of_heading(heading[1] if heading else "", each)
        else:
            self._kinds[name] = _kind_of_heading(cursor.argument() or "", name)
            self._arguments[name] = 2 if declarer == "newtcbtheorem" else 0

    def _wrap(self, name: str, opening: str) -> None:
        inner = [begun or bare for begun, bare in _OPENS.findall(opening)]
        kinds = (self.kind(each) for each in inner if each in self._kinds or _kind_of(each))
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
    r"""The printed words decide. Where there are none, a macro such as `\lemmaname` or else the name does."""
    heading = re.sub(r"\\(?:begin|end)\s*\{[^{}]*\}|\\['`]|\d[.\d]{0,9} ?(?:pt|em|ex|[cm]m)", "", heading)
    words = re.findall(r"[^\W\d_]+", COMMAND.sub(" ", heading))
    names = words or [*re.findall(r"\\([a-z]+)name", heading), environment]
    return None if _NO_THEOREM.search(" ".join(names)) else next(filter(None, map(_kind_of, names)), None)
