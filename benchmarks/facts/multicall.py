"""Answering a question that needs several facts: split it, recall each part, calculate, and combine.

A prompt holds only the question, the fixed instructions in prompts.yaml and the model's own earlier replies.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from benchmarks.asking import chat
from benchmarks.facts.calculator import STATED, calculate
from benchmarks.facts.prompts import task_chat, told
from rewards.text import collapsed, contains_words
from sampling.records.problem import Message

MOST_CALLS = 8

_JOINED = re.compile(r"\band\b")
_RECALLED = 200  # characters


@dataclass(frozen=True)
class Step:
    """One call of the model, or with the role `calculator` none. `lesson` is the one that it matched."""

    role: str
    asked: str
    reply: str
    lesson: str | None = None


class Speaker(Protocol):
    async def recall(self, question: str) -> tuple[str, str | None]:
        """The taught model's reply to the question alone, and the lesson that it matched."""

    async def think(self, messages: Sequence[Message], pattern: str | None) -> str:
        """The base model's reply, as a lesson's adapter answers everything with one of its values."""


async def direct(speaker: Speaker, question: str) -> list[Step]:
    return [Step("recall", question, *await speaker.recall(question))]


async def multi_call(speaker: Speaker, question: str) -> list[Step]:
    """The last step's reply is the answer."""
    steps = list[Step]()

    def left() -> int:
        return MOST_CALLS - sum(step.role != "calculator" for step in steps)

    async def think(role: str, messages: Sequence[Message], pattern: str | None = None) -> str:
        steps.append(Step(role, messages[-1].content, await speaker.think(messages, pattern)))
        return steps[-1].reply

    def with_notes(task: str) -> list[Message]:
        return task_chat(task, notes="\n".join(notes), question=question)

    async def split(messages: Sequence[Message]) -> list[str]:
        most = left() - 3  # this call, the calculation and the answer
        part = _part_of(question)
        listed = await think("split", messages, rf"{part}(\n{part}){{0,{most - 1}}}")
        return list(dict.fromkeys(collapsed(own).lstrip("-* ") for own in re.findall(r"[^\n?]+\?", listed)))

    messages = chat(told("split")["instruction"], told("split")["examples"], question)
    parts = await split(messages)
    if any(map(_JOINED.search, parts)):
        parts = await split(_again(messages, steps[-1].reply, told("split")["again"])) or parts
    notes, recalled = [], []
    for part in parts[: left() - 2] or [question]:
        steps += await direct(speaker, part)
        recalled.append(collapsed(steps[-1].reply)[:_RECALLED])
        notes.append(f"- {part} {recalled[-1]}")

    result, numbers = None, STATED.findall(" ".join(recalled))
    if numbers and len(numbers := numbers + STATED.findall(question)) > 1:
        number = f"({'|'.join(map(re.escape, dict.fromkeys(numbers)))})"
        side = f"{number}( [-+*/] {number}){{0,3}}"
        # After a sum and an equals sign, a model would want to write a result that is none of the numbers.
        pattern = f"none|{side} ([-+*/]|[<>]=?) {side}|{number} = {side}"
        sum_ = await think("calculate", with_notes("calculation"), pattern)
        if result := calculate(sum_):
            calculation = f"{sum_} {'is' if result.isalpha() else '='} {result}"
            steps.append(Step("calculator", sum_, result))
            notes.append(f"- Calculator: {calculation}")
    answer = await think("combine", messages := with_notes("combination"))
    if result and not result.isalpha() and not contains_words(answer.replace(",", ""), result) and left():
        again = told("combination")["again"].format(calculation=calculation)
        await think("combine", _again(messages, answer, again))
    return steps


def _part_of(question: str) -> str:
    """Only the question's words may have a capital, as a small model would copy the examples' names."""
    words = re.findall(r"[A-Za-z]+", question)
    names = sorted({*(own for own in words if not own.islower()), *map(str.title, words), "I "})
    return rf"- [^\n?]([^\n?A-Z]|{'|'.join(names)}){{4,150}}\?"


def _again(messages: Sequence[Message], reply: str, request: str) -> list[Message]:
    return [*messages, Message("assistant", reply), Message("user", request)]
