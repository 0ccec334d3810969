"""Finding the final answer in a completion."""

import re
from itertools import pairwise

from rewards.reasoning import END_THINK, THINK, UNKNOWN_FORMAT

_BOX = re.compile(r"\\(?:boxed|fbox|framebox)(?![A-Za-z])\s*")
# MATH writes `$\boxed 9$`. Anything more after the value would leave it unclear where the box ends.
_WITHOUT_BRACES = re.compile(r"(-?[0-9]+(?:\.[0-9]+)?|[A-Za-z])(?=\s*(?:\$|\\[)\]]|\.(?![0-9])|\Z))")
_PROSE = re.compile(r"[A-Za-z]{2}|[.,;:`'\")]")
# Escapes are consumed in pairs, so that \{ is not a brace and the brace in \\{ is one.
_BRACE_OR_ESCAPE = re.compile(r"\\.|\{+|\}+", re.DOTALL)


def extract_reply(completion: str) -> str | None:
    """All that follows the reasoning, or None where that is blank or the reasoning never ends."""
    reply = UNKNOWN_FORMAT.for_graders("", completion).rpartition(END_THINK)[2]
    return None if THINK in reply else reply.strip() or None


def extract_answer(completion: str) -> str | None:
    r"""The content of the last `\boxed{…}`, `\fbox{…}` or `\boxed 9` after the reasoning, in linear time.

    There is no answer when the reasoning never ends, or the last box is missing, unclosed or empty.
    """
    reply = extract_reply(completion) or ""
    starts = _box_starts(reply)
    return _content(reply, starts[-1], len(reply)) if starts else None


def extract_all_answers(solution: str) -> list[tuple[int, str]]:
    """The position in the reply and the content of each whole box. Of nested boxes, the innermost counts."""
    reply = extract_reply(solution) or ""
    spans = pairwise([*_box_starts(reply), len(reply)])
    return [(start, answer) for start, end in spans if (answer := _content(reply, start, end))]


def _box_starts(reply: str) -> list[int]:
    r"""Where each box's argument begins. A `\boxed` that prose only mentions, before a word, is no box."""
    return [box.end() for box in _BOX.finditer(reply) if not _PROSE.match(reply, box.end())]


def _content(reply: str, start: int, end: int) -> str | None:
    if not reply.startswith("{", start):
        bare = _WITHOUT_BRACES.match(reply, start)
        return bare[1] if bare else None
    start += 1
    depth = 1
    for token in _BRACE_OR_ESCAPE.finditer(reply, start, end):
        run = token[0]
        if run[0] == "{":
            depth += len(run)
        elif run[0] == "}":
            if len(run) >= depth:
                return reply[start : token.start() + depth - 1].strip() or None
            depth -= len(run)
    return None
