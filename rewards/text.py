"""Normalising and comparing answers that are text: verdicts, whole replies, JSON and option labels.

These are the comparisons of every built-in grader but `math`.
"""

import json
import re
import unicodedata
from collections.abc import Hashable
from decimal import Decimal
from functools import lru_cache
from typing import Any

MAX_JSON_DEPTH = 100

_TYPOGRAPHY = re.compile(
    r"""
      \\(?:text(?:bf|it|rm|sf|tt|sc|normal)?|math(?:bf|it|rm|sf|tt)|mbox|emph|underline|operatorname
          |boldsymbol|bm|bf|it|rm|displaystyle|q?quad)(?![a-zA-Z])
    | \\[,;:!\ ()\[\]]
    | [{}$*`~]
    """,
    re.VERBOSE,
)
# An exclamation mark is stripped only at the end: before a word it can mean "not".
_LEADING = " _\"'“‘"
_TRAILING = " _\"'”’.!"

# A sign, a decimal point or a thousands separator makes a number another number.
_WORD_START = r"(?<!\w)(?!(?<=[0-9][.,])[0-9])(?!(?<=[-−.])(?<!\w[-−.])[0-9])"
_WORD_END = r"(?!\w)(?!(?<=[0-9])[.,][0-9])(?![\u0300-\u036f]|['’]t\b)"

# For reading an option's label.
_LABEL = r"[A-Za-z]|[0-9]{1,2}"
_CHOICE = re.compile(
    rf"""(?i:(?:the\ )?(?:correct\ |final\ )?(?:option|choice|answer)(?:\ is)?\b\ ?:?\ ?)?
         (?: [(\[]\ ?(?P<bracketed>{_LABEL})\ ?[)\]]\ ?[.:]?
           | (?P<bare>{_LABEL})\ ?(?: \Z | \) | :(?![0-9]) | \.(?![^\ ]) | (?<=\ )[-–—]\ (?=[A-Za-z]{{2}}) ) )
         \ ?(?P<text>.*)""",
    re.VERBOSE,
)
_GOES_ON_WITH_A_LIST = re.compile(r"[,;/&+=]|(?:or|and)\b")
_LONE_CAPITAL = re.compile(r"(?<![\w\\°^'’-])(?<![A-Z]\.)[A-HJ](?![\w^'’-]|\.[A-Z])")
# Where a capital letter is a name within an option's text, as in `vitamin C`, `A square` and `x + C`.
_LETTER_AS_A_NAME = re.compile(
    r"""(?i:\b(?:vitamin|hepatitis|influenza|type|group|class|protein|factor|complex|phase|point|angle
            |line|set|matrix|triangle|player|team|person|country|company|firm|car|compound|degree)s?)
            \ [A-J]\b(?:(?:,|\ and)\ [A-J]\b)*(?![.):]\ [A-J]\b)
      | \bA\ (?!(?:is|was|or|and|seems|too|also|instead|actually|then|maybe|might|could|would)\b)
            ["“(]?(?:[a-z0-9]|[A-Z][a-z])
      | \b[B-J]\ (?:cells?|lymphocytes?|major|minor)\b
      | [0-9]\ ?(?:°|\^\ ?\\circ)?\ ?[ACFJ]\b(?![.):]\ ?[\w\\])
      | [-+*<>=·×∪∩≤≥]\ ?(?<![-=]>)(?<![-=]>\ )[A-J]\b(?<![a-z]\ -\ [A-J]) | \b[A-J]\ ?[+*<>=·×∪∩≤≥]""",
    re.VERBOSE,
)
_CHANGE_OF_MIND = re.compile(
    r"\b(?:actually|wait|rather|instead|sorry|oops|mean|correction|maybe|perhaps|no|hmm|option|choice|answer)\b"
    r"(?:\W+(?:is|it's|it is|be|should be))?\W+([a-j]|[0-9]{1,2})(?=\W*\Z| (?:because|since|as|is)\b)",
    re.IGNORECASE,
)
_TAKEN_BACK = re.compile(
    r"(?:(?:that|this|it) )?is (?:wrong|incorrect|not (?:right|correct|it))", re.IGNORECASE
)
_LABELS_COMBINED = re.compile(
    r"(?i:both|neither|all of|none of|only) \(?[A-J]\)?(?:(?:,|,? and| nor| &) \(?[A-J]\)?)+"
    r"(?i: (?:are|is) (?:correct|true|right))?"
)


def unstyled(text: str) -> str:
    """Return the text without LaTeX or Markdown styling, outer quotes, a final stop or extra spaces."""
    words = _TYPOGRAPHY.sub(" ", text).split()
    return " ".join(words).lstrip(_LEADING).rstrip(_TRAILING)


def plain_text(text: str) -> str:
    """Return the text unstyled and casefolded. Results for short texts, such as golds, are cached."""
    return _cached_plain_text(text) if len(text) < 100 else unstyled(text).casefold()


@lru_cache(maxsize=4096)
def _cached_plain_text(text: str) -> str:
    return unstyled(text).casefold()


def read_verdict(answer: str | None) -> bool | None:
    """Return True or False if the answer is that word and nothing else, and otherwise None."""
    return None if answer is None else {"true": True, "false": False}.get(plain_text(answer))


def same_verdict(answer: str, gold: str) -> bool:
    """Return whether the two are the same words, ignoring case and styling. An empty answer never is."""
    words = plain_text(answer)
    return bool(words) and words == plain_text(gold)


def collapsed(text: str) -> str:
    """Return the text with each run of whitespace as one space, and none at the ends."""
    return " ".join(text.split())


def folded(text: str) -> str:
    """Return the text collapsed and casefolded, with accents and apostrophes written one way."""
    return unicodedata.normalize("NFC", collapsed(text).casefold()).replace("’", "'")


def same_text(reply: str, gold: str) -> bool:
    """Return whether the reply equals the gold but for whitespace. Case matters."""
    return collapsed(reply) == collapsed(gold)


def contains_text(reply: str, gold: str) -> bool:
    """Return whether the gold occurs anywhere in the reply, ignoring case and whitespace."""
    return bool(gold) and folded(gold) in folded(reply)


def contains_words(reply: str, gold: str) -> bool:
    """Return whether the gold occurs in the reply as whole words, ignoring case and whitespace.

    `5` is not found in `15`, `5.5` or `-5`, nor `can` in `can't`.
    """
    return bool(gold and re.search(_WORD_START + re.escape(folded(gold)) + _WORD_END, folded(reply)))


def same_json(reply: str, gold: str) -> bool:
    """Return whether both are valid JSON with equal values. Key order and spacing do not matter."""
    value = typed_json(reply)
    return value is not None and value == typed_json(gold)


def typed_json(text: str) -> Hashable | None:
    """Parse JSON into a hashable value that is equal only for equal JSON, or return None if it is invalid.

    Each value becomes a pair of its type's name and its content, so `true` differs from `1`. NaN, a repeated
    key and nesting beyond `MAX_JSON_DEPTH` are invalid.
    """
    try:
        value = json.loads(
            text,
            parse_int=Decimal,
            parse_float=Decimal,
            parse_constant=_refuse_constant,
            object_pairs_hook=_object_without_repeats,
        )
        return _tagged_with_types(value, MAX_JSON_DEPTH)
    except (ValueError, ArithmeticError, RecursionError):
        return None


def _refuse_constant(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _object_without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("a repeated key gives two answers")
    return members


def _tagged_with_types(value: Any, depth: int) -> Hashable:
    if depth < 0:
        raise ValueError("nested too deeply")
    if isinstance(value, dict):
        return "object", frozenset(
            (key, _tagged_with_types(member, depth - 1)) for key, member in value.items()
        )
    if isinstance(value, list):
        return "array", tuple(_tagged_with_types(item, depth - 1) for item in value)
    return type(value).__name__, value  # in Python, True == 1


def read_label(answer: str) -> str | None:
    """Return the one option label that the answer names, in upper case, or None if it names none or several.

    `c`, `(C)` and `C: a square` all give `C`.
    """
    if not (match := _CHOICE.fullmatch(unstyled(answer))):
        return None
    label = (match["bracketed"] or match["bare"]).upper()
    return None if _names_another_option(match["text"], label) else label


def _names_another_option(text: str, label: str) -> bool:
    """Return whether the text after a label names a second option, or takes the label back.

    `Both A and B` is the text of a single option.
    """
    if not text or _LABELS_COMBINED.fullmatch(text):
        return False
    named = {*_LONE_CAPITAL.findall(_LETTER_AS_A_NAME.sub(" ", text))}
    named.update(
        other.upper() for other in _CHANGE_OF_MIND.findall(text) if other.isdigit() == label.isdigit()
    )
    is_taken_back = _TAKEN_BACK.fullmatch(text) or text.casefold() == f"not {label.casefold()}"
    return bool(named - {label} or _GOES_ON_WITH_A_LIST.match(text) or is_taken_back)


def same_label(answer: str, gold: str) -> bool:
    """Return whether the answer and the gold name the same multiple-choice option."""
    label = read_label(answer)
    return label is not None and label == read_label(gold)
