"""Getting each fact its questions: write, check, and write again what was rejected."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from benchmarks.asking import Model
from benchmarks.facts.fact import Fact, Question, gist
from benchmarks.facts.review import is_sound
from rewards.text import contains_words, folded
from sampling.routing.terms import stems, telling

ROUNDS = 3
_LONGEST = 600  # characters


@dataclass
class Order:
    """The questions of one kind that a fact still lacks. `rejected` has the reason for each."""

    fact: Fact
    kind: str
    count: int
    passed: list[Question] = field(default_factory=list)
    rejected: dict[str, str] = field(default_factory=dict)

    @property
    def lacking(self) -> int:
        return self.count - len(self.passed)


# Gives drafts for an order in a round, best first. Those that are not needed are dropped.
Writer = Callable[[Order, int], Awaitable[Sequence[str]]]


async def fill(orders: Sequence[Order], writer: Writer, reviewer: Model | None, seen: set[str]) -> None:
    """`seen` has the gists of the lesson's questions, and grows. Who replies first makes no difference."""
    for round_ in range(ROUNDS):
        open_ = [order for order in orders if order.lacking]
        drafts = await asyncio.gather(*(writer(order, round_) for order in open_))
        queues = [(order, _unfaulted(order, own, seen)) for order, own in zip(open_, drafts, strict=True)]
        while batch := [
            (order, Question(order.fact, order.kind, prompt))
            for order, queue in queues
            for _, prompt in zip(range(order.lacking), queue, strict=False)
        ]:
            verdicts = (
                await asyncio.gather(*(is_sound(reviewer, own) for _, own in batch)) if reviewer else ()
            )
            for place, (order, question) in enumerate(batch):
                if not reviewer or verdicts[place]:
                    order.passed.append(question)
                else:
                    order.rejected[question.prompt] = "failed review"


def _unfaulted(order: Order, drafts: Sequence[str], seen: set[str]) -> Iterator[str]:
    for draft in drafts:
        faults = _faults(order, draft, seen)
        if fault := next((name for name, found in faults.items() if found), None):
            order.rejected.setdefault(draft, fault)
        else:
            seen.add(gist(draft))
            yield draft


def _faults(order: Order, draft: str, seen: Collection[str]) -> Mapping[str, object]:
    fact = order.fact
    rest = folded(draft).replace(folded(fact.subject), " ").replace(folded(fact.attribute), " ")
    subject = telling(stems(fact.subject))
    return {
        "too long": len(draft) > _LONGEST + len(fact.subject + fact.attribute),
        "repeated": gist(draft) in seen,
        "gave the answer away": contains_words(rest, fact.value),
        "named no subject": order.kind != "linked" and subject and subject.isdisjoint(stems(draft)),
    }
