"""The reply that a row gives for its prompt, for a run that imitates."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from benchmarks.data.cells import CellError, intact, is_blank, read_nested
from benchmarks.data.chats import standard_chat, with_reasoning
from benchmarks.data.columns import final_reply, first_named
from benchmarks.data.problems import TOLERATED_SHARE
from rewards.extraction import BOX, extract_answer, requested_formats
from rewards.graders import GRADERS
from sampling.records.errors import UsageError
from sampling.records.problem import Problem, prompt_text
from sampling.records.prompt_style import CURRENT_RULES, PromptRules

USUAL_COLUMNS = ("completion", "response", "reply", "output", "solution")

_log = logging.getLogger(__name__)


def with_replies(
    problems: Sequence[Problem],
    source: str,
    column: str | None = None,
    *,
    needed: bool,
    rules: PromptRules = CURRENT_RULES,
) -> list[Problem]:
    """As with other faults, the few rows whose reply is broken, or `needed` and absent, are left out.

    With `reasoning`, a reply includes the reasoning that its message keeps apart from its content.
    """
    kept, faults = [], []
    for problem in problems:
        try:
            if (reply := _reply(problem, column, rules.reply_reasoning)) is None and needed:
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
    """The shortest reply that the problem's grader takes, in the format that its prompt asks for."""
    if GRADERS[problem.grader].read is not extract_answer:
        return str(problem.gold)
    place = next(iter(requested_formats(prompt_text(problem.prompt))), BOX)
    return f"{place.opening}{problem.gold}{place.closing}"


def _reply(problem: Problem, column: str | None, reasoning: bool) -> str | None:
    names = list(problem.meta)
    if column == "gold" and problem.gold is not None:
        return gold_reply(problem if reasoning else replace(problem, prompt=""))  # 0.1.0 always wrote a box
    if name := first_named(names, *([column] if column else USUAL_COLUMNS)):
        value = _in_chat(problem.meta[name], problem, reasoning) or problem.meta[name]
    else:
        value = None if column else _in_chat(problem.meta.get("messages"), problem, reasoning)
    if isinstance(value, list | dict):
        raise CellError(f"{name or 'the reply'} is neither text nor one assistant message. Mend it.")
    return None if is_blank(value) else intact(str(value), "reply")


def _in_chat(value: Any, problem: Problem, reasoning: bool) -> Any:
    """From TRL's list of one assistant message, or from a chat that begins with the problem's question."""
    chat = standard_chat(read_nested(value))
    if not isinstance(chat, list) or not chat or not all(isinstance(turn, dict) for turn in chat):
        return None
    if len(chat) > 1:
        chat = chat[:2] if _is_question(chat[0].get("content"), problem) else []
    if not (reply := final_reply(chat)):
        return None
    return with_reasoning(chat[-1]) if reasoning else reply


def _is_question(text: Any, problem: Problem) -> bool:
    """The row's context and system message may have joined the question in its prompt."""
    prompt = problem.prompt
    asked = [prompt] if isinstance(prompt, str) else [m.content for m in prompt if m.role != "system"]
    return len(asked) == 1 and f"\n\n{text}\n\n" in f"\n\n{asked[0]}\n\n"
