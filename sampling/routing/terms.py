"""A question's words as stems, so that `repairs` finds `repair`."""

from collections.abc import Iterable
from functools import lru_cache

from sampling.routing.wording import split

_FUNCTION_WORDS = """
    a about after all also am an and any are as at be been before being but by can could d did do does each
    every for from had has have he hello her here hi him his how i if in into is it its just ll m many may
    me might much must my no not of on one or our out over per please re s shall she should so some t than
    that the their them then there these they this those to up us ve was we were what when where which while
    who whom whose why will with would you your
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())


def words_of(text: str) -> list[str]:
    """In their own case, without punctuation. C++ is not C#."""
    return [word for word in split(text) if word[0].isalnum() or word in "+#"]


@lru_cache(maxsize=2**16)
def stem(word: str) -> str:
    from snowballstemmer import stemmer

    word = word.casefold()
    return word if word in FUNCTION_WORDS else stemmer("english").stemWord(word)


def stems(text: str) -> list[str]:
    return list(map(stem, words_of(text)))


def telling(terms: Iterable[str]) -> set[str]:
    return set(terms) - FUNCTION_WORDS


def capitalised(text: str) -> list[str]:
    """The words that have a capital, though they begin no sentence."""
    marks = split(text)
    return [
        word
        for before, word in zip([".", *marks], marks, strict=False)
        if word[0].isupper() and before not in '.?!:"“' and word.casefold() not in FUNCTION_WORDS
    ]
