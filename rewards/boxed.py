"""Finding the final answer in a completion."""

import re

from rewards.reasoning import END_THINK, THINK, UNKNOWN_FORMAT

# A bare \boxed at the very end is a box that the token limit cut off.
_BOX = re.compile(r"\\boxed\s*(?:\{|\Z)")
# Escapes are consumed in pairs, so that \{ is not a brace and the brace in \\{ is one.
_BRACE_OR_ESCAPE = re.compile(r"\\.|\{+|\}+", re.DOTALL)


def extract_reply(completion: str) -> str | None:
    """All that follows the reasoning, or None where that is blank or the reasoning never ends."""
    reply = UNKNOWN_FORMAT.for_graders("", completion).rpartition(END_THINK)[2]
    return None if THINK in reply else reply.strip() or None


def extract_answer(completion: str) -> str | None:
    r"""The content of the last `\boxed{…}` after the reasoning, found in linear time.

    There is no answer when the reasoning never ends, or the last box is missing, unclosed or empty.
    """
    reply = extract_reply(completion) or ""
    start = max((box.end() for box in _BOX.finditer(reply)), default=None)
    if start is None:
        return None
    depth = 1
    for token in _BRACE_OR_ESCAPE.finditer(reply, start):
        run = token[0]
        if run[0] == "{":
            depth += len(run)
        elif run[0] == "}":
            if len(run) >= depth:
                return reply[start : token.start() + depth - 1].strip() or None
            depth -= len(run)
    return None
