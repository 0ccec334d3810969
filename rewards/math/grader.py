"""The maths grader. `rewards.latex` settles most answers in this process, and math-verify the rest."""

import contextlib
import os
import re
import signal
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import accumulate, product
from math import gcd

from rewards.child_process import ChildDiedError, ChildProcess
from rewards.math.rewording import (
    digit_groups,
    extract_values,
    option_label,
    same_wording,
    with_decimal_points,
    with_statements_listed,
)
from rewards.math.tree import UndecidedError
from rewards.text import plain_text, read_label, unstyled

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


MAX_WORKERS = min(
    8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
)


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


def maths_vote_key(answer: str) -> str | None:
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
    answers, golds = extract_values(answer, is_gold=False), extract_values(gold, is_gold=True)
    values = [
        own for own in answers if not _ONLY_WORDS.fullmatch(own)
    ]  # "Bob is older" is not "Ann is older"
    pairs = list(product([answer, *(values if golds else answers)], [gold, *golds]))[1:]
    return any(_compare(*pair) for pair in pairs) or settled


def _compare(answer: str, gold: str) -> bool | None:
    from rewards.math.answers import (  # mpmath loads only where there is maths to do
        parse_answer,
        same_answer,
    )

    words, gold_words = unstyled(answer), unstyled(gold)
    if _is_option(gold) and not words.islower() and (read_label(answer) or parse_answer(answer).has_words()):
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
        hopeless = any(
            parse_answer(side).has_words() or _nesting(side) > MAX_NESTING for side in (answer, gold)
        )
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
    from rewards.math.answers import signature

    return signature(with_statements_listed(with_decimal_points(answer)))


@lru_cache(maxsize=65_536)
def _ask_worker(answer: str, gold: str) -> bool | None:
    return _POOL.compare(answer, gold)


class ComparisonError(Exception):
    """A worker failed on one comparison, for a reason other than its deadline."""


class SymbolicPool:
    """Workers start when every other one is busy, and are replaced when they die. Any thread may call."""

    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def compare(self, answer: str, gold: str) -> bool | None:
        """Whether the two are equal, or None if the deadline passed first."""
        with self._places:
            worker = self._idle_worker()
            try:
                same = worker.ask((answer, gold))
            except ChildDiedError as death:
                worker.close()
                if death.status == -signal.SIGPROF:
                    return None
                same = None
            else:
                self.idle.append(worker)
        if same is None:
            raise ComparisonError(f"could not compare {answer!r} with {gold!r}")
        return same

    def _forget(self) -> None:
        self._places = threading.Semaphore(MAX_WORKERS)
        self.idle: list[ChildProcess] = []

    def _idle_worker(self) -> ChildProcess:
        try:
            while not (worker := self.idle.pop()).is_alive():
                worker.close()
        except IndexError:
            worker = ChildProcess("rewards.math.symbolic_worker")
            try:
                worker.ask(("1", "1"))
            except ChildDiedError:
                raise RuntimeError(
                    "The maths grader did not start. Its own error is on standard error."
                ) from None
        return worker


_POOL = SymbolicPool()
