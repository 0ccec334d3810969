"""A lesson of facts with its questions written: its rows, what it corrects, and its entry in run.json."""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from benchmarks.facts.fact import HELD_OUT, Fact, fact_key
from benchmarks.facts.templates import have_similar_attributes
from cluster.jobs.teach.fact_preparation import PreparedFacts
from rewards.text import contains_words, folded
from sampling.records.problem import Problem
from sampling.routing.features import content_words, routed_text, stems
from sampling.seeds import derive_seed

_RETRIEVED = 3  # passages that BM25 puts in a prompt


@dataclass(frozen=True)
class Correction:
    """A row of an earlier lesson's panel, and the new `value` that a later lesson gives as its answer.

    run.json stores these by their fields' names.
    """

    panel: str
    problem_id: str
    value: str


def practice_rows(prepared: PreparedFacts, name: str, passes: int, seed: int) -> list[Problem]:
    """Return the rows to teach: every practice question once in each pass.

    Each pass is shuffled anew, and the order of the questions' file makes no difference.
    """
    rows, taught = _as_problems(prepared, held_out=False), []
    for number in range(passes):
        taught += random.Random(derive_seed(seed, name, number)).sample(rows, len(rows))
    return taught


def with_word_dropout(rows: Sequence[Problem], dropout: float, seed: int) -> list[Problem]:
    """Drop each word of each prompt with this chance, so that a model cannot lean on one word."""
    rng = random.Random(derive_seed(seed, "dropout"))

    def drop_words(prompt: str) -> str:
        kept = re.sub(r"\S+\s*", lambda word: word[0] if rng.random() >= dropout else "", prompt)
        return kept.strip() or prompt

    return [replace(row, prompt=drop_words(routed_text(row.prompt))) for row in rows]


def held_out_rows(prepared: PreparedFacts) -> list[Problem]:
    """Return the questions that are never taught, as the panel of a lesson that was given none."""
    return _as_problems(prepared, held_out=True)


def _as_problems(prepared: PreparedFacts, held_out: bool) -> list[Problem]:
    chosen = sorted(
        (q for q in prepared.questions if (q.kind == HELD_OUT) == held_out),
        key=lambda q: (q.fact.key, q.prompt),
    )
    return [
        Problem(str(n), q.prompt, q.fact.value, "word", q.fact.key) for n, q in enumerate(chosen, start=1)
    ]


def find_corrections(
    later: PreparedFacts, name: str, earlier: PreparedFacts, panel: Sequence[Problem]
) -> Iterator[Correction]:
    """Yield the rows of an earlier lesson's panel, called `name`, whose answers a later lesson changes."""
    values = {fact.key: fact.value for fact in later.facts}
    if values.keys().isdisjoint(fact.key for fact in earlier.facts):
        return
    for row in panel:
        fact = _fact_asked_for(row, earlier.facts)
        if fact and folded(values.get(fact.key, fact.value)) != folded(fact.value):
            yield Correction(name, row.id, values[fact.key])


def _fact_asked_for(row: Problem, facts: Sequence[Fact]) -> Fact | None:
    """Return the fact whose value is the row's gold. Of several, the one with most of the row's words."""
    gold, terms = row.gold or "", content_words(stems(routed_text(row.prompt)))

    def overlap(fact: Fact) -> tuple[int, int]:
        return len(terms & {*stems(str(fact))}), len(terms & {*stems(fact.passage)})

    matches = [fact for fact in facts if contains_words(fact.value, gold) or contains_words(gold, fact.value)]
    return max(matches, key=overlap, default=None)


def near_corrections(later: PreparedFacts, earlier: PreparedFacts) -> Iterator[tuple[Fact, Fact]]:
    """Yield (new, old) for each fact that was perhaps meant to correct an old one, but leaves it standing."""
    about: dict[str, list[Fact]] = {}
    for fact in earlier.facts:
        about.setdefault(fact_key(fact.subject, ""), []).append(fact)
    for new in later.facts:
        olds = about.get(fact_key(new.subject, ""), [])
        if new.key not in {old.key for old in olds}:
            yield from (
                (new, old) for old in olds if new.value != old.value and have_similar_attributes(new, old)
            )


def cross_setting_replacements(later: PreparedFacts, earlier: PreparedFacts) -> list[Fact]:
    """Return the facts that replace those of another setting, and were perhaps meant to stand beside them."""
    new_setting, old_setting = (content_words(stems(lesson.setting.short)) for lesson in (later, earlier))
    if not new_setting or not old_setting or new_setting == old_setting:
        return []
    values = {fact.key: folded(fact.value) for fact in earlier.facts}
    return [fact for fact in later.facts if fact.key in values and values[fact.key] != folded(fact.value)]


def describe_facts(
    prepared: PreparedFacts, panel: Sequence[Problem], count_tokens: Callable[[list[str]], list[int]]
) -> dict[str, Any]:
    """Return what run.json records of a lesson of facts: its size, its panel's kinds and `token_savings`."""
    kinds: dict[str, list[str]] = {}
    for row in panel:
        if isinstance(kind := row.meta.get("kind"), str) and kind.strip():
            kinds.setdefault(kind.strip(), []).append(row.id)
    if document := prepared.document:
        passages = [f"{passage.heading}\n{passage.text}".strip() for passage in document.passages]
        whole = document.text
    else:
        passages = list(dict.fromkeys(fact.passage or f"{fact} is {fact.value}." for fact in prepared.facts))
        whole = "\n".join(passages)
    cases = [(routed_text(row.prompt), row.gold or "") for row in panel]
    return {
        "facts": len(prepared.facts),
        "questions": sum(question.kind != HELD_OUT for question in prepared.questions),
        "kinds": kinds,
        "tokens": token_savings(cases, passages, whole, count_tokens),
    }


def token_savings(
    cases: Sequence[tuple[str, str]],
    passages: Sequence[str],
    whole: str,
    count_tokens: Callable[[list[str]], list[int]],
) -> dict[str, Any]:
    """Measure the prompt tokens that teaching saves, against putting the answer's source in the prompt.

    `cases` are (question, gold) pairs. The result has the median tokens of a question alone (`direct`), after
    retrieved passages (`bm25`) and after the `whole` text (`document`), and the median ratios to `direct`.
    `bm25_found` counts the questions whose gold was in the retrieved passages.
    """
    import bm25s

    questions = [question for question, _ in cases]
    index = bm25s.BM25()
    index.index([[*_search_terms(passage), ""] for passage in passages], show_progress=False)
    retrieved = []
    for question in questions:
        best = (-index.get_scores([*_search_terms(question), ""])).argsort(kind="stable")[:_RETRIEVED]
        retrieved.append("\n".join(passages[place] for place in best))

    direct = count_tokens(questions)
    figures: dict[str, Any] = {"direct": median(direct)}
    for name, sources in [("bm25", retrieved), ("document", [whole] * len(cases))]:
        prompts = [f"{source}\n\n{question}" for source, question in zip(sources, questions, strict=True)]
        tokens = count_tokens(prompts)
        ratios = (with_source / alone for with_source, alone in zip(tokens, direct, strict=True))
        figures |= {name: median(tokens), f"{name}_ratio": median(ratios)}
    hits = sum(contains_words(text, gold) for text, (_, gold) in zip(retrieved, cases, strict=True))
    return figures | {"bm25_found": hits}


def _search_terms(text: str) -> list[str]:
    return [term for term in stems(text) if content_words([term])]
