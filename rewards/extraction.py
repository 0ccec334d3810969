"""Finding the final answer in a completion: in its last box, or wherever the prompt asked for it.

The requested format is recognised from the prompt's text alone, so a stored sample is graded again just as it
was in training.
"""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

from rewards.reasoning import END_THINK, THINK, UNKNOWN_FORMAT

_BOX = re.compile(r"\\(?:boxed|fbox|framebox)(?![A-Za-z])\s*")
# MATH writes `$\boxed 9$`. Anything more after the value would leave it unclear where the box ends.
_WITHOUT_BRACES = re.compile(r"(-?[0-9]+(?:\.[0-9]+)?|[A-Za-z])(?=\s*(?:\$|\\[)\]]|\.(?![0-9])|\Z))")
_PROSE = re.compile(r"[A-Za-z]{2}|[.,;:`'\")]")
# Escapes are consumed in pairs, so that \{ is not a brace and the brace in \\{ is one.
_BRACE_OR_ESCAPE = re.compile(r"\\.|\{+|\}+", re.DOTALL)

# The patterns from here on read a prompt.
VERDICT_BOX = re.compile(r"\\boxed\{+(\\text\{)?(true|false|yes|no)\b", re.IGNORECASE)
# A puzzle may hold a box of its own, as in `3 + \boxed{x} = 5`, so not every box is a request for one.
REQUEST_FOR_A_BOX = re.compile(
    r"\b(answer|result|verdict|reply|respond|put|output)[^.\n]{0,80}\\boxed|\\boxed\{+(\}|answer)",
    re.IGNORECASE,
)

_ANSWER = r"(?:answer|result|verdict|solution|output|label|choice|option|letter|number|conclusion|prediction)"
# Only an order counts, since the people in a puzzle may write one number on a board.
_ORDER = r"(?:(?<![a-z] )|(?<=please )|(?<=must )|(?<=should )|(?<=then ))"
_WRITE = (
    rf"{_ORDER}(?:put|give|write|provide|return|output|reply|respond|answer|print|state|format|wrap|enclose)"
)
_END = rf"{_ORDER}(?:end|finish|conclude)"
_LABEL = rf"(?:(?:final|correct|best|exact) )?(?:answer is\b|{_ANSWER}:)|final:"
_QUOTE = r"(?<![\w.?!])[\"'`“‘]"
_SENTENCE = r"[^.?\n]{0,60}"

# Three ways to ask for tags: `<answer>` anywhere, "the answer in <any_tag>", and `<result>…</result>`.
_TAGS = re.compile(
    r"(<(?:final[_ -]?)?(?:answer|ans)>|\[(?:final_)?answer\](?=[^\[]{0,80}\[/))"
    rf"|\b{_ANSWER}\b[^.?\n<]{{0,60}}\b(?:in|inside|within|between|with|using|into|as|form|format)\b"
    r"[a-z :\"'`]{0,20}(<(?!think|reason)[a-z_]{2,30}>)"
    rf"|(<(?:final\w*|{_ANSWER})>)(?=[\s.…]*</|`? tags?\b| and </)",
    re.IGNORECASE,
)
_HASHES = re.compile(
    rf"{_QUOTE}####|#### ?[<\[{{$]|\b(?:after|with|by|as|form|format|write|writing):?\s+(?:a |the )?####",
    re.IGNORECASE,
)
# A label such as `Answer:` is asked for if it is quoted, follows "with" or the like, or has a placeholder.
_LABELLED_LINE = re.compile(
    rf"(?:{_QUOTE}(?:[a-z]+,? ){{0,3}}?"
    rf"|\b(?:form|format|after|with|line|as|by|write|writing)\W{{1,5}}(?:the )?)"
    rf"({_LABEL})|\b({_LABEL})\** ?(?:<[a-z]|\[[a-z]{{3}}|\{{[a-z]{{3}}|\$(?:answer|letter))",
    re.IGNORECASE,
)
_OTHER_LABEL = re.compile(
    rf"\b{_END}\b{_SENTENCE}\bwith:?\s+(?:{_QUOTE}([a-z][\w ]{{0,20}}[:=])|(?-i:([A-Z_]{{2,20}}[:=])))",
    re.IGNORECASE,
)
_LAST_LINE = re.compile(
    rf"\b{_WRITE}\b{_SENTENCE}\b(?:on|in|as) (?:the|your) (?:last|final) line", re.IGNORECASE
)
_BOLD = re.compile(r"\b(?:answer|result) (?:in|between|with) \**(?:bold|double asterisks)", re.IGNORECASE)
_JSON_KEY = re.compile(rf"[\"']((?:final_?)?{_ANSWER})[\"'] ?:", re.IGNORECASE)
_DOUBLE_BRACKETS = re.compile(
    rf"\b{_ANSWER}\b{_SENTENCE}(?:double (?:square )?brackets|\[\[[a-z. ]{{1,20}}\]\])", re.IGNORECASE
)
_NOTHING_ELSE = re.compile(
    rf"\b{_WRITE} (?:with |using )?(?:(?:only|just) (?:with )?(?:[\w'’]+ ){{0,3}}?"
    rf"(?:{_ANSWER}|word|integer|digits?|yes|true)\b|(?<=with )(?:a single|one) (?:word|letter|number)\b"
    rf"|(?:[\w'’]+ ){{0,3}}?(?:{_ANSWER}|no|false),? (?:only(?=[.:\n]|$)|and nothing else)"
    rf"|the option\b{_SENTENCE} directly)",
    re.IGNORECASE,
)
_UNREADABLE = re.compile(
    rf"\b{_WRITE}\b{_SENTENCE}\b(?:in|as|with|inside|within) (?:an? )?(?:valid )?"
    r"(?:json|yaml|xml|code block|code fence)\b"
    rf"|\b{_ORDER}(?:enclose|wrap|surround) (?:the|your) (?:final )?answer (?:in|with|between)\b{_SENTENCE}"
    rf"|\b{_END} (?:the|your) (?:reply|response) with\b{_SENTENCE}",
    re.IGNORECASE,
)
_JSON_VALUE = re.compile(r'\s*("(?:[^"\\]|\\.)*"|[^,}\n]*)')
_PROMPT_COLUMNS = ("prompt", "question", "problem", "input", "messages")


def extract_reply(completion: str) -> str | None:
    """Return all that follows the reasoning, or None if that is blank or the reasoning never ends."""
    reply = UNKNOWN_FORMAT.for_graders("", completion).rpartition(END_THINK)[2]
    return None if THINK in reply else reply.strip() or None


def extract_answer(completion: str) -> str | None:
    r"""Return the content of the last `\boxed{…}`, `\fbox{…}` or `\boxed 9` after the reasoning.

    The result is None if the reasoning never ends, or the last box is missing, unclosed or empty. This takes
    linear time on any text.
    """
    reply = extract_reply(completion) or ""
    starts = _box_starts(reply)
    return _box_content(reply, starts[-1], len(reply)) if starts else None


def extract_all_answers(solution: str) -> list[tuple[int, str]]:
    """Return the position in the reply and the content of each whole box. Of nested ones, the innermost."""
    reply = extract_reply(solution) or ""
    spans = pairwise([*_box_starts(reply), len(reply)])
    return [(start, answer) for start, end in spans if (answer := _box_content(reply, start, end))]


def _box_starts(reply: str) -> list[int]:
    r"""Return where each box's argument begins. A `\boxed` that prose only mentions is not a box."""
    return [box.end() for box in _BOX.finditer(reply) if not _PROSE.match(reply, box.end())]


def _box_content(reply: str, start: int, end: int) -> str | None:
    """Return what the box at `start` holds, or None if it is empty or is not closed before `end`."""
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


_ANSWER_WORDS = [*re.findall("[a-z]+", _ANSWER), "final"]
_SOON_AN_ANSWER = rf" (?:[\w'’]+ ){{0,4}}?(?:{_ANSWER}|word|integer|digit|yes|true)"
# The patterns above take half a millisecond for a long prompt, and every training prompt is searched.
# Whatever one of them matches also holds one of its clues, which start with a literal and so are found fast.
_CLUES = {
    pattern: [re.compile(clue) for clue in clues]
    for pattern, clues in {
        _TAGS: [r"<[\w -]+>", r"\[(?:final_)?answer\]"],
        _HASHES: ["####"],
        _JSON_KEY: [r""":(?:(?<=["']:)|(?<=["'] :))"""],
        _DOUBLE_BRACKETS: ["brackets", r"\[\["],
        _LABELLED_LINE: ["answer is", f":(?:{'|'.join(f'(?<={word}:)' for word in _ANSWER_WORDS)})"],
        _OTHER_LABEL: [r"""with:?\s+(?:["'`“‘]|[a-z_]{2,20}[:=])"""],
        _BOLD: ["bold", "double asterisks"],
        _LAST_LINE: ["line(?:(?<=last line)|(?<=final line))"],
        _NOTHING_ELSE: [
            rf"only(?:[.:\n]|$|{_SOON_AN_ANSWER})",
            f"just{_SOON_AN_ANSWER}",
            "with (?:a single|one) ",
            "nothing else",
            "directly",
        ],
        _UNREADABLE: ["json", "yaml", "xml", "code ", "wrap", "enclose", "surround", "re(?:ply|sponse) with"],
    }.items()
}


@lru_cache(maxsize=1)  # one prompt is tested for several patterns in a row
def _lower_case(prompt: str) -> str:
    """Return the prompt in lower case, with the three letters that `re.IGNORECASE` also takes for i and s."""
    return prompt.replace("İ", "i").replace("ı", "i").replace("ſ", "s").lower()


def _prefiltered(pattern: re.Pattern[str], prompt: str) -> str:
    """Return the prompt if it holds one of the pattern's clues, and otherwise "", which nothing matches."""
    lower = _lower_case(prompt)
    for clue in _CLUES[pattern]:
        if clue.search(lower):
            return prompt
    return ""


@dataclass(frozen=True)
class AnswerFormat:
    """A place where a prompt asks for its answer, such as a box, a pair of tags or a JSON key.

    `read` takes the reply after its reasoning, and returns the answer, or None if the reply lacks that place.
    `opening` and `closing` are what a reply writes on either side of its answer.
    """

    read: Callable[[str], str | None]
    opening: str = ""
    closing: str = ""


BOX = AnswerFormat(extract_answer, r"\boxed{", "}")
WHOLE_REPLY = AnswerFormat(lambda reply: extract_answer(reply) or reply)


@lru_cache(maxsize=1024)
def requested_formats(prompt: str) -> tuple[AnswerFormat, ...]:
    """Return the places where the prompt asks for its answer, in the order in which to look."""
    box = [BOX] if REQUEST_FOR_A_BOX.search(prompt) or VERDICT_BOX.search(prompt) else []
    other = other_format(prompt)
    return (*box, other) if other else tuple(box)


def other_format(prompt: str) -> AnswerFormat | None:
    """Return the place other than a box where the prompt asks for its answer, if there is one."""
    if tags := list(_TAGS.finditer(_prefiltered(_TAGS, prompt))):
        # `<answer>` outranks other tags, as in a request for a `<solution>` and then an `<answer>`.
        named = [tag[1] for tag in tags if tag[1]] or [tag[2] or tag[3] for tag in tags]
        return _between_markers(named[-1], f"{named[-1][0]}/{named[-1][1:]}")
    if _HASHES.search(_prefiltered(_HASHES, prompt)):
        return AnswerFormat(partial(_rest_of_line, re.compile("#{4,}")), "#### ")
    if key := _json_key(prompt):
        pattern = re.compile(f'"{key}" ?:', re.IGNORECASE)
        return AnswerFormat(partial(_json_value, pattern), f'{{"{key}": "', '"}')
    if _DOUBLE_BRACKETS.search(_prefiltered(_DOUBLE_BRACKETS, prompt)):
        return _between_markers("[[", "]]")
    if lines := _LABELLED_LINE.findall(_prefiltered(_LABELLED_LINE, prompt)) or _OTHER_LABEL.findall(
        _prefiltered(_OTHER_LABEL, prompt)
    ):
        label = "".join(lines[-1])
        marker = re.escape(label).replace(":", r"\**:") + (r"\b\**:?" if label[-1].isalpha() else "")
        return AnswerFormat(partial(_rest_of_line, re.compile(rf"\b{marker}", re.IGNORECASE)), f"{label} ")
    if _BOLD.search(_prefiltered(_BOLD, prompt)):
        return AnswerFormat(_last_bold, "**", "**")
    if _LAST_LINE.search(_prefiltered(_LAST_LINE, prompt)):
        return AnswerFormat(lambda reply: extract_answer(reply) or reply.rpartition("\n")[2].strip("* "))
    return WHOLE_REPLY if _NOTHING_ELSE.search(_prefiltered(_NOTHING_ELSE, prompt)) else None


def unreadable_request(prompt: str) -> str | None:
    """Return the prompt's words if it asks for a format, such as JSON, with no place for the answer."""
    request = _UNREADABLE.search(_prefiltered(_UNREADABLE, prompt))
    return request[0] if request and not requested_formats(prompt) else None


def prompt_of(row: Mapping[str, Any]) -> str:
    """Return the text of a stored row's system message and prompt, which may be a chat."""
    prompt = next(filter(None, map(row.get, _PROMPT_COLUMNS)), "")
    if isinstance(prompt, list):
        prompt = "\n".join(str(turn.get("content")) for turn in prompt if isinstance(turn, dict))
    return "\n".join(map(str, filter(None, [row.get("system"), row.get("system_prompt"), prompt])))


def _json_key(prompt: str) -> str | None:
    """Return the JSON key under which the prompt asks for its answer, if any.

    Any key but `answer` may be in the problem's own data, so it counts only where JSON is asked for.
    """
    keys = _JSON_KEY.findall(_prefiltered(_JSON_KEY, prompt))
    named = [key for key in keys if "answer" in key.lower()]
    if named:
        return named[-1]
    return keys[-1] if keys and _UNREADABLE.search(_prefiltered(_UNREADABLE, prompt)) else None


def _between_markers(opening: str, closing: str) -> AnswerFormat:
    """Return the format whose answer stands between the last `opening` and the `closing` after it."""
    pattern = re.compile(re.escape(opening), re.IGNORECASE)

    def read(reply: str) -> str | None:
        inside, *after = re.split(re.escape(closing), _after_last(pattern, reply), flags=re.IGNORECASE)
        if not after:
            return None
        return extract_answer(inside) or inside.strip() or None

    return AnswerFormat(read, opening, closing)


def _rest_of_line(marker: re.Pattern[str], reply: str) -> str | None:
    """Return the first line of text after the last marker, or the content of a box that follows it."""
    rest = _after_last(marker, reply)
    line = rest.lstrip("* \t\r\n").partition("\n")[0]
    return extract_answer(rest) or line.rstrip().removesuffix("**.").removesuffix("**").strip("` ") or None


def _last_bold(reply: str) -> str | None:
    """Return the content of the last box, or failing that the last span in `**bold**`."""
    spans = reply.split("**")[1:-1:2]
    return extract_answer(reply) or (spans[-1].strip() if spans else None)


def _json_value(key: re.Pattern[str], reply: str) -> str | None:
    """Return the value after the last occurrence of a JSON key. The rest need not be valid JSON."""
    match = _JSON_VALUE.match(_after_last(key, reply))
    value = match[1].strip() if match else ""
    if value.startswith('"'):
        with suppress(ValueError):
            # JSON would read the LaTeX `\frac` or `\times`, with one backslash, as a control character.
            if (text := json.loads(value)).isprintable():
                value = text
    return extract_answer(value) or value.strip('" ') or None


def _after_last(marker: re.Pattern[str], reply: str) -> str:
    """Return the text after the marker's last match, or "" if it has none."""
    _, *pieces = marker.split(reply)
    return pieces[-1] if pieces else ""
