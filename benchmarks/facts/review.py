"""What the reviewer is asked. Only a plain yes passes."""

import re

from benchmarks.asking import Model
from benchmarks.facts.fact import Fact, Question
from benchmarks.facts.prompts import task_chat
from rewards.extraction import extract_reply

_YES = re.compile(r"\W*yes\b", re.IGNORECASE)


async def is_stated(reviewer: Model, context: str, fact: Fact) -> bool:
    return await _agrees(reviewer, "fact_review", context=context, **vars(fact))


async def is_sound(reviewer: Model, question: Question) -> bool:
    return await _agrees(reviewer, "question_review", question=question.prompt, **vars(question.fact))


async def _agrees(reviewer: Model, task: str, **fields: str) -> bool:
    completion = await reviewer.reply(task_chat(task, **fields), pattern="Yes|No")
    return bool(completion and _YES.match(extract_reply(completion.text) or ""))
