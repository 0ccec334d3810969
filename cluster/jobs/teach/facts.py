"""A lesson of facts as rows to teach and to measure on, and what its report is told."""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.facts.fact import HELD_OUT, Fact, key_of
from benchmarks.facts.savings import savings
from benchmarks.facts.templates import are_akin
from cluster.jobs.teach.preparing import Prepared
from rewards.text import contains_words, folded
from sampling.records.problem import Problem
from sampling.routing.terms import stems, telling
from sampling.routing.wording import asked
from sampling.seeds import derive_seed


@dataclass(frozen=True)
class Correction:
    """A later lesson gives another `value` to the fact that a panel's row asks for."""

    panel: str
    problem_id: str
    value: str


def practice(prepared: Prepared, name: str, passes: int, seed: int) -> list[Problem]:
    """Each pass has its own order, in which that of the file has no say."""
    rows, taught = _problems(prepared, held_out=False), []
    for number in range(passes):
        taught += random.Random(derive_seed(seed, name, number)).sample(rows, len(rows))
    return taught


def thinned(rows: Sequence[Problem], dropout: float, seed: int) -> list[Problem]:
    """With words left out at random, so that a model cannot lean on one word to find a fact."""
    draw = random.Random(derive_seed(seed, "dropout"))

    def thin(prompt: str) -> str:
        return re.sub(r"\S+\s*", lambda word: word[0] * (draw.random() >= dropout), prompt).strip() or prompt

    return [replace(row, prompt=thin(asked(row.prompt))) for row in rows]


def held_out(prepared: Prepared) -> list[Problem]:
    return _problems(prepared, held_out=True)


def _problems(prepared: Prepared, held_out: bool) -> list[Problem]:
    own = sorted(
        (q for q in prepared.questions if (q.kind == HELD_OUT) == held_out),
        key=lambda q: (q.fact.key, q.prompt),
    )
    return [Problem(str(n), q.prompt, q.fact.value, "word", q.fact.key) for n, q in enumerate(own, start=1)]


def corrections(
    later: Prepared, name: str, earlier: Prepared, panel: Sequence[Problem]
) -> Iterator[Correction]:
    """A row asks for the fact that has its gold, or of several such for the one with most of its words."""
    values = {fact.key: fact.value for fact in later.facts}
    if values.keys().isdisjoint(fact.key for fact in earlier.facts):
        return
    for row in panel:
        gold, terms = row.gold or "", telling(stems(asked(row.prompt)))

        def nearness(fact: Fact, terms: set[str] = terms) -> tuple[int, int]:
            return len(terms & {*stems(str(fact))}), len(terms & {*stems(fact.passage)})

        having = [
            own for own in earlier.facts if contains_words(own.value, gold) or contains_words(gold, own.value)
        ]
        fact = max(having, key=nearness, default=None)
        if fact and folded(values.get(fact.key, fact.value)) != folded(fact.value):
            yield Correction(name, row.id, values[fact.key])


def near_corrections(later: Prepared, earlier: Prepared) -> Iterator[tuple[Fact, Fact]]:
    """Facts that were perhaps meant as corrections, each with the one that it leaves standing."""
    about: dict[str, list[Fact]] = {}
    for fact in earlier.facts:
        about.setdefault(key_of(fact.subject, ""), []).append(fact)
    for new in later.facts:
        olds = about.get(key_of(new.subject, ""), [])
        if new.key not in {own.key for own in olds}:
            yield from ((new, old) for old in olds if new.value != old.value and are_akin(new, old))


def strangers(later: Prepared, earlier: Prepared) -> list[Fact]:
    """Facts that replace those of another setting, and were perhaps meant to stand beside them."""
    ours, theirs = (telling(stems(own.setting.short)) for own in (later, earlier))
    values = {own.key: folded(own.value) for own in earlier.facts if ours and theirs and ours != theirs}
    return [own for own in later.facts if own.key in values and values[own.key] != folded(own.value)]


def described(
    prepared: Prepared, panel: Sequence[Problem], count: Callable[[list[str]], list[int]]
) -> dict[str, Any]:
    """For run.json."""
    kinds: dict[str, list[str]] = {}
    for row in panel:
        if isinstance(kind := row.meta.get("kind"), str) and kind.strip():
            kinds.setdefault(kind.strip(), []).append(row.id)
    if prepared.document:
        passages = [f"{own.heading}\n{own.text}".strip() for own in prepared.document.passages]
    else:
        passages = list(dict.fromkeys(own.passage or f"{own} is {own.value}." for own in prepared.facts))
    whole = prepared.document.text if prepared.document else "\n".join(passages)
    return {
        "facts": len(prepared.facts),
        "questions": sum(own.kind != HELD_OUT for own in prepared.questions),
        "kinds": kinds,
        "tokens": savings([(asked(row.prompt), row.gold or "") for row in panel], passages, whole, count),
    }
