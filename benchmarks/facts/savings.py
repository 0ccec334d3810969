"""The prompt tokens that a taught model saves, against putting the answer's source in the prompt."""

from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

from rewards.text import contains_words
from sampling.routing.terms import stems, telling

RETRIEVED = 3


def savings(
    asked: Sequence[tuple[str, str]],
    passages: Sequence[str],
    whole: str,
    count: Callable[[list[str]], list[int]],
) -> dict[str, Any]:
    """Medians over questions, each with its gold. `count` gives the tokens of prompts as they are sent."""
    import bm25s

    index = bm25s.BM25()
    index.index([[*_terms(own), ""] for own in passages], show_progress=False)
    found = []
    for question, _ in asked:
        scores = index.get_scores([*_terms(question), ""])
        found.append("\n".join(passages[place] for place in (-scores).argsort(kind="stable")[:RETRIEVED]))
    direct = count([question for question, _ in asked])
    figures: dict[str, Any] = {"direct": median(direct)}
    for name, sources in [("bm25", found), ("document", [whole] * len(asked))]:
        tokens = count([f"{own}\n\n{question}" for own, (question, _) in zip(sources, asked, strict=True)])
        ratios = (theirs / ours for theirs, ours in zip(tokens, direct, strict=True))
        figures |= {name: median(tokens), f"{name}_ratio": median(ratios)}
    hits = sum(contains_words(own, gold) for own, (_, gold) in zip(found, asked, strict=True))
    return figures | {"bm25_found": hits}


def _terms(text: str) -> list[str]:
    return [term for term in stems(text) if telling([term])]
