"""Answering a question that needs several facts: split it, recall each part, calculate, and combine.

A prompt holds only the question, the fixed instructions in prompts.yaml and the model's own earlier replies.
"""

import ast
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Protocol

from benchmarks.chat_model import few_shot_chat
from benchmarks.facts.prompts import task_chat, task_prompt
from rewards.text import collapsed, contains_words
from sampling.records.problem import Message

MAX_CALLS = 8

_JOINED = re.compile(r"\band\b")
_MAX_RECALL_LENGTH = 200  # characters

_NUMBER = re.compile(r"(?<![\w.])\d+(?:,\d{3})*(?:\.\d+)?")
# A number as a value states it: with its sign, and not as part of a time of day or a code.
STATED_NUMBER = re.compile(rf"(?<![\w.:-])-?{_NUMBER.pattern}(?![\d:]*:\d)")

_MAX_EXPRESSION_LENGTH = 200
_OPERATIONS: dict[type, Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
    ast.Eq: operator.eq,
    ast.USub: operator.neg,
}


@dataclass(frozen=True)
class CallStep:
    """One call of the model, or of the calculator. A run stores these by their fields' names.

    `role` is `split`, `recall`, `calculate`, `calculator` or `combine`. `lesson` is the one that a recall was
    routed to, if any.
    """

    role: str
    asked: str
    reply: str
    lesson: str | None = None


class TaughtModel(Protocol):
    """The two ways in which a model with a bank of adapters is asked."""

    async def recall(self, question: str) -> tuple[str, str | None]:
        """Return the taught model's reply to the question alone, and the lesson that it was routed to."""

    async def think(self, messages: Sequence[Message], pattern: str | None) -> str:
        """Return the base model's reply to a chat, constrained to `pattern` if one is given.

        A lesson's adapter would answer anything with one of its values.
        """


async def direct(model: TaughtModel, question: str) -> list[CallStep]:
    """Answer with one call of the taught model, and return that step."""
    return [CallStep("recall", question, *await model.recall(question))]


async def multi_call(model: TaughtModel, question: str) -> list[CallStep]:
    """Answer in at most `MAX_CALLS` calls of the model, and return every step. The last has the answer."""
    steps = list[CallStep]()
    notes = list[str]()

    def calls_left() -> int:
        return MAX_CALLS - sum(step.role != "calculator" for step in steps)

    async def think(role: str, messages: Sequence[Message], pattern: str | None = None) -> str:
        steps.append(CallStep(role, messages[-1].content, await model.think(messages, pattern)))
        return steps[-1].reply

    def with_notes(task: str) -> list[Message]:
        return task_chat(task, notes="\n".join(notes), question=question)

    async def split(messages: Sequence[Message]) -> list[str]:
        most = calls_left() - 3  # this call, the calculation and the answer
        part = _subquestion_pattern(question)
        reply = await think("split", messages, rf"{part}(\n{part}){{0,{most - 1}}}")
        return list(dict.fromkeys(collapsed(line).lstrip("-* ") for line in re.findall(r"[^\n?]+\?", reply)))

    # Split the question into parts that each ask for one fact.
    prompt = task_prompt("split")
    messages = few_shot_chat(prompt["instruction"], prompt["examples"], question)
    parts = await split(messages)
    if any(map(_JOINED.search, parts)):
        parts = await split(_with_follow_up(messages, steps[-1].reply, prompt["again"])) or parts

    # Recall each part from the lesson that it is routed to.
    recalled = []
    for part in parts[: calls_left() - 2] or [question]:
        steps += await direct(model, part)
        recalled.append(collapsed(steps[-1].reply)[:_MAX_RECALL_LENGTH])
        notes.append(f"- {part} {recalled[-1]}")

    # Have the model write any sum or comparison, and work it out exactly.
    result = None
    if pattern := _calculation_pattern(" ".join(recalled), question):
        expression = await think("calculate", with_notes("calculation"), pattern)
        if result := calculate(expression):
            calculation = f"{expression} {'is' if result.isalpha() else '='} {result}"
            steps.append(CallStep("calculator", expression, result))
            notes.append(f"- Calculator: {calculation}")

    # Combine the notes, and ask again if the answer leaves out the calculated number.
    messages = with_notes("combination")
    answer = await think("combine", messages)
    omits_result = result and not result.isalpha() and not contains_words(answer.replace(",", ""), result)
    if omits_result and calls_left():
        request = task_prompt("combination")["again"].format(calculation=calculation)
        await think("combine", _with_follow_up(messages, answer, request))
    return steps


def _calculation_pattern(recalled: str, question: str) -> str | None:
    """Return a pattern for a sum or a comparison of the numbers at hand, or None if there are too few."""
    recalled_numbers = STATED_NUMBER.findall(recalled)
    numbers = recalled_numbers + STATED_NUMBER.findall(question)
    if not recalled_numbers or len(numbers) < 2:
        return None
    number = f"({'|'.join(map(re.escape, dict.fromkeys(numbers)))})"
    side = f"{number}( [-+*/] {number}){{0,3}}"
    # After a sum and an equals sign, a model would want to write a result that is none of the numbers.
    return f"none|{side} ([-+*/]|[<>]=?) {side}|{number} = {side}"


def _subquestion_pattern(question: str) -> str:
    """Return a pattern for one part of the question.

    Only the question's own words may have a capital, as a small model would copy the examples' names.
    """
    words = re.findall(r"[A-Za-z]+", question)
    names = sorted({*(word for word in words if not word.islower()), *map(str.title, words), "I "})
    return rf"- [^\n?]([^\n?A-Z]|{'|'.join(names)}){{4,150}}\?"


def _with_follow_up(messages: Sequence[Message], reply: str, request: str) -> list[Message]:
    return [*messages, Message("assistant", reply), Message("user", request)]


def calculate(text: str) -> str | None:
    """Work out a model's arithmetic exactly. The text is parsed, and never run.

    The result is a number to six decimals, `true` or `false`. It is None for anything but + - * / and one
    comparison.
    """
    if len(text) > _MAX_EXPRESSION_LENGTH or not re.fullmatch(r"[\d\s.,()+*/<>=×÷−-]+", text):
        return None
    # As strings, 0.1 stays exact and 007 is legal. The brackets keep two of them from joining.
    source = _NUMBER.sub(lambda number: f"({number[0].replace(',', '')!r})", text.strip())
    source = re.sub(r"(?<![<>=])=(?!=)", "==", source.translate(str.maketrans("×÷−", "*/-")))
    try:
        match ast.parse(source, mode="eval").body:
            case ast.Compare(left, [sign], [right]):
                return str(_OPERATIONS[type(sign)](_evaluate(left), _evaluate(right))).lower()
            case tree:
                millionths = round(_evaluate(tree) * 10**6)
                whole, part = divmod(abs(millionths), 10**6)
                minus = "-" if millionths < 0 else ""
                return minus + f"{whole}.{part:06}".rstrip("0").rstrip(".")
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
        return None


def _evaluate(tree: ast.expr) -> Fraction:
    match tree:
        case ast.Constant(str(number)):
            return Fraction(number)
        case ast.UnaryOp(sign, operand):
            return _OPERATIONS[type(sign)](_evaluate(operand))
        case ast.BinOp(left, sign, right):
            return _OPERATIONS[type(sign)](_evaluate(left), _evaluate(right))
    raise ValueError("not arithmetic")
