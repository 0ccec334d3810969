"""Why no answer could match a gold. Each check gives the fault and its remedy, or None."""

import re

from rewards.boxed import extract_answer
from rewards.choice import read_label
from rewards.maths import MAX_ANSWER_CHARACTERS, is_placeholder
from rewards.replies import typed_json
from rewards.verdict import plain_text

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
