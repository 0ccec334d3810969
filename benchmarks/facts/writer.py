"""A model as the writer of practice questions."""

import asyncio
import re
from collections.abc import Mapping, Sequence

from benchmarks.asking import Model, chat
from benchmarks.facts.fact import HELD_OUT, Fact, plain
from benchmarks.facts.prompts import told
from benchmarks.facts.setting import Setting
from benchmarks.facts.writing import Order
from rewards.extraction import extract_reply
from rewards.text import collapsed, contains_words

_AT_A_TIME = 8
_REJECTED_SHOWN = 4
_NUMBERING = re.compile(r"(?i)^\s*(?:(?:[-*•]|\**(?:\d{1,2}[.)]|Q(?:uestion)? ?\d{0,2}[:.)])\**)\s+)+")


class ModelWriter:
    def __init__(self, model: Model, facts: Sequence[Fact], setting: Setting) -> None:
        self._model, self._facts, self._setting = model, facts, setting

    async def __call__(self, order: Order, round_: int) -> list[str]:
        """Each round asks for more spares."""
        calls = -(-order.lacking * (3 + round_) // (2 * _AT_A_TIME))
        batches = await asyncio.gather(*(self._batch(order, 100 * round_ + own) for own in range(calls)))
        return [draft for batch in batches for draft in batch]

    async def _batch(self, order: Order, attempt: int) -> list[str]:
        task, fact = told("writing"), order.fact
        others = self._others(fact) if order.kind == "linked" else []
        kind = "direct" if order.kind == HELD_OUT or (order.kind == "linked" and not others) else order.kind

        def asked(about: Mapping[str, str], notes: str, count: int) -> str:
            return task["asked"].format(**about, notes=notes, count=count, kind=task["kinds"][kind]["kind"])

        notes = task["passage"].format(passage=fact.passage) * bool(fact.passage)
        if name := self._setting.name_for(fact):
            notes += task["setting"].format(name=name)
        notes += task["other"].format(**vars(others[attempt % len(others)])) if others else ""
        if rejected := [f"{draft[:200]} ({why})" for draft, why in order.rejected.items()]:
            notes += task["rejected"].format(questions="\n".join(rejected[-_REJECTED_SHOWN:]))
        shown, other = task["kinds"][kind]["example"], task["other"].format(**task["example_other"])
        example = asked(task["example"], other * bool(others), len(shown)), "\n".join(shown)
        messages = chat(task["instruction"], [example], asked(vars(fact), notes, _AT_A_TIME))
        line = r"[^\n?]{10,240}\?"
        completion = await self._model.reply(
            messages, attempt, pattern=rf"({line}\n){{{_AT_A_TIME - 1}}}{line}"
        )
        lines = (extract_reply(completion.text) or "").splitlines() if completion else []
        drafts = (collapsed(_NUMBERING.sub("", own)).strip('"“”') for own in lines)
        return [draft for draft in drafts if draft.endswith(("?", "？"))]

    def _others(self, fact: Fact) -> list[Fact]:
        """Those that lead to its subject, or failing that any."""
        others = [own for own in self._facts if own != fact and not contains_words(own.value, fact.value)]
        subject = plain(fact.subject)
        return [own for own in others if subject in (plain(own.subject), plain(own.value))] or others
