"""A model's opinion of whether a twin is false."""

from dataclasses import dataclass

from benchmarks.claims.pairs.asking import Model, prompts
from rewards.boxed import extract_answer, extract_reply
from rewards.verdict import read_verdict
from sampling.records.problem import Message

_VERDICT = r"\\boxed\{(True|False|Unclear)\}"
_KEPT_CHARACTERS = 2000


@dataclass(frozen=True)
class Review:
    """`false` is None where the reviewer could not tell."""

    false: bool | None
    reasons: str = ""


async def review(reviewer: Model, theorem: str, twin: str) -> Review:
    """It must also accept the theorem alone, or one that doubts everything would pass every twin."""
    told = prompts()["reviewer"]
    holds, reasons = await _verdict(reviewer, told["twin"].format(theorem=theorem, twin=twin))
    if holds is not False:
        return Review(None if holds is None else False)
    theorem_holds, _ = await _verdict(reviewer, told["theorem"].format(theorem=theorem))
    return Review(True, reasons[-_KEPT_CHARACTERS:]) if theorem_holds else Review(None)


async def _verdict(reviewer: Model, question: str) -> tuple[bool | None, str]:
    asked = Message("user", question)
    reply = await reviewer.reply([asked])
    if reply is None or reply.truncated or not (reasons := extract_reply(reply.text)):
        return None, ""
    if (answer := extract_answer(reasons)) is None:
        chat = [asked, Message("assistant", reasons), Message("user", prompts()["reviewer"]["again"])]
        second = await reviewer.reply(chat, pattern=_VERDICT)
        answer = extract_answer(second.text) if second else None
    return read_verdict(answer), reasons
