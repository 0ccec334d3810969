"""Numbering a statement's items, so that what it says of "(2)" or "(b)" still points at the right one."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from string import ascii_lowercase

_ROMAN = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x", "xi", "xii")
_COUNTER = re.compile(r"\(?(?:\d+|[a-z]|[ivx]+)[.)]?|[-–—•*]|\$\\bullet\$")
_OPTIONS = re.compile(r"(?:\\item|\\begin\{\w+\})\s*\[[^\[\]]*\]")
_PENDING = re.compile("(\\()?\ue003([^\ue003\ue004]*)\ue004(?(1)\\))")


class Numbering:
    """Items are (1), (2), … and those inside them (a), (b), …, unless the words name them otherwise."""

    def __init__(self, latex: str) -> None:
        words = _OPTIONS.sub("", latex)
        self._styles: list[Sequence[str]] = [(), ascii_lowercase, _ROMAN]
        if len(re.findall(r"\\begin\{(?:enum|item)", latex)) < 2:
            if re.search(r"[\s~{$]\((?:i|ii|iii|iv)\)", words):
                self._styles[0] = _ROMAN
            elif re.search(r"[\s~{]\([a-d]\)", words):
                self._styles[0] = ascii_lowercase
        self._counts: list[int] = []
        self._marker = ""
        self._labels: dict[str, str] = {}

    @contextmanager
    def inside_a_list(self) -> Iterator[None]:
        outer = self._marker
        self._counts.append(0)
        yield
        self._counts.pop()
        self._marker = outer

    def item(self, own: str) -> str:
        """The next marker. An item's own one is kept if it is a name, such as (H1), and no mere counter."""
        self._counts = self._counts or [0]
        self._counts[-1] += 1
        count, style = self._counts[-1], self._styles[min(len(self._counts), 3) - 1]
        counter = style[count - 1] if count <= len(style) else count
        self._marker = own if own and not _COUNTER.fullmatch(own) else f"({counter})"
        return self._marker

    def label(self, name: str) -> None:
        if self._marker:
            self._labels[name] = self._marker

    def reference(self, name: str) -> str:
        """A stand-in until `resolved`, since the label may come later."""
        return f"\ue003{name}\ue004"

    def resolved(self, text: str, otherwise: str) -> str:
        def marker(match: re.Match[str]) -> str:
            return self._labels.get(match[2], otherwise)

        return _PENDING.sub(marker, text)
