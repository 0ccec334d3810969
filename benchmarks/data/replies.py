"""The reply that a row gives for its prompt, for a run that imitates."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from benchmarks.data.cells import CellError, intact, is_blank, read_nested
from benchmarks.data.chats import standard_chat
from benchmarks.data.columns import final_reply, first_named
from benchmarks.data.problems import TOLERATED_SHARE
from rewards.boxed import extract_answer
from rewards.grading import GRADERS
from sampling.records.errors import UsageError
from sampling.records.problem import Problem

USUAL_COLUMNS = ("completion", "response", "reply", "output", "solution")

_log = logging.getLogger(__name__)


def with_replies(
    problems: Sequence[Problem], source: str, column: str | None = None, *, needed: bool
) -> list[Problem]:
    """As with other faults, the few rows whose reply is broken, or `needed` and absent, are left out."""
    kept, faults = [], []
    for problem in problems:
        try:
            if (reply := _reply(problem, column)) is None and needed:
                raise CellError(
                    f"there is no reply to imitate. Give it a `{column or 'completion'}`, name another "
                    "column with data.reply=NAME (train.replay.reply for replay), or set teacher=MODEL."
                )
            kept.append(replace(problem, reply=reply))
        except CellError as fault:
            faults.append(f"In the row with id {problem.id}, {fault}")
    if faults:
        count = f"{len(faults)} of the {len(problems)} rows of {source}"
        if len(faults) > TOLERATED_SHARE * len(problems):
            raise UsageError(f"{count} cannot be imitated. {faults[0]}")
        _log.warning("Left out %s. %s", count, faults[0])
    return kept


def gold_reply(problem: Problem) -> str:
    """The shortest reply that the problem's grader takes."""
    boxed = GRADERS[problem.grader].read is extract_answer
    return f"\\boxed{{{problem.gold}}}" if boxed else str(problem.gold)


def _reply(problem: Problem, column: str | None) -> str | None:
    names = list(problem.meta)
    if column == "gold" and problem.gold is not None:
        return gold_reply(problem)
    if name := first_named(names, *([column] if column else USUAL_COLUMNS)):
        value = _in_chat(problem.meta[name], problem) or problem.meta[name]
    else:
        value = None if column else _in_chat(problem.meta.get("messages"), problem)
    if isinstance(value, list | dict):
        raise CellError(f"{name or 'the reply'} is neither text nor one assistant message. Mend it.")
    return None if is_blank(value) else intact(str(value), "reply")


def _in_chat(value: Any, problem: Problem) -> Any:
    """From TRL's list of one assistant message, or from a chat that begins with the prompt."""
    chat = standard_chat(read_nested(value))
    if not isinstance(chat, list) or not chat or not isinstance(chat[0], dict):
        return None
    # Columns beside the question may have joined it, so the prompt need only contain it.
    asked = problem.prompt if isinstance(problem.prompt, str) else problem.prompt[-1].content
    turns = (
        [turn for turn in chat if turn.get("role") != "system"]
        if all(isinstance(t, dict) for t in chat)
        else []
    )
    if len(turns) > 1 and isinstance(question := turns[0].get("content"), str) and question in asked:
        return final_reply(turns[:2])
    return final_reply(chat) if len(chat) == 1 else None
