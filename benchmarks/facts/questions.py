"""Writing each fact's practice questions: draft them, check them, and draft again what was rejected.

The drafts come from a `ModelWriter`, or from `templates.TemplateWriter`.
"""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from benchmarks.chat_model import ChatModel, few_shot_chat
from benchmarks.facts.fact import HELD_OUT, Fact, Question, normal_phrase, question_key
from benchmarks.facts.prompts import is_sound, task_prompt
from benchmarks.facts.setting import Setting
from rewards.extraction import extract_reply
from rewards.text import collapsed, contains_words, folded
from sampling.records.problem import Message
from sampling.routing.features import content_words, stems

ROUNDS = 3
_MAX_QUESTION_LENGTH = 600  # characters, besides the subject and the attribute
_DRAFTS_PER_CALL = 8
_REJECTED_SHOWN = 4
_NUMBERING = re.compile(r"(?i)^\s*(?:(?:[-*•]|\**(?:\d{1,2}[.)]|Q(?:uestion)? ?\d{0,2}[:.)])\**)\s+)+")


@dataclass
class QuestionQuota:
    """A request for `count` questions of one kind about one fact, and how far it has been met.

    `rejected` has the reason why each rejected draft failed.
    """

    fact: Fact
    kind: str
    count: int
    passed: list[Question] = field(default_factory=list)
    rejected: dict[str, str] = field(default_factory=dict)

    @property
    def lacking(self) -> int:
        """The number of questions that are still needed."""
        return self.count - len(self.passed)


# Takes a quota and the round's number, and returns drafts, best first. Those that are not needed are dropped.
DraftWriter = Callable[[QuestionQuota, int], Awaitable[Sequence[str]]]


async def fill_quotas(
    quotas: Sequence[QuestionQuota], writer: DraftWriter, reviewer: ChatModel | None, seen: set[str]
) -> None:
    """Write, check and review questions for up to `ROUNDS` rounds, and add them to the quotas.

    `seen` has the `question_key` of each of the lesson's questions, and grows. The result does not depend on
    the order in which the models' replies arrive.
    """
    for round_ in range(ROUNDS):
        unfilled = [quota for quota in quotas if quota.lacking]
        drafts = await asyncio.gather(*(writer(quota, round_) for quota in unfilled))
        queues = [_checked(quota, texts, seen) for quota, texts in zip(unfilled, drafts, strict=True)]
        # Only as many drafts are reviewed as are still needed.
        while batch := [
            (quota, Question(quota.fact, quota.kind, prompt))
            for quota, queue in zip(unfilled, queues, strict=True)
            for prompt in islice(queue, quota.lacking)
        ]:
            if reviewer:
                verdicts = await asyncio.gather(*(is_sound(reviewer, question) for _, question in batch))
            else:
                verdicts = [True] * len(batch)
            for (quota, question), has_passed in zip(batch, verdicts, strict=True):
                if has_passed:
                    quota.passed.append(question)
                else:
                    quota.rejected[question.prompt] = "failed review"


def _checked(quota: QuestionQuota, drafts: Sequence[str], seen: set[str]) -> Iterator[str]:
    """Yield the drafts that pass the checks that need no model, and record why the others fail."""
    for draft in drafts:
        if fault := _draft_fault(quota, draft, seen):
            quota.rejected.setdefault(draft, fault)
        else:
            seen.add(question_key(draft))
            yield draft


def _draft_fault(quota: QuestionQuota, draft: str, seen: Collection[str]) -> str | None:
    fact = quota.fact
    if len(draft) > _MAX_QUESTION_LENGTH + len(fact.subject + fact.attribute):
        return "too long"
    if question_key(draft) in seen:
        return "repeated"
    rest = folded(draft).replace(folded(fact.subject), " ").replace(folded(fact.attribute), " ")
    if contains_words(rest, fact.value):
        return "gave the answer away"
    subject = content_words(stems(fact.subject))
    if quota.kind != "linked" and subject and subject.isdisjoint(stems(draft)):
        return "named no subject"
    return None


class ModelWriter:
    """A `DraftWriter` that asks a model for questions. `facts` are all of the lesson's."""

    def __init__(self, model: ChatModel, facts: Sequence[Fact], setting: Setting) -> None:
        self._model, self._facts, self._setting = model, facts, setting

    async def __call__(self, quota: QuestionQuota, round_: int) -> list[str]:
        """Ask for 1.5 times as many drafts as the quota lacks, and for more spares in each later round."""
        calls = math.ceil(quota.lacking * (3 + round_) / (2 * _DRAFTS_PER_CALL))
        batches = await asyncio.gather(*(self._draft(quota, 100 * round_ + call) for call in range(calls)))
        return [draft for batch in batches for draft in batch]

    async def _draft(self, quota: QuestionQuota, attempt: int) -> list[str]:
        """Call the model once, and return those lines of its reply that are questions."""
        question = r"[^\n?]{10,240}\?"
        pattern = rf"({question}\n){{{_DRAFTS_PER_CALL - 1}}}{question}"
        completion = await self._model.reply(self._chat(quota, attempt), attempt, pattern=pattern)
        lines = (extract_reply(completion.text) or "").splitlines() if completion else []
        drafts = (collapsed(_NUMBERING.sub("", line)).strip('"“”') for line in lines)
        return [draft for draft in drafts if draft.endswith(("?", "？"))]

    def _chat(self, quota: QuestionQuota, attempt: int) -> list[Message]:
        """Build the request for drafts, which shows one example and the latest rejected drafts."""
        task, fact = task_prompt("writing"), quota.fact
        others = self._facts_to_link(fact) if quota.kind == "linked" else []
        is_direct = quota.kind == HELD_OUT or (quota.kind == "linked" and not others)
        kind = task["kinds"]["direct" if is_direct else quota.kind]

        def request(about: Mapping[str, str], notes: str, count: int) -> str:
            return task["asked"].format(**about, notes=notes, count=count, kind=kind["kind"])

        notes = task["passage"].format(passage=fact.passage) if fact.passage else ""
        if name := self._setting.name_for(fact):
            notes += task["setting"].format(name=name)
        if others:
            notes += task["other"].format(**vars(others[attempt % len(others)]))
        if rejected := [f"{draft[:200]} ({why})" for draft, why in quota.rejected.items()]:
            notes += task["rejected"].format(questions="\n".join(rejected[-_REJECTED_SHOWN:]))
        example_notes = task["other"].format(**task["example_other"]) if others else ""
        example = request(task["example"], example_notes, len(kind["example"])), "\n".join(kind["example"])
        return few_shot_chat(task["instruction"], [example], request(vars(fact), notes, _DRAFTS_PER_CALL))

    def _facts_to_link(self, fact: Fact) -> list[Fact]:
        """Return the other facts that lead to this one's subject, or failing that any that hide its value."""
        subject = normal_phrase(fact.subject)
        others = [each for each in self._facts if each != fact and not contains_words(each.value, fact.value)]
        leading = [each for each in others if subject in map(normal_phrase, (each.subject, each.value))]
        return leading or others
