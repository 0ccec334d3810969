"""A prompt as the router reads it.

Skills are told apart by `PromptFeatures`: words and pairs of words, as they are written. Facts are found by
`stems`, so that `repairs` finds `repair`.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

from sampling.records.problem import Message
from sampling.seeds import derive_seed

# Scripts that put no spaces between words are read a character at a time: Thai to Khmer, kana and Han.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W\d_{_UNSPACED}]+|\d+|\S")
_MAX_WORD_WEIGHT = 10
ANY_NUMBER = "#0"

_FUNCTION_WORDS = """
    a about after all also am an and any are as at be been before being but by can could d did do does each
    every for from had has have he hello her here hi him his how i if in into is it its just ll m many may
    me might much must my no not of on one or our out over per please re s shall she should so some t than
    that the their them then there these they this those to up us ve was we were what when where which while
    who whom whose why will with would you your
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())


@dataclass(frozen=True)
class PromptFeatures:
    """The features of one prompt, each with its weight.

    `features` has the distinct words, each pair of neighbouring words (with a space between, and "" for
    either end of the prompt), and `size`, which is the prompt's length rounded up to a power of two. In
    `words`, every number is `ANY_NUMBER`. `identity` is a hash, by which to know a prompt that comes again.
    """

    words: frozenset[str]
    size: str
    identity: str
    features: Mapping[str, int]

    @classmethod
    def of(cls, text: str) -> "PromptFeatures":
        """Extract the features of a text, ignoring case."""
        written = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
        words = [ANY_NUMBER if word.isdecimal() else word for word in written]
        size = f"<{2 ** len(words).bit_length()}"
        features = [*words, *written, *map(" ".join, pairwise(["", *written, ""])), size]
        identity = f"={derive_seed(*written):x}"
        weights = {feature: feature_weight(feature) for feature in dict.fromkeys(features)}
        return cls(frozenset(words), size, identity, weights)

    @cached_property
    def weight(self) -> int:
        """The total weight of the features."""
        return sum(self.features.values())


def _split(text: str) -> list[str]:
    """Split the text into words, numbers and single punctuation marks."""
    return _WORD.findall(unicodedata.normalize("NFKC", text))


def feature_weight(feature: str) -> int:
    """Return how much a feature tells of a prompt. A word's length stands in for its rarity."""
    return sum(1 if word.isdecimal() else min(len(word), _MAX_WORD_WEIGHT) for word in feature.split())


def routed_text(prompt: str | Iterable[Message]) -> str:
    """Return the text by which a prompt is routed: of a chat, its system message and last user message."""
    if isinstance(prompt, str):
        return prompt
    last = {message.role: message.content for message in prompt}
    return "\n".join(last[role] for role in ("system", "user") if role in last)


def words_of(text: str) -> list[str]:
    """Return the text's words in their own case, without punctuation. + and # stay, since C++ is not C#."""
    return [word for word in _split(text) if word[0].isalnum() or word in "+#"]


@lru_cache(maxsize=2**16)
def stem(word: str) -> str:
    """Return a word's English Snowball stem, in lower case. Function words are not stemmed."""
    from snowballstemmer import stemmer

    word = word.casefold()
    return word if word in FUNCTION_WORDS else stemmer("english").stemWord(word)


def stems(text: str) -> list[str]:
    """Return the stem of each word of the text, in order."""
    return list(map(stem, words_of(text)))


def content_words(terms: Iterable[str]) -> set[str]:
    """Return the stems that are not function words, such as `the` and `what`."""
    return set(terms) - FUNCTION_WORDS


def capitalised(text: str) -> list[str]:
    """Return the words that have a capital though they begin no sentence, and so are likely names."""
    pieces = _split(text)
    return [
        word
        for before, word in zip([".", *pieces], pieces, strict=False)
        if word[0].isupper() and before not in '.?!:"“' and word.casefold() not in FUNCTION_WORDS
    ]
