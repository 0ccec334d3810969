"""Why no answer could match a gold. Each check gives the fault and its remedy, or None."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from rewards.extraction import extract_answer, extract_reply, requested_formats
from rewards.math.grader import (
    MAX_ANSWER_CHARACTERS,
    ComparisonError,
    compare_ahead,
    is_placeholder,
    maths_vote_key,
    same_maths,
    vote_together,
)
from rewards.text import (
    collapsed,
    contains_text,
    contains_words,
    folded,
    plain_text,
    read_label,
    same_json,
    same_label,
    same_text,
    same_verdict,
    typed_json,
)

_WORDS = re.compile(r"[^\W\d]+(?:[ '-][^\W\d]+)*")
_PROSE = re.compile(r"(?:\b[A-Za-z]{2,}[,.]? ){12}")
_PROGRAM = re.compile(
    r"""(?<![\\\w])(?:print(?:f|ln)?|input|scanf|puts|console\.log|len|sorted)\(
      | \w\.(?:split|append|join|strip|read\w*|write\w*|sort)\(
      | (?:\A|\n)[ \t]*(?:
            ``` | \#!/ | \#include | def\ \w+\( | class\ \w+[(:] | import\ [\w.]+ | from\ [\w.]+\ import
          | (?:function|func|fn)\ \w+\(.*\{ | public\ (?:static|class) | lambda\ [\w, ]+:
          | return\ \S | SELECT\ [\s\S]*\bFROM\b )""",
    re.VERBOSE,
)


Status = Literal["ok", "timeout", "error"]

_VERDICTS = frozenset({"true", "false", "yes", "no"})
_JSON_WITH_TEXT = re.compile(r'[\s\[{]+"')


def not_maths_fault(gold: str) -> str | None:
    """Why the gold is not for the maths grader at all, though a user's function may have a use for it."""
    if is_placeholder(gold):
        return (
            f"the gold {gold[:60]!r} only marks a problem that has no final answer. "
            "Remove the row, or train on it with a function of your own."
        )
    if _PROGRAM.search(gold[:MAX_ANSWER_CHARACTERS]):
        return (
            f"the gold {gold[:60]!r} is a program, which cannot be compared as mathematics. "
            "Train on it with a function of your own: data.grader=file.py:function."
        )
    return None


def maths_fault(gold: str) -> str | None:
    if len(gold) > MAX_ANSWER_CHARACTERS or _PROSE.search(gold):
        return f"the gold {gold[:60]!r}… is a whole solution. Keep only the final answer."
    if extract_answer(rf"\boxed{{{gold}}}") != gold:
        return f"no box can hold the gold {gold[:60]!r}. Balance its braces, and write no empty box."
    if not plain_text(gold):
        return f"the gold {gold[:60]!r} is only punctuation or styling. Write the answer."
    return None


def verdict_fault(gold: str) -> str | None:
    if not _WORDS.fullmatch(plain_text(gold)):
        return (
            f"the gold {gold[:60]!r} is not a verdict. Write True or False, or use the grader auto or math."
        )
    return maths_fault(gold)


def choice_fault(gold: str) -> str | None:
    if read_label(gold) is None:
        return f"the gold {gold[:60]!r} is not one option's label. Write the label, such as B."
    return None


def json_fault(gold: str) -> str | None:
    if typed_json(gold) is None:
        return (
            f"the gold {gold[:60]!r} is not JSON. Use double quotes, true, false and null, and no key twice."
        )
    return None


def text_fault(gold: str) -> str | None:
    if "<think>" in gold or "</think>" in gold:
        return (
            f"the gold {gold[:60]!r} holds reasoning, which is cut from replies. Keep only what follows it."
        )
    return None


@dataclass(frozen=True)
class GradingRule:
    """What makes a grader."""

    read: Callable[[str], str | None]  # the answer in a completion
    same: Callable[[str, str], bool | None]  # takes an answer and a gold; None where it ran out of time
    key: Callable[[str], Hashable | None]  # see `vote_key`
    fault: Callable[[str], str | None]  # see `gold_fault`


GRADERS: Mapping[str, GradingRule] = {
    "verdict": GradingRule(extract_answer, same_verdict, plain_text, verdict_fault),
    "math": GradingRule(extract_answer, same_maths, maths_vote_key, maths_fault),
    "choice": GradingRule(
        extract_answer, same_label, lambda answer: read_label(answer) or (answer,), choice_fault
    ),
    "exact": GradingRule(extract_reply, same_text, collapsed, text_fault),
    "json": GradingRule(extract_reply, same_json, lambda reply: typed_json(reply) or reply, json_fault),
    "word": GradingRule(extract_reply, contains_words, folded, text_fault),
    "contains": GradingRule(extract_reply, contains_text, folded, text_fault),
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
    return "json" if _JSON_WITH_TEXT.match(gold) and typed_json(gold) else "math"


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
    compare_ahead((answer, gold.strip()) for rule, answer, gold in read if answer and rule is GRADERS["math"])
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
    return vote_together(a.strip(), b.strip())


def _rule(name: str, gold: str = "") -> GradingRule:
    if name != "auto" and name not in GRADERS:
        raise ValueError(f"There is no grader {name!r}. Choose from auto, {', '.join(GRADERS)}.")
    return GRADERS[choose_grader(gold) if name == "auto" else name]


def _read_case(
    completion: str, gold: str, grader: str, prompt: str = ""
) -> tuple[GradingRule, str | None, str]:
    rule = _rule(grader, gold)
    return rule, _read(rule, completion, prompt, gold), gold


def _read(rule: GradingRule, completion: str, prompt: str, gold: str = "") -> str | None:
    formats = requested_formats(prompt)
    # A gold that is itself written in the requested format stands for the whole reply.
    if rule.read is extract_reply and any(place.read(gold) not in (None, gold.strip()) for place in formats):
        formats = ()
    if rule is GRADERS["json"]:  # a key in the prompt describes the object, and is no place for it
        formats = tuple(place for place in formats if not place.opening.startswith("{"))
    reply = (extract_reply(completion) or "") if formats else ""
    return next(filter(None, (place.read(reply) for place in formats)), None) or rule.read(completion)


def _graded(rule: GradingRule, answer: str | None, gold: str) -> Grade:
    try:
        correct = answer is not None and rule.same(answer, gold.strip())
    except ComparisonError:
        return Grade(answer, False, 0.0, "error")
    return Grade(answer, bool(correct), float(bool(correct)), "timeout" if correct is None else "ok")
