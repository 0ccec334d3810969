"""Reading a command's arguments from text that need not parse as a whole."""

import re

COMMAND = re.compile(r"\\(?:[A-Za-z@]+|.)", re.DOTALL)
_TOKEN = re.compile(rf"{COMMAND.pattern}|[^}}]", re.DOTALL)
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_SPACE = re.compile(r"\s*")
_CITING = re.compile(r"\\cite[a-z]*\s*(?:\[[^\[\]]*\]\s*)?\[[^\[\]]*\Z")
_LONGEST_OPTION = 1000


class Cursor:
    """Each method returns None, and stays where it is, if what it reads does not come next."""

    def __init__(self, text: str, at: int = 0) -> None:
        self.text, self.at = text, at
        # Without this, each brace that is never closed would cost a pass over the rest of the text.
        self._closing: dict[int, int | None] = {}

    def take(self, pattern: re.Pattern[str]) -> str | None:
        match = pattern.match(self.text, self._next())
        if match:
            self.at = match.end()
        return match[0] if match else None

    def skip(self, character: str) -> bool:
        if found := self.text.startswith(character, start := self._next()):
            self.at = start + 1
        return found

    def argument(self) -> str | None:
        """What is in the next braces, or else the next token."""
        start = self._next()
        if not self.text.startswith("{", start):
            return self.take(_TOKEN)
        return self._inside(start, self._close(start))

    def option(self) -> str | None:
        """What is in the next square brackets."""
        start = self._next()
        if not self.text.startswith("[", start):
            return None
        end = start
        while (end := self.text.find("]", end + 1, start + _LONGEST_OPTION)) > 0:
            closed = self.text.count("{", start, end) <= self.text.count("}", start, end)
            if closed and not _CITING.search(self.text, start, end):  # as in [Smith \cite[Lemma 1]{s}]
                return self._inside(start, end)
        return None

    def _next(self) -> int:
        space = _SPACE.match(self.text, self.at)
        return space.end() if space else self.at

    def _inside(self, start: int, end: int | None) -> str | None:
        if end is None:
            return None
        self.at = end + 1
        return self.text[start + 1 : end]

    def _close(self, start: int) -> int | None:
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
