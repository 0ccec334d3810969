"""Answers in words, the same if they differ only in grammar: `n must be odd`, `all odd integers`."""

import re

from rewards.latex.spelling import FUNCTIONS
from rewards.latex.tokens import repairs

WORD = re.compile(r"(?<![\\A-Za-z])[A-Za-z][a-z]{2,}\b")

_TEXT = re.compile(r"\\(?:text(?:bf|it|rm)?|mbox)\s*\{([^{}]*)\}|^ext\{([^{}]*)\}")
_TOKEN = re.compile(r"\\?[A-Za-z]+|\d+|\S")
_A_WORD = rf"(?!{'|'.join(sorted(FUNCTIONS))}|sqrt)[a-z]{{3}}"
_PLACES = {
    "first": "1",
    "second": "2",
    "third": "3",
    "fourth": "4",
    "I": "1",
    "II": "2",
    "III": "3",
    "IV": "4",
}
_MONTH = "(?:jan|febr)uary|march|april|may|june|july|august|(?:septem|octo|novem|decem)ber"
_KINDS = frozenset({"triangle", "quadrant", "player", "function", "condition", "number", "serie", "sequence"})
_GRAMMAR = repairs(
    (r"\\[ ,;:!()]|\\q?quad|[$~]|[.!]\W*$|,(?= *[a-z]{3})|(?<=[a-z]{2})-(?=[a-z]{3})", " "),
    (r"\b[A-Z][a-z]+\b", lambda match: match[0].lower()),
    (r"\s+", " "),
    (r"\\(le|ge|ne)q(?:slant)?", r"\\\1"),
    (r"(?<=[\dI])(?:st|nd|rd|th)\b", ""),
    (r"\b(odd|even|prime)(?: positive| natural)? (?:integer|number)s?\b", r"\1"),
    (rf"(?:^ ?|(?<=[a-z]{{2}} ))(?:[aA]|an) (?!wins|will|has )(?={_A_WORD})", ""),
    (rf"\b(\d\d?) (?:of )?({_MONTH})\b", r"\2 \1"),
    (r"^ ?(?:for )?(?:all |any )?n (?=[a-z]{2})|(?:(?<=odd )|(?<=even )|(?<=prime ))n ?$", ""),
    (r"\bno (?:such )?([a-z]+)(?: exists?)?", r"no \1"),
    (
        r" (?:(?:will |can )?(?:always )?wins?|has (?:the )?winning strategy|is the winner)(?: the game)? ?$",
        "",
    ),
    (r"\b(?:the|all|any|every|is|are|(?:must|will|should) be|it|there|of|straight(?= line))\b ?", ""),
    (r"^ ?(?:impossible|not possible|(?:limit )?(?:does|do) not exist|cannot(?: be done)?) ?$", "no"),
    (r"^ ?possible ?$", "yes"),
)


def without_text_commands(text: str) -> str:
    return " ".join(_TEXT.sub(lambda match: f" {match[1] or match[2] or ''} ", text).split())


def same_wording(answer: str, gold: str) -> bool:
    """Whether the words that matter agree, in order. One side may leave out what kind of thing is meant."""
    if not WORD.search(answer) and not WORD.search(gold):
        return False
    (words, kinds), (gold_words, gold_kinds) = _content(answer), _content(gold)
    related = kinds <= gold_kinds or gold_kinds <= kinds
    return words == gold_words and (related if words else bool(kinds) and kinds == gold_kinds)


def _content(text: str) -> tuple[list[str], set[str]]:
    text = without_text_commands(text)
    for pattern, replacement in _GRAMMAR:
        text = pattern.sub(replacement, text)
    words = [
        _PLACES.get(word) or re.sub(r"(?<=^[a-z]{3})([a-z]*)s$", r"\1", word) for word in _TOKEN.findall(text)
    ]
    return [word for word in words if word not in _KINDS], {*words} & _KINDS
