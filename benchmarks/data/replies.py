"""Finding the reply that a row gives for its prompt, for a run that imitates replies."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from benchmarks.data.cells import CellError, check_intact, is_blank, read_nested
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
    """Return the problems, each with the reply in `column`, or else in a column with a usual name.

    As with other faults, the few rows whose reply is broken, or `needed` and absent, are left out. More than
    a few raise `UsageError`.
    """
    kept, faults = [], []
    for problem in problems:
        try:
            reply = _find_reply(problem, column, rules)
            if reply is None and needed:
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
    """Return the shortest reply that the problem's grader takes, in the format that its prompt asks for."""
    if GRADERS[problem.grader].read is not extract_answer:
        return str(problem.gold)
    answer_format = next(iter(requested_formats(prompt_text(problem.prompt))), BOX)
    return f"{answer_format.opening}{problem.gold}{answer_format.closing}"


def _find_reply(problem: Problem, column: str | None, rules: PromptRules) -> str | None:
    names = list(problem.meta)
    if column == "gold" and problem.gold is not None:
        return gold_reply(problem if rules.requested_formats else replace(problem, prompt=""))
    name = first_named(names, column) if column else first_named(names, *USUAL_COLUMNS)
    if name:
        value = _reply_in_chat(problem.meta[name], problem, rules) or problem.meta[name]
    else:
        value = None if column else _reply_in_chat(problem.meta.get("messages"), problem, rules)
    if isinstance(value, list | dict):
        raise CellError(f"{name or 'the reply'} is neither text nor one assistant message. Mend it.")
    return None if is_blank(value) else check_intact(str(value), "reply")


def _reply_in_chat(value: Any, problem: Problem, rules: PromptRules) -> Any:
    """Return the reply in TRL's list of one assistant message, or in a chat that opens with the question."""
    chat = standard_chat(read_nested(value))
    if not isinstance(chat, list) or not chat or not all(isinstance(turn, dict) for turn in chat):
        return None
    if len(chat) > 1:
        chat = chat[:2] if _is_question(chat[0].get("content"), problem) else []
    if not (reply := final_reply(chat)):
        return None
    return with_reasoning(chat[-1]) if rules.reply_reasoning else reply


def _is_question(text: Any, problem: Problem) -> bool:
    """Whether the text is the problem's question, which a context or system message may have joined."""
    prompt = problem.prompt
    turns = [prompt] if isinstance(prompt, str) else [m.content for m in prompt if m.role != "system"]
    return len(turns) == 1 and f"\n\n{text}\n\n" in f"\n\n{turns[0]}\n\n"
