"""Generated questions that even a very small model answers, to show whether training takes that away."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations, product
from typing import Literal

from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.seeds import derive_seed

Part = Literal["replay", "guard", "heldout"]


@dataclass(frozen=True)
class _Vocabulary:
    """The words that one part's questions are made of, with spaces between them."""

    people: str
    things: str
    colours: str
    cities: str
    goods: str
    counts: range


# The parts have no name or answer in common, so that none holds a near copy of another's question.
_VOCABULARIES = {
    "replay": _Vocabulary(
        "Alice Carl Diana Eric Fiona George Helen Jack Kate Leo",
        "ball book box chair doll drum lamp ring",
        "amber beige gold olive silver teal",
        "Athens Boston Dublin Lisbon Moscow Oslo Sydney Vienna",
        "beads cards nuts pears plums rocks",
        range(11, 100, 7),
    ),
    "guard": _Vocabulary(
        "Adam Bella Chris Daisy Ella Felix Ivy James Mia Noah",
        "bell boat cake clock flag key map watch",
        "cream crimson navy orange purple violet",
        "Chicago Delhi Geneva Milan Nairobi Prague Seoul Toronto",
        "buttons grapes lemons marbles pencils socks",
        range(12, 100, 7),
    ),
    "heldout": _Vocabulary(
        "Anna Ben Clara David Emma Frank Grace Henry Lucy Sam",
        "bag bike car coat cup hat kite pen",
        "black blue brown green pink red white yellow",
        "Berlin Cairo Lima London Madrid Paris Rome Tokyo",
        "apples bricks coins eggs shells stamps",
        range(10, 100, 7),
    ),
}


def make_basics(rows: int, seed: int, part: Part) -> list[Problem]:
    """Return `rows` questions from one part's vocabulary, with the four kinds taking turns."""
    generator = random.Random(seed)
    kinds = [list(kind(_VOCABULARIES[part])) for kind in (_colours, _gifts, _meetings, _counts)]
    for kind in kinds:
        generator.shuffle(kind)
    mixed = [question for turn in zip(*kinds, strict=False) for question in turn]
    if not 1 <= rows <= len(mixed):
        raise UsageError(f"Ask for 1 to {len(mixed)} of these questions, not {rows}.")
    ids = [f"basics-{derive_seed(prompt):x}" for prompt, _ in mixed[:rows]]
    return [Problem(id_, prompt, gold, "word", id_) for id_, (prompt, gold) in zip(ids, mixed, strict=False)]


def _colours(words: _Vocabulary) -> Iterator[tuple[str, str]]:
    for person, colour, thing in product(words.people.split(), words.colours.split(), words.things.split()):
        article = "an" if colour[0] in "aeiou" else "a"
        yield f"{person} has {article} {colour} {thing}. What colour is it?", colour


def _gifts(words: _Vocabulary) -> Iterator[tuple[str, str]]:
    for (giver, taker), thing in product(permutations(words.people.split(), 2), words.things.split()):
        yield f"{giver} gave {taker} a {thing}. What did {taker} get?", thing


def _meetings(words: _Vocabulary) -> Iterator[tuple[str, str]]:
    for (person, friend), city in product(permutations(words.people.split(), 2), words.cities.split()):
        yield f"{person} met {friend} in {city}. Where did they meet?", city


def _counts(words: _Vocabulary) -> Iterator[tuple[str, str]]:
    for person, count, goods in product(words.people.split(), words.counts, words.goods.split()):
        yield f"{person} has {count} {goods}. How many is that?", str(count)
