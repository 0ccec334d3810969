"""Generated questions that even a very small model answers, to show whether training takes that away."""

import random
from collections.abc import Iterator
from itertools import permutations, product
from typing import Literal

from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.seeds import derive_seed

Part = Literal["replay", "guard", "heldout"]

_PARTS = ("replay", "guard", "heldout")
_PEOPLE = ("Anna", "Ben", "Clara", "David", "Emma", "Frank", "Grace", "Henry", "Lucy", "Sam")
_THINGS = ("bag", "bike", "car", "coat", "cup", "hat", "kite", "pen")
_COLOURS = ("black", "blue", "brown", "green", "pink", "red", "white", "yellow")
_CITIES = ("Berlin", "Cairo", "Lima", "London", "Madrid", "Paris", "Rome", "Tokyo")
_GOODS = ("apples", "books", "coins", "eggs", "shells", "stamps")


def make_basics(rows: int, seed: int, part: Part) -> list[Problem]:
    """As many of each kind. Whatever the seeds, no question is in two parts."""
    generator, kinds = random.Random(seed), []
    for kind in (_colours, _owners, _homes, _counts):
        kinds.append([own for own in kind() if _PARTS[derive_seed("basics", own[0]) % len(_PARTS)] == part])
        generator.shuffle(kinds[-1])
    mixed = [question for turn in zip(*kinds, strict=False) for question in turn]
    if not 1 <= rows <= len(mixed):
        raise UsageError(f"Ask for 1 to {len(mixed)} of these questions, not {rows}.")
    ids = [f"basics-{derive_seed(prompt):x}" for prompt, _ in mixed[:rows]]
    return [Problem(id_, prompt, gold, "word", id_) for id_, (prompt, gold) in zip(ids, mixed, strict=False)]


def _colours() -> Iterator[tuple[str, str]]:
    for person, colour, thing in product(_PEOPLE, _COLOURS, _THINGS):
        yield f"{person} has a {colour} {thing}. What colour is it?", colour


def _owners() -> Iterator[tuple[str, str]]:
    for (giver, taker), thing in product(permutations(_PEOPLE, 2), _THINGS):
        yield f"{giver} gave {taker} a {thing}. What did {taker} get?", thing


def _homes() -> Iterator[tuple[str, str]]:
    for (person, friend), city in product(permutations(_PEOPLE, 2), _CITIES):
        yield f"{person} met {friend} in {city}. Where did they meet?", city


def _counts() -> Iterator[tuple[str, str]]:
    for person, count, goods in product(_PEOPLE, range(10, 100, 7), _GOODS):
        yield f"{person} has {count} {goods}. How many is that?", str(count)
