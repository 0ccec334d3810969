"""Numbering a statement's items, so that what it says of "(2)" or "(b)" still points at the right one."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from string import ascii_lowercase

# What comes after a marker that the words mention, and not after one that begins an item.
MENTIONED = r"(?:[,.;)–-]|\s*$|\s*(?:and|or|holds?|is|are|be|impl\w+|fails?|above)\b)"

_ROMAN = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x", "xi", "xii")
_COUNTER = re.compile(r"\$?\(?(\d+|[a-z]|[ivx]+)[.)]?\$?|[-–—•*]|\$\\bullet\$")
_OPTIONS = re.compile(r"(?:\\item|\\begin\{\w+\})\s*\[[^\[\]]*\]")
_MENTION = re.compile(rf"[\s~{{]\$?\((\d|[a-f]|[iv]{{1,3}})\)[$}}]?(?={MENTIONED}|\s*\$?\s*\\(?:[RL]|i[mf]))")
_PENDING = re.compile("(\\()?\ue003([^\ue003\ue004]*)\ue004(?(1)\\))")


@dataclass
class _List:
    style: Sequence[str]
    count: int = 0


class Numbering:
    """Items are (1), (2), … and those inside them (a), (b), …, unless the words name them otherwise."""

    def __init__(self, latex: str) -> None:
        self._mentioned = set(_MENTION.findall(_OPTIONS.sub("", latex)))
        self._only_list = len(re.findall(r"\\begin\{(?:enum|item)", latex)) < 2
        self._referenced = set(re.findall(r"ref\{([^{}]*)\}", latex))
        self._signs = [r"\ast", r"\dagger", r"\ddagger"]
        self._lists: list[_List] = []
        self._marker = ""
        self._labels: dict[str, str] = {}

    @contextmanager
    def inside_a_list(self, options: str) -> Iterator[None]:
        """`options` are those of the list, such as `(i)` or `label=(\\alph*)`."""
        style: Sequence[str] = ((), ascii_lowercase, _ROMAN)[min(len(self._lists), 2)]
        for own, declared in ((ascii_lowercase, r"\\alph|\ba\b"), (_ROMAN, r"\\roman|\bi\b")):
            # The only list may have been given its style in the preamble.
            if self._mentioned & set(own[:6]) and (self._only_list or re.search(declared, options)):
                style = own
        outer = self._marker
        self._lists.append(_List(style))
        yield
        self._lists.pop()
        self._marker = outer

    def item(self, own: str) -> str:
        """The next marker. An item's own one is kept if it is a name, such as (H1), or may be mentioned."""
        self._lists = self._lists or [_List(())]
        last, counter = self._lists[-1], _COUNTER.fullmatch(own)
        last.count += 1
        if own and not counter:
            self._marker = own
        elif counter and counter[1] and self._mentioned:
            self._marker = f"({counter[1]})"
        else:
            self._marker = f"({last.style[last.count - 1] if last.count <= len(last.style) else last.count})"
        return self._marker

    def label(self, name: str) -> None:
        if self._marker:
            self._labels[name] = self._marker

    def sign(self, equation: str) -> str | None:
        """What to call an equation, if the statement refers to it. A number could be taken for an item's."""
        label = re.search(r"\\label\{([^{}]*)\}", equation)
        if not (label and label[1] in self._referenced and self._signs):
            return None
        sign = f"({self._signs.pop(0)})"
        self._labels[label[1]] = f"${sign}$"
        return sign

    def reference(self, name: str) -> str:
        """A stand-in until `resolved`, since the label may come later."""
        return f"\ue003{name}\ue004"

    def resolved(self, text: str, otherwise: str) -> str:
        return _PENDING.sub(lambda match: self._labels.get(match[2], otherwise), text)
