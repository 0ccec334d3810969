"""The text that all of a benchmark's prompts share, so that a reader is shown what differs."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

_PREVIEW = 240
_WORTH_FOLDING = 160
# After a line, and before a chat template's token.
_BREAK = re.compile(r"(?<=\n)|(?=<[|｜])")


@dataclass(frozen=True)
class Frame:
    """The whole lines with which every prompt opens and closes: a system prompt, examples, an instruction."""

    opening: str
    closing: str

    @classmethod
    def of(cls, prompts: Iterable[str]) -> "Frame":
        lines = [_BREAK.split(prompt) for prompt in set(prompts) if prompt]
        if len(lines) < 2:
            return cls("", "")
        opening = _shared(lines)
        closing = _shared([own[len(opening) :][::-1] for own in lines])
        return cls("".join(opening), "".join(reversed(closing)))

    def preview(self, prompt: str) -> str:
        own = prompt.removeprefix(self.opening).removesuffix(self.closing) or prompt
        return " ".join(own[:_PREVIEW].split())

    def fold(self, prompt: str) -> tuple[str, str]:
        """The part of a prompt to fold away, and the rest."""
        if len(self.opening) < _WORTH_FOLDING or not prompt.startswith(self.opening):
            return "", prompt
        return self.opening, prompt.removeprefix(self.opening)


def _shared(lines: Sequence[Sequence[str]]) -> list[str]:
    return [same[0] for same in takewhile(lambda own: len(set(own)) == 1, zip(*lines, strict=False))]
