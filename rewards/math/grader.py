"""The `math` grader's entry points, and the pool of worker processes that it falls back on.

A pair is first compared in this process, by this package's own parser. What that leaves undecided goes to
math-verify in a worker, where it can be stopped at a deadline.
"""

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
MAX_WORKERS = min(
    8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
)

_COMPARISONS_PER_WORKER = 8  # a worker takes a second to start
_PLAIN_NUMBER = re.compile(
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


def same_maths(answer: str, gold: str) -> bool | None:
    """Return whether the answer equals the gold as mathematics, or None if that took too long to decide."""
    if is_placeholder(gold):
        return False
    settled = compare_in_process(answer, gold)
    return _ask_worker(answer, gold) if settled is None else settled


def is_placeholder(gold: str) -> bool:
    """Return whether the gold only marks a missing answer, as NuminaMath's `proof` and `notfound` do."""
    return bool(_PLACEHOLDER.fullmatch(plain_text(gold).rstrip("。")))


def compare_ahead(pairs: Iterable[tuple[str, str]]) -> None:
    """Compare a batch's hard (answer, gold) pairs in parallel, so that `same_maths` finds them cached."""

    def ask(pair: tuple[str, str]) -> None:
        with contextlib.suppress(ComparisonError):
            _ask_worker(*pair)

    hard = [pair for pair in dict.fromkeys(pairs) if compare_in_process(*pair) is None]
    if (workers := min(MAX_WORKERS, len(hard) // _COMPARISONS_PER_WORKER)) > 1:
        with ThreadPoolExecutor(workers) as threads:
            list(threads.map(ask, hard))


def maths_vote_key(answer: str) -> str | None:
    """Return a voting key for a plain number or text, and None for any other answer.

    Another answer may match two that differ from each other, so no key could stand for it.
    """
    signature, is_conclusive = _signature(answer)
    return signature if is_conclusive else None


def vote_together(a: str, b: str) -> bool:
    """Return whether two answers have the same values and accept each other. No worker is ever asked."""
    return _signature(a)[0] == _signature(b)[0] and bool(
        compare_in_process(a, b) and compare_in_process(b, a)
    )


def compare_in_process(answer: str, gold: str) -> bool | None:
    """Return whether the answer equals the gold, or None if only a worker can tell."""
    if len(answer) > MAX_ANSWER_CHARACTERS or len(gold) > MAX_ANSWER_CHARACTERS:
        return False
    if answer == gold:
        return True
    if (answer_key := _plain_number_key(answer)) and (gold_key := _plain_number_key(gold)):
        if answer_key == gold_key:
            return True
        if "." not in answer + gold:  # an unequal decimal may still be a rounding
            return False
    return _compare_with_rewordings(answer, gold)


@lru_cache(maxsize=65_536)
def _compare_with_rewordings(answer: str, gold: str) -> bool | None:
    """Compare the two as written, and then each shorter form of one with each of the other."""
    answer, gold = with_decimal_points(answer), with_statements_listed(with_decimal_points(gold))
    if groups := digit_groups(gold):
        return groups == digit_groups(answer)
    if as_written := _compare_as_written(answer, gold):
        return True
    labels = option_label(answer), read_label(gold) if _is_option(gold) else option_label(gold)
    if all(labels) and labels[0] != labels[1]:
        return False
    answers, golds = extract_values(answer, is_gold=False), extract_values(gold, is_gold=True)
    # "Bob is older" is not "Ann is older", so two sentences are not compared by the words that they end in.
    values = [value for value in answers if not _ONLY_WORDS.fullmatch(value)]
    pairs = list(product([answer, *(values if golds else answers)], [gold, *golds]))[1:]  # the first is done
    return any(_compare_as_written(*pair) for pair in pairs) or as_written


def _compare_as_written(answer: str, gold: str) -> bool | None:
    """Compare the two as option labels, as words or by parsing them. Return None if that is undecided."""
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
    """Return the greatest depth of brackets in the text."""
    return max(accumulate((sign in "([{") - (sign in ")]}") for sign in text), default=0)


def _plain_number_key(answer: str) -> str | None:
    """Return the signature of an integer, a short decimal or a fraction of integers, without parsing it."""
    if not (match := _PLAIN_NUMBER.fullmatch(answer)):
        return None
    sign, whole, places, divisor, top, bottom = match.groups("")
    numerator, denominator = int(sign + whole + places + top), int(divisor or bottom or 10 ** len(places))
    common = gcd(numerator, denominator)
    return f"{numerator // common:x}/{denominator // common:x}"


@lru_cache(maxsize=16_384)
def _signature(answer: str) -> tuple[str, bool]:
    """Return `vote_signature` of the answer, by a shortcut where it needs no parsing."""
    if len(answer) > MAX_ANSWER_CHARACTERS:
        return answer, True
    if simple := _plain_number_key(answer):
        return simple, True
    if groups := digit_groups(answer):
        return "groups " + " ".join(groups), True
    if _LETTERS.fullmatch(words := unstyled(answer)) and (words.isupper() or len(words) > 3):
        return "text " + words.casefold(), True
    from rewards.math.answers import vote_signature

    return vote_signature(with_statements_listed(with_decimal_points(answer)))


@lru_cache(maxsize=65_536)
def _ask_worker(answer: str, gold: str) -> bool | None:
    return _POOL.compare(answer, gold)


class ComparisonError(Exception):
    """A worker failed on one comparison, for a reason other than its deadline."""


class SymbolicPool:
    """Worker processes that run math-verify. Any thread may use the pool.

    A worker starts when all the others are busy, up to `MAX_WORKERS`, and one that dies is replaced.
    """

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def compare(self, answer: str, gold: str) -> bool | None:
        """Return whether the two are equal, or None if the worker's deadline passed first.

        Raise `ComparisonError` if the worker failed in any other way.
        """
        with self._free_slots:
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

    def _reset(self) -> None:
        """Start with no workers. A forked process must not share its parent's."""
        self._free_slots = threading.Semaphore(MAX_WORKERS)
        self.idle: list[ChildProcess] = []

    def _idle_worker(self) -> ChildProcess:
        """Take a living worker from the idle ones, or start a new one."""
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
