"""Finding out how a model marks its reasoning, by having its chat template write a reply that has some.

`transformers` can parse replies only where the tokenizer declares a `response_template`, which few do. Its
markers are used where it gives them as text.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from rewards.reasoning import THINK, THINK_TAGS, ReplyFormat

_QUESTION, _REASONING, _ANSWER = "QUESTION-PROBE", "REASONING-PROBE", "ANSWER-PROBE"
_REASONING_KEYS = ("thinking", "reasoning_content", "reasoning")
# Templates take the reasoning under one of several keys, or as a part of the content.
_REASONED_REPLIES: tuple[dict[str, Any], ...] = (
    {"content": _ANSWER} | dict.fromkeys(_REASONING_KEYS, _REASONING),
    {"content": [{"type": "thinking", "thinking": _REASONING}, {"type": "text", "text": _ANSWER}]},
)
_TAG = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")

# Takes the messages after a question and `add_generation_prompt`, and returns the text after that question.
_Render = Callable[[list[dict[str, Any]], bool], str]


def find_reply_format(
    tokenizer: PreTrainedTokenizerBase, template: str | None, template_kwargs: Mapping[str, Any]
) -> ReplyFormat:
    """Return how replies mark their reasoning under `template`, which is None for plain text."""
    special = tuple(token.content for token in tokenizer.added_tokens_decoder.values() if token.special)
    markers = _declared_markers(getattr(tokenizer, "response_template", None))
    if not template:
        return replace(ReplyFormat(*markers or ()), special_tokens=special)

    def render(messages: list[dict[str, Any]], add_generation_prompt: bool) -> str:
        try:
            text = tokenizer.apply_chat_template(
                [{"role": "user", "content": _QUESTION}, *messages],
                chat_template=template,
                add_generation_prompt=add_generation_prompt,
                tokenize=False,
                **template_kwargs,
            )
        except (TemplateError, TypeError, ValueError, LookupError):
            return ""  # the template does not take a message of this shape
        return str(text).partition(_QUESTION)[2]

    generation_prompt = render([], True)
    markers = next(_written_markers(render, generation_prompt), markers) or _stripped_markers(
        render, template
    )
    opening, closing = markers or ("", "")
    if THINK in opening:
        opening, closing = THINK_TAGS.opening, THINK_TAGS.closing
    turn_opening = generation_prompt.removeprefix(render([], False)) or generation_prompt
    reply_format = ReplyFormat(
        opening,
        closing,
        turn_opening=turn_opening.partition(opening.strip() or THINK)[0],
        special_tokens=special,
    )
    before_answer = render([{"role": "assistant", "content": _ANSWER}], False).partition(_ANSWER)[0]
    answer_opening = before_answer.removeprefix(generation_prompt)
    if answer_opening.strip() and closing.endswith(answer_opening) and answer_opening != closing:
        return replace(reply_format, answer_opening=answer_opening)
    return reply_format


def _written_markers(render: _Render, generation_prompt: str) -> Iterator[tuple[str, str]]:
    """Yield candidates for what the template writes before the reasoning, and between it and the answer."""
    for reply in _REASONED_REPLIES:
        before, _, rest = render([{"role": "assistant"} | reply], False).partition(_REASONING)
        closing, answer, after = rest.partition(_ANSWER)
        # A template that knows nothing of parts may print the list, as Python or as JSON.
        if not answer or not closing.strip() or re.search(r"""['"]type['"]""", closing):
            continue
        openings = [before.removeprefix(generation_prompt)] if before.startswith(generation_prompt) else []
        # Where the generation prompt itself opens the reasoning, the marker is the last tag or tags.
        openings += [before[tag.start() :] for tag in reversed(list(_TAG.finditer(before)))]
        for opening in openings:
            if opening.strip() and opening.strip() not in closing + after:
                yield opening, closing


def _stripped_markers(render: _Render, template: str) -> tuple[str, str] | None:
    """Return the tags of any reasoning that the template cuts from earlier replies.

    Some templates, such as DeepSeek-R1's, never write reasoning, and show their markers only in this way.
    """
    for closing in dict.fromkeys(tag for tag in _TAG.findall(template) if "/" in tag):
        opening = closing.replace("/", "", 1)
        earlier = {"role": "assistant", "content": opening + _REASONING + closing + _ANSWER}
        text = render([earlier, {"role": "user", "content": "?"}], True)
        if _ANSWER in text and _REASONING not in text:
            return opening, closing
    return None


def _declared_markers(response_template: Mapping[str, Any] | None) -> tuple[str, str] | None:
    """Return the markers in a tokenizer's `response_template`, if it gives both as text."""
    fields = (response_template or {}).get("fields", {})
    for field in (fields[key] for key in _REASONING_KEYS if key in fields):
        opening, closing = field.get("open"), field.get("close")
        if isinstance(opening, str) and isinstance(closing, str) and opening.strip() and closing.strip():
            return opening, closing
    return None
