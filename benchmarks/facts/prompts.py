"""The few-shot prompts in prompts.yaml, and the two yes-or-no questions that a reviewer model is asked."""

import re
from typing import Any

from benchmarks import packaged_yaml
from benchmarks.chat_model import ChatModel, few_shot_chat
from benchmarks.facts.fact import Fact, Question
from rewards.extraction import extract_reply
from sampling.records.problem import Message

_YES = re.compile(r"\W*yes\b", re.IGNORECASE)


def task_prompt(task: str) -> dict[str, Any]:
    """Return a task's entry in prompts.yaml: its instruction, its examples and the form of its question."""
    return packaged_yaml("facts/prompts.yaml")[task]


def task_chat(task: str, **fields: str) -> list[Message]:
    """Build the chat for a task whose examples are asked in the same form as its real question."""
    prompt = task_prompt(task)
    examples = [(prompt["asked"].format(**shown), shown["reply"]) for shown in prompt["examples"]]
    return few_shot_chat(prompt["instruction"], examples, prompt["asked"].format(**fields))


async def is_stated(reviewer: ChatModel, context: str, fact: Fact) -> bool:
    """Ask the reviewer whether the fact's passage, read in this context, states the fact."""
    return await _agrees(reviewer, "fact_review", context=context, **vars(fact))


async def is_sound(reviewer: ChatModel, question: Question) -> bool:
    """Ask the reviewer whether the fact's value is the one right answer to the question."""
    return await _agrees(reviewer, "question_review", question=question.prompt, **vars(question.fact))


async def _agrees(reviewer: ChatModel, task: str, **fields: str) -> bool:
    """Ask the reviewer a task's question. Only a plain yes passes."""
    completion = await reviewer.reply(task_chat(task, **fields), pattern="Yes|No")
    return bool(completion and _YES.match(extract_reply(completion.text) or ""))
