"""A prompt's wording, less what two copies of one problem differ in: case, spacing, styling, instructions."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from sampling.records.problem import Problem

_NUMBER = re.compile(r"[0-9][0-9]*(?:\.[0-9]+)?")
_STYLING = re.compile(
    r"\\(?:(?:left|right|displaystyle|text(?:bf|it|rm)?|math(?:bf|it|rm)|operatorname|q?quad)(?![a-z])"
    r"|[dt](?=frac)|[()\[\]!])|,(?<=\d,)(?=\d{3}(?!\d))|\{,\}|!(?<=[a-z]{3}!)|\*\*(?![\d(])"
)
_IGNORED = b" \t\n\r\f\v\0$\\{}.,;:?\"'`~"
_PLAIN = {"‘": "", "’": "", "“": "", "”": "", "−": "-", "–": "-", "—": "-"}
_TYPESET = re.compile(f"[{''.join(_PLAIN)}]")
_SENTENCE_END = re.compile(r"(?<=[.?!:])\s+|\n")
_REQUEST_FOR_A_BOX = re.compile(r"\\boxed\{+(?:\}|answer|true|false)", re.IGNORECASE)
_SAMPLE = 1000
_SHORTEST_INSTRUCTION = 16
_MOST_INSTRUCTIONS = 40


@dataclass(frozen=True, slots=True)
class Wording:
    letters: bytes
    numbers: tuple[str, ...]


def prompt_text(problem: Problem) -> str:
    """A chat is its messages less the system's, so that it matches the same question given as text."""
    prompt = problem.prompt
    return prompt if isinstance(prompt, str) else "\n".join(m.content for m in prompt if m.role != "system")


def wordings(*sets: Sequence[Problem]) -> list[list[Wording]]:
    """Each set's wordings. An instruction that is found in one set is taken out of them all."""
    instructions = sorted({text for problems in sets for text in _instructions(problems)})
    instructions = sorted(instructions, key=len, reverse=True)
    return [[_wording(prompt_text(problem), instructions) for problem in problems] for problems in sets]


def _wording(text: str, instructions: Sequence[bytes] = ()) -> Wording:
    if not text.isascii():
        text = _TYPESET.sub(lambda mark: _PLAIN[mark[0]], unicodedata.normalize("NFKC", text))
    text = _STYLING.sub("", text.lower())
    whole = letters = text.encode(errors="replace").translate(None, _IGNORED)
    for instruction in instructions:
        letters = letters.replace(instruction, b"")
    return Wording(letters or whole, tuple(_NUMBER.findall(text)))


def _instructions(problems: Sequence[Problem]) -> list[bytes]:
    """The sentences that ask for a box, or that half of the set's groups have."""
    sample = problems[:: max(len(problems) // _SAMPLE, 1)]
    groups: dict[str, set[str]] = {}
    for problem in sample:
        for sentence in _SENTENCE_END.split(prompt_text(problem)):
            groups.setdefault(sentence, set()).add(problem.group)
    common = max(len({problem.group for problem in sample}) / 2, 3)
    found = [
        _wording(sentence).letters
        for sentence in sorted(groups, key=lambda sentence: -len(groups[sentence]))
        if len(groups[sentence]) >= common or (_REQUEST_FOR_A_BOX.search(sentence) and _only_asks(sentence))
    ]
    return [letters for letters in found if len(letters) >= _SHORTEST_INSTRUCTION][:_MOST_INSTRUCTIONS]


def _only_asks(sentence: str) -> bool:
    """As against a sentence that also holds the problem."""
    return len(sentence) < 120 and not re.search(r"[\d=<>^]", sentence)
