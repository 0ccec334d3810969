"""Turning problems into the exact prompts that a model sees."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jinja2 import TemplateError

from rewards.answer_format import (
    REQUEST_FOR_A_BOX,
    VERDICT_BOX,
    other_format,
    requested_formats,
    unreadable_request,
)
from rewards.verdict import plain_text
from sampling.chat_templates import ChatTemplate
from sampling.records.errors import UsageError
from sampling.records.problem import Message, Problem
from sampling.tokenizer import Tokenizer
from sampling.types import Prompt

_VERDICT_INSTRUCTION = r"Is this statement true or false? End with \boxed{True} or \boxed{False}."
_YES_NO_INSTRUCTION = r"End with \boxed{Yes} or \boxed{No}."
_ANSWER_INSTRUCTION = r"Work step by step, and put the final answer in \boxed{}."
_CHOICE_INSTRUCTION = r"Work step by step, and put the {label} of the right option in \boxed{{}}."
_JSON_INSTRUCTION = "Reply with JSON only, and no code fence."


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


def _missing_instruction(problem: Problem, messages: list[Message], style: PromptStyle) -> str | None:
    text, instruction = "\n".join(message.content for message in messages), style.instruction
    if instruction != "auto":
        return None if instruction is None or instruction in text else instruction
    if problem.reply is not None and r"\boxed" not in problem.reply:  # it would teach disobedience
        return None
    if problem.gold is None and problem.grader == "auto":  # general data, with no answer to read
        return None
    if problem.grader in ("exact", "word", "contains"):  # these need no box
        return None
    if problem.grader == "json":
        has_format = style.version > 1 and requested_formats(text)
        return None if has_format or "json" in text.casefold() else _JSON_INSTRUCTION
    if REQUEST_FOR_A_BOX.search(VERDICT_BOX.sub("", text)):
        return None
    if problem.gold is None and VERDICT_BOX.search(text):
        return None
    if style.version > 1 and _has_its_own_format(problem, messages):
        return None
    if problem.grader == "choice":
        return _CHOICE_INSTRUCTION.format(label="number" if (problem.gold or "").isdigit() else "letter")
    if problem.grader != "verdict":
        return _ANSWER_INSTRUCTION
    if VERDICT_BOX.search(text):
        return None
    return _YES_NO_INSTRUCTION if plain_text(problem.gold or "") in ("yes", "no") else _VERDICT_INSTRUCTION


def _has_its_own_format(problem: Problem, messages: list[Message]) -> bool:
    """Whether the prompt asks for something other than a box. Refuse one that could then not be graded."""
    text = "\n".join(message.content for message in messages if message.role in ("system", "user"))
    request = unreadable_request(text)
    if request and problem.gold is not None:
        raise UsageError(
            f"Problem {problem.id} says {request!r}, and the grader {problem.grader} cannot tell where in "
            "such a reply the answer is. Choose one:\n"
            '  Name the place in the prompt, as in {"answer": ...} or <answer></answer>.\n'
            "  Set prompt.instruction (a benchmark may have its own) to a request for \\boxed{}.\n"
            "  For training rows, grade with your own function: data.grader=FILE.py:FUNCTION."
        )
    return bool(request or other_format(text))
