"""What the reviewer is asked. Only a plain yes passes."""

import re

from benchmarks.asking import Model, chat
from benchmarks.facts.fact import Fact, Question
from benchmarks.packaged import packaged
from rewards.boxed import extract_reply

_YES = re.compile(r"\W*yes\b", re.IGNORECASE)


async def is_stated(reviewer: Model, context: str, fact: Fact) -> bool:
    return await _agrees(reviewer, "fact_review", context=context, **vars(fact))


async def is_sound(reviewer: Model, question: Question) -> bool:
    return await _agrees(reviewer, "question_review", question=question.prompt, **vars(question.fact))


async def _agrees(reviewer: Model, task: str, **fields: str) -> bool:
    told = packaged("facts/prompts.yaml")[task]
    examples = [(told["asked"].format(**own), own["reply"]) for own in told["examples"]]
    messages = chat(told["instruction"], examples, told["asked"].format(**fields))
    completion = await reviewer.reply(messages, pattern="Yes|No")
    return bool(completion and _YES.match(extract_reply(completion.text) or ""))
