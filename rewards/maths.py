"""The maths grader. `rewards.latex` settles most answers in this process, and math-verify the rest."""

import contextlib
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import accumulate, product
from math import gcd

from rewards.choice import read_label
from rewards.gists import gists, option_label
from rewards.latex.prose import same_wording
from rewards.latex.tree import UndecidedError
from rewards.notation import digit_groups, with_decimal_points, with_statements_listed
from rewards.symbolic_process import MAX_WORKERS, ComparisonError, SymbolicPool
from rewards.verdict import plain_text, unstyled

MAX_ANSWER_CHARACTERS = 1000
MAX_NESTING = 24

_COMPARISONS_PER_WORKER = 8  # a worker takes a second to start
_SIMPLE = re.compile(
    r"(-?)(?:([0-9]+)(?:\.([0-9]{1,5})|/([1-9][0-9]*))?|\\[dt]?frac\{([0-9]+)\}\{([1-9][0-9]*)\})"
)
_OPTION = re.compile(r"\(?[A-E]\)?")
_LETTERS = re.compile(r"[^\W\d_]{3,}")
_ONLY_WORDS = re.compile(r"[A-Za-z .]{3,}")
_PLACEHOLDER = re.compile(
    r"(?:the )?(?:proof|prove[dn]?)(?: (?:is )?(?:completed?|omitted|above|below|as above|required))?"
    r"|q\.?e\.?d|\\(?:blacksquare|qed)|not[ _-]?(?:found|available|provided)|n/a|todo|tbd|omitted"
    r"|see (?:the )?(?:solution|proof|analysis|explanation|figure|above|below)|\?+"
    r"|(?:证明|答案)?(?:略|见解析|见解答)|证明"
)
_POOL = SymbolicPool()


def same_maths(answer: str, gold: str) -> bool | None:
    """Whether the answer equals the gold as mathematics, or None if that took too long to decide."""
    if is_placeholder(gold):
        return False
    settled = settle(answer, gold)
    return _ask_worker(answer, gold) if settled is None else settled


def is_placeholder(gold: str) -> bool:
    """Whether the gold only says that there is no final answer, as NuminaMath's `proof` and `notfound` do."""
    return bool(_PLACEHOLDER.fullmatch(plain_text(gold).rstrip("。")))


def compare_ahead(pairs: Iterable[tuple[str, str]]) -> None:
    """Has several workers go through the hard pairs at once, so that `same_maths` finds them cached."""

    def ask(pair: tuple[str, str]) -> None:
        with contextlib.suppress(ComparisonError):
            _ask_worker(*pair)

    hard = [pair for pair in dict.fromkeys(pairs) if settle(*pair) is None]
    if (workers := min(MAX_WORKERS, len(hard) // _COMPARISONS_PER_WORKER)) > 1:
        with ThreadPoolExecutor(workers) as threads:
            list(threads.map(ask, hard))


def vote_key(answer: str) -> str | None:
    """A key for plain numbers and for text. Any other answer may match some that differ from each other."""
    signature, is_enough = _signature(answer)
    return signature if is_enough else None


def vote_together(a: str, b: str) -> bool:
    """Whether two answers share their values and accept each other. No worker is ever asked."""
    return _signature(a)[0] == _signature(b)[0] and bool(settle(a, b) and settle(b, a))


def settle(answer: str, gold: str) -> bool | None:
    """The grade, or None where it takes a worker."""
    if len(answer) > MAX_ANSWER_CHARACTERS or len(gold) > MAX_ANSWER_CHARACTERS:
        return False
    if answer == gold:
        return True
    if (a := _simple(answer)) and (g := _simple(gold)) and (a == g or "." not in answer + gold):
        return a == g
    return _settle_by_reading(answer, gold)


@lru_cache(maxsize=65_536)
def _settle_by_reading(answer: str, gold: str) -> bool | None:
    answer, gold = with_decimal_points(answer), with_statements_listed(with_decimal_points(gold))
    if code := digit_groups(gold):
        return code == digit_groups(answer)
    if settled := _compare(answer, gold):
        return True
    labels = option_label(answer), read_label(gold) if _is_option(gold) else option_label(gold)
    if all(labels) and labels[0] != labels[1]:
        return False
    answers, golds = gists(answer, is_gold=False), gists(gold, is_gold=True)
    values = [
        own for own in answers if not _ONLY_WORDS.fullmatch(own)
    ]  # "Bob is older" is not "Ann is older"
    pairs = list(product([answer, *(values if golds else answers)], [gold, *golds]))[1:]
    return any(_compare(*pair) for pair in pairs) or settled


def _compare(answer: str, gold: str) -> bool | None:
    from rewards.latex.answers import read, same_answer  # mpmath loads only where there is maths to do

    words, gold_words = unstyled(answer), unstyled(gold)
    if _is_option(gold) and not words.islower() and (read_label(answer) or read(answer).has_words()):
        return read_label(answer) == read_label(gold)
    if _LETTERS.fullmatch(words) and _LETTERS.fullmatch(gold_words):
        if words.casefold() == gold_words.casefold():
            return True
        if words.isupper() or gold_words.isupper():
            return False  # as products, the orders ABC and CAB would be equal
    if same_wording(answer, gold):
        return True
    try:
        return same_answer(answer, gold)
    except UndecidedError:
        # math-verify reads words as products or drops them, and deep brackets take it past its deadline.
        hopeless = any(read(side).has_words() or _nesting(side) > MAX_NESTING for side in (answer, gold))
        return False if hopeless else None


def _is_option(gold: str) -> bool:
    return bool(_OPTION.fullmatch(unstyled(gold).replace(" ", "")))


def _nesting(text: str) -> int:
    return max(accumulate((sign in "([{") - (sign in ")]}") for sign in text), default=0)


def _simple(answer: str) -> str | None:
    """The signature of an integer, a short decimal or a fraction of integers, without parsing."""
    if not (match := _SIMPLE.fullmatch(answer)):
        return None
    sign, whole, places, divisor, top, bottom = match.groups("")
    numerator, denominator = int(sign + whole + places + top), int(divisor or bottom or 10 ** len(places))
    common = gcd(numerator, denominator)
    return f"{numerator // common:x}/{denominator // common:x}"


@lru_cache(maxsize=16_384)
def _signature(answer: str) -> tuple[str, bool]:
    if len(answer) > MAX_ANSWER_CHARACTERS:
        return answer, True
    if simple := _simple(answer):
        return simple, True
    if groups := digit_groups(answer):
        return "groups " + " ".join(groups), True
    if _LETTERS.fullmatch(words := unstyled(answer)) and (words.isupper() or len(words) > 3):
        return "text " + words.casefold(), True
    from rewards.latex.answers import signature

    return signature(with_statements_listed(with_decimal_points(answer)))


@lru_cache(maxsize=65_536)
def _ask_worker(answer: str, gold: str) -> bool | None:
    return _POOL.compare(answer, gold)
