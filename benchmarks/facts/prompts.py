"""The tasks in prompts.yaml, as chats."""

from typing import Any

from benchmarks.asking import chat
from benchmarks.packaged import packaged
from sampling.records.problem import Message


def told(task: str) -> dict[str, Any]:
    return packaged("facts/prompts.yaml")[task]


def task_chat(task: str, **fields: str) -> list[Message]:
    """For a task whose examples are asked in the same form as its question."""
    own = told(task)
    examples = [(own["asked"].format(**shown), shown["reply"]) for shown in own["examples"]]
    return chat(own["instruction"], examples, own["asked"].format(**fields))
