"""Grading a completion against a gold, and comparing two answers with each other."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from rewards import golds, maths, replies
from rewards.answer_format import requested_formats
from rewards.boxed import extract_answer, extract_reply
from rewards.choice import read_label, same_label
from rewards.symbolic_process import ComparisonError
from rewards.verdict import plain_text, same_verdict

Status = Literal["ok", "timeout", "error"]

_VERDICTS = frozenset({"true", "false", "yes", "no"})
_JSON_WITH_TEXT = re.compile(r'[\s\[{]+"')


@dataclass(frozen=True)
class Rule:
    """What makes a grader."""

    read: Callable[[str], str | None]  # the answer in a completion
    same: Callable[[str, str], bool | None]  # takes an answer and a gold; None where it ran out of time
    key: Callable[[str], Hashable | None]  # see `vote_key`
    fault: Callable[[str], str | None]  # see `gold_fault`


GRADERS: Mapping[str, Rule] = {
    "verdict": Rule(extract_answer, same_verdict, plain_text, golds.verdict_fault),
    "math": Rule(extract_answer, maths.same_maths, maths.vote_key, golds.maths_fault),
    "choice": Rule(
        extract_answer, same_label, lambda answer: read_label(answer) or (answer,), golds.choice_fault
    ),
    "exact": Rule(extract_reply, replies.same_text, replies.collapsed, golds.text_fault),
    "json": Rule(
        extract_reply, replies.same_json, lambda reply: replies.typed_json(reply) or reply, golds.json_fault
    ),
    "word": Rule(extract_reply, replies.holds_words, replies.folded, golds.text_fault),
    "contains": Rule(extract_reply, replies.holds_text, replies.folded, golds.text_fault),
}


@dataclass(frozen=True)
class Grade:
    """What a completion answered, and its worth. Any status but `ok` is wrong.

    Where a run has rewards of its own, `reward` is their weighted sum and `parts` has each by name.
    """

    answer: str | None
    correct: bool
    reward: float
    status: Status
    parts: Mapping[str, float] = field(default_factory=dict, repr=False, hash=False)


def choose_grader(gold: str) -> str:
    """The grader that `auto` means for this gold: `verdict`, `json` or `math`.

    A lone letter is `math`, which takes `(C)` and `C: text` for `C` as `choice` does.
    """
    if plain_text(gold) in _VERDICTS:
        return "verdict"
    return "json" if _JSON_WITH_TEXT.match(gold) and replies.typed_json(gold) else "math"


def gold_fault(gold: str, grader: str = "auto") -> str | None:
    """Why no answer could match this gold, and the remedy, or None if one could."""
    if not gold.strip():
        return "the gold is missing or empty. Write the answer, or remove the row."
    return _rule(grader, gold).fault(gold.strip())


def read_answer(completion: str, grader: str = "auto", prompt: str = "") -> str | None:
    """The completion's answer, read with no gold.

    It is where `prompt` asks for it. Failing that it is the last box, or for some graders the whole reply.
    """
    return _read(_rule(grader), completion, prompt)


def grade(completion: str, gold: str, grader: str = "auto", prompt: str = "") -> Grade:
    """Grades a completion to `prompt`. No completion makes this raise or hang, on any thread."""
    return _graded(*_read_case(completion, gold, grader, prompt))


def grade_all(cases: Iterable[tuple[str, ...]]) -> list[Grade]:
    """Grades each tuple of `grade`'s arguments, sharing hard comparisons among several processes."""
    read = [_read_case(*case) for case in cases]
    maths.compare_ahead(
        (answer, gold.strip()) for rule, answer, gold in read if answer and rule is GRADERS["math"]
    )
    return [_graded(*case) for case in read]


def grade_answer(answer: str | None, gold: str, grader: str = "auto") -> Grade:
    """Grades an answer that has already been taken out of its completion."""
    return _graded(_rule(grader, gold), (answer or "").strip() or None, gold)


@lru_cache(maxsize=16_384)
def vote_key(answer: str, grader: str) -> Hashable | None:
    """Two answers whose keys are not None vote together exactly when the keys are equal."""
    return _rule(grader, answer).key(answer.strip())


def equivalent(a: str, b: str, grader: str) -> bool:
    """Whether two extracted answers vote together. Neither is the gold, so each must accept the other."""
    key_a, key_b = vote_key(a, grader), vote_key(b, grader)
    if key_a is not None and key_b is not None:
        return key_a == key_b
    return maths.vote_together(a.strip(), b.strip())


def _rule(name: str, gold: str = "") -> Rule:
    if name != "auto" and name not in GRADERS:
        raise ValueError(f"There is no grader {name!r}. Choose from auto, {', '.join(GRADERS)}.")
    return GRADERS[choose_grader(gold) if name == "auto" else name]


def _read_case(completion: str, gold: str, grader: str, prompt: str = "") -> tuple[Rule, str | None, str]:
    rule = _rule(grader, gold)
    return rule, _read(rule, completion, prompt, gold), gold


def _read(rule: Rule, completion: str, prompt: str, gold: str = "") -> str | None:
    formats = requested_formats(prompt)
    # A gold that is itself written in the requested format stands for the whole reply.
    if rule.read is extract_reply and any(place.read(gold) not in (None, gold.strip()) for place in formats):
        formats = ()
    if rule is GRADERS["json"]:  # a key in the prompt describes the object, and is no place for it
        formats = tuple(place for place in formats if not place.opening.startswith("{"))
    reply = (extract_reply(completion) or "") if formats else ""
    return next(filter(None, (place.read(reply) for place in formats)), None) or rule.read(completion)


def _graded(rule: Rule, answer: str | None, gold: str) -> Grade:
    try:
        correct = answer is not None and rule.same(answer, gold.strip())
    except ComparisonError:
        return Grade(answer, False, 0.0, "error")
    return Grade(answer, bool(correct), float(bool(correct)), "timeout" if correct is None else "ok")
