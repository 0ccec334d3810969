"""A model's opinion of whether a twin is false."""

from dataclasses import dataclass

from benchmarks import packaged_yaml
from benchmarks.chat_model import ChatModel
from rewards.extraction import extract_answer, extract_reply
from rewards.text import plain_text
from sampling.records.problem import Message

_VERDICT = r"\\boxed\{(True|False|Unclear)\}"
_KEPT_CHARACTERS = 2000

CUT_OFF, NO_VERDICT = "the review was cut off", "the reviewer gave no verdict"
DOUBTED = "the reviewer calls the theorem itself false"


@dataclass(frozen=True)
class TwinReview:
    """A reviewer's result, in which one field is set.

    `reasons` confirm that the twin is false. An `objection` rules the twin out, and a `gap` leaves it
    unverified.
    """

    reasons: str = ""
    objection: str = ""
    gap: str = ""


async def review(reviewer: ChatModel, theorem: str, twin: str) -> TwinReview:
    """Ask the reviewer whether the twin is false, and then whether the theorem is true.

    Without the second question, a reviewer that doubts everything would pass every twin.
    """
    prompts = packaged_yaml("claims/pairs/prompts.yaml")["reviewer"]
    verdict, reasons = await _ask_for_verdict(reviewer, prompts["twin"].format(theorem=theorem, twin=twin))
    if verdict in ("true", "unclear"):
        return TwinReview(objection=f"{verdict}, by the reviewer")
    if verdict != "false":
        return TwinReview(gap=verdict)
    verdict, _ = await _ask_for_verdict(reviewer, prompts["theorem"].format(theorem=theorem))
    if verdict == "true":
        return TwinReview(reasons[-_KEPT_CHARACTERS:])
    if verdict == "false":
        return TwinReview(objection=DOUBTED)
    return TwinReview(gap="the reviewer is unsure of the theorem itself" if verdict == "unclear" else verdict)


async def _ask_for_verdict(reviewer: ChatModel, question: str) -> tuple[str, str]:
    """Return `true`, `false`, `unclear` or why there is no verdict, and the reviewer's reasons."""
    message = Message("user", question)
    reply = await reviewer.reply([message])
    if reply and reply.truncated:
        return CUT_OFF, ""
    if reply is None or not (reasons := extract_reply(reply.text)):
        return NO_VERDICT, ""
    if (answer := extract_answer(reasons)) is None:
        chat = [
            message,
            Message("assistant", reasons),
            Message("user", packaged_yaml("claims/pairs/prompts.yaml")["reviewer"]["again"]),
        ]
        second = await reviewer.reply(chat, pattern=_VERDICT)
        answer = extract_answer(second.text) if second else None
    verdict = plain_text(answer or "")
    return verdict if verdict in ("true", "false", "unclear") else NO_VERDICT, reasons
