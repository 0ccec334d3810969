"""Turning problems into the exact prompts that a model sees."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jinja2 import TemplateError

from rewards.verdict import plain_text
from sampling.chat_templates import ChatTemplate
from sampling.records.errors import UsageError
from sampling.records.problem import Message, Problem
from sampling.records.rollout import Prompt
from sampling.tokenizer import Tokenizer

_VERDICT_INSTRUCTION = r"Is this statement true or false? End with \boxed{True} or \boxed{False}."
_YES_NO_INSTRUCTION = r"End with \boxed{Yes} or \boxed{No}."
_ANSWER_INSTRUCTION = r"Work step by step, and put the final answer in \boxed{}."
_CHOICE_INSTRUCTION = r"Work step by step, and put the {label} of the right option in \boxed{{}}."
_JSON_INSTRUCTION = "Reply with JSON only, and no code fence."
_VERDICT_BOX = re.compile(r"\\boxed\{+(\\text\{)?(true|false|yes|no)\b", re.IGNORECASE)
# A puzzle may hold a box of its own, as in `3 + \boxed{x} = 5`, so not every box is a request for one.
_REQUEST_FOR_A_BOX = re.compile(
    r"\b(answer|result|verdict|reply|respond|put|output)[^.\n]{0,80}\\boxed|\\boxed\{+(\}|answer)",
    re.IGNORECASE,
)
_OTHER_FORMAT = re.compile(
    r"<(answer|solution|result|final\w*)>|[\"'`]####|#### ?[<\[{]|\b(in|as|with) (an? )?json\b"
    r"|\b(form|format|after|with|line)\W{1,4}(the |final )*answer( is|:)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class PromptStyle:
    """The recipe's `prompt` section. `chat_template` is `auto`, a template's text, or None for plain text.

    `version` is that of the rules for building prompts. It is 1 only in a run that retainrl 0.1.0 began.
    """

    system: str | None = None
    instruction: str | None = "auto"
    chat_template: str | None = "auto"
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)
    examples: tuple[tuple[str, str], ...] = ()  # prompt and reply
    version: int = 2


def build_prompts(problems: Sequence[Problem], style: PromptStyle, tokenizer: Tokenizer) -> list[Prompt]:
    template = ChatTemplate(tokenizer, style.chat_template, style.chat_template_kwargs)
    templated = template.exists

    def render(problem: Problem) -> str:
        messages = chat_messages(problem, style)
        try:
            return template.render(messages, problem.tools) if style.version > 1 else template.apply(messages)
        except (TemplateError, TypeError) as error:
            raise UsageError(
                f"The chat template failed on problem {problem.id}: {error}\n"
                "Check prompt.system, prompt.chat_template and prompt.chat_template_kwargs."
            ) from error

    texts = [render(problem) for problem in problems]
    reply_format = tokenizer.reply_format(style.chat_template, style.chat_template_kwargs)
    encoded = tokenizer.encode(texts, templated=templated) if texts else []
    return [
        Prompt(*fields, reply_format=reply_format) for fields in zip(problems, texts, encoded, strict=True)
    ]


def without_reasoning(prompt: Prompt, tokenizer: Tokenizer) -> Prompt:
    """The prompt carried on to where the answer begins, since a pattern leaves no room for reasoning."""
    if not (skip := prompt.reply_format.start_of_answer(prompt.text)):
        return prompt
    text = prompt.text + skip
    return replace(prompt, text=text, token_ids=tokenizer.encode([text], templated=True)[0])


def chat_messages(problem: Problem, style: PromptStyle) -> list[Message]:
    messages = [Message("user", problem.prompt)] if isinstance(problem.prompt, str) else list(problem.prompt)
    if style.system and messages[0].role != "system":
        messages.insert(0, Message("system", style.system))
    if instruction := _missing_instruction(problem, messages, style):
        last = max((i for i, message in enumerate(messages) if message.role == "user"), default=-1)
        messages[last] = replace(messages[last], content=f"{messages[last].content.rstrip()}\n{instruction}")
    examples = [
        Message(*turn) for pair in style.examples for turn in zip(("user", "assistant"), pair, strict=True)
    ]
    opening = int(messages[0].role == "system")
    return [*messages[:opening], *examples, *messages[opening:]]


def asks_for_two_formats(prompt: Prompt) -> bool:
    """Whether `instruction: auto` asked for a box where the prompt has a format of its own, such as tags."""
    instructions = (
        _ANSWER_INSTRUCTION,
        _VERDICT_INSTRUCTION,
        _YES_NO_INSTRUCTION,
        "right option in \\boxed{}.",
    )
    return any(text in prompt.text for text in instructions) and bool(_OTHER_FORMAT.search(prompt.text))


def _missing_instruction(problem: Problem, messages: list[Message], style: PromptStyle) -> str | None:
    text, instruction = "\n".join(message.content for message in messages), style.instruction
    if instruction != "auto":
        return None if instruction is None or instruction in text else instruction
    if problem.reply is not None and r"\boxed" not in problem.reply:  # it would teach disobedience
        return None
    if problem.gold is None and problem.grader == "auto":  # general data, with no answer to read
        return None
    if problem.grader == "json":
        has_format = style.version > 1 and (_OTHER_FORMAT.search(text) or _REQUEST_FOR_A_BOX.search(text))
        return None if has_format or "json" in text.casefold() else _JSON_INSTRUCTION
    if problem.grader in ("exact", "word", "contains"):  # these read the whole reply
        return None
    if _REQUEST_FOR_A_BOX.search(_VERDICT_BOX.sub("", text)):
        return None
    if problem.gold is None and _VERDICT_BOX.search(text):
        return None
    if problem.grader == "choice":
        return _CHOICE_INSTRUCTION.format(label="number" if (problem.gold or "").isdigit() else "letter")
    if problem.grader != "verdict":
        return _ANSWER_INSTRUCTION
    if _VERDICT_BOX.search(text):
        return None
    return _YES_NO_INSTRUCTION if plain_text(problem.gold or "") in ("yes", "no") else _VERDICT_INSTRUCTION
