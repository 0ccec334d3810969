"""The Evol-Instruct baseline: a model rewrites the whole theorem twice, with no mask and no verifier."""

import re
from collections import Counter

from benchmarks.asking import Model
from benchmarks.packaged import packaged
from rewards.boxed import extract_reply
from sampling.records.problem import Message
from sampling.seeds import derive_seed

_FAILED = re.compile(r"(?i)\b(?:sorry|rewrit\w*|(?:new|false) statement|true theorem)\b")


async def evolve(writer: Model, statement: str, attempt: int, rejected: Counter[str]) -> str | None:
    """As in Evol-Instruct, a rewrite that is empty, unchanged or echoes the request is thrown away."""
    told, text = packaged("claims/pairs/prompts.yaml")["evol"], statement
    for stage in ("first", "second"):
        way = told["ways"][derive_seed(writer.seed, attempt, stage, statement) % len(told["ways"])]
        reply = await writer.reply([Message("user", told[stage].format(way=way, statement=text))], attempt)
        new = " ".join((extract_reply(reply.text) or "").split()) if reply and not reply.truncated else ""
        if not new or new in (statement, text) or _FAILED.search(new):
            rejected["failed rewrite"] += 1
            break
        text = new
    return None if text == statement else text
