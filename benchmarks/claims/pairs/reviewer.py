"""A model's opinion of whether a twin is false."""

from dataclasses import dataclass

from benchmarks.asking import Model
from benchmarks.packaged import packaged
from rewards.boxed import extract_answer, extract_reply
from rewards.verdict import plain_text
from sampling.records.problem import Message

_VERDICT = r"\\boxed\{(True|False|Unclear)\}"
_KEPT_CHARACTERS = 2000

CUT_OFF, NO_VERDICT = "the review was cut off", "the reviewer gave no verdict"
DOUBTED = "the reviewer calls the theorem itself false"


@dataclass(frozen=True)
class Review:
    """One of the three is given. An `objection` rules the twin out, and a `gap` leaves it unverified."""

    reasons: str = ""
    objection: str = ""
    gap: str = ""


async def review(reviewer: Model, theorem: str, twin: str) -> Review:
    """It must also accept the theorem alone, or one that doubts everything would pass every twin."""
    told = packaged("claims/pairs/prompts.yaml")["reviewer"]
    verdict, reasons = await _verdict(reviewer, told["twin"].format(theorem=theorem, twin=twin))
    if verdict in ("true", "unclear"):
        return Review(objection=f"{verdict}, by the reviewer")
    if verdict != "false":
        return Review(gap=verdict)
    verdict, _ = await _verdict(reviewer, told["theorem"].format(theorem=theorem))
    if verdict == "true":
        return Review(reasons[-_KEPT_CHARACTERS:])
    if verdict == "false":
        return Review(objection=DOUBTED)
    return Review(gap="the reviewer is unsure of the theorem itself" if verdict == "unclear" else verdict)


async def _verdict(reviewer: Model, question: str) -> tuple[str, str]:
    """`true`, `false`, `unclear` or why there is none, and the reviewer's reasons."""
    asked = Message("user", question)
    reply = await reviewer.reply([asked])
    if reply and reply.truncated:
        return CUT_OFF, ""
    if reply is None or not (reasons := extract_reply(reply.text)):
        return NO_VERDICT, ""
    if (answer := extract_answer(reasons)) is None:
        chat = [
            asked,
            Message("assistant", reasons),
            Message("user", packaged("claims/pairs/prompts.yaml")["reviewer"]["again"]),
        ]
        second = await reviewer.reply(chat, pattern=_VERDICT)
        answer = extract_answer(second.text) if second else None
    verdict = plain_text(answer or "")
    return verdict if verdict in ("true", "false", "unclear") else NO_VERDICT, reasons
