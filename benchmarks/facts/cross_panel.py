"""The cross-lesson panel: test questions that each need facts from several lessons."""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.data.cells import read_nested
from benchmarks.data.columns import first_named
from benchmarks.data.rows import Row, iter_rows
from benchmarks.facts.fact import cell_text
from rewards.text import contains_words
from sampling.records.errors import UsageError

_MAX_QUESTION_LENGTH = 2000  # characters


@dataclass(frozen=True)
class CrossQuestion:
    """A question whose answer must state some `values`, and perhaps a `decision` such as `approve`.

    `wrong` lists the decisions that it must not state. The fields' names are part of keys that a run stores.
    """

    id: str
    prompt: str
    values: tuple[str, ...]
    decision: str
    wrong: tuple[str, ...]

    def score(self, answer: str) -> dict[str, Any]:
        """Grade an answer, as fields for its line of metrics.

        It is `correct` if it has every value, the right decision and no wrong one, as whole words.
        """
        right = sum(contains_words(answer, value) for value in self.values)
        # "Approve" is part of "do not approve", so a longer label is taken out before a shorter is sought.
        rest, stated = answer.casefold(), set()
        for label in sorted(filter(None, [self.decision, *self.wrong]), key=len, reverse=True):
            if contains_words(rest, label):
                is_denied = any(contains_words(rest, f"{word} {label}") for word in ("not", "don't", "never"))
                stated.add(f"not {label}" if is_denied else label)
                rest = rest.replace(label.casefold(), " ")
        stated -= {f"not {label}" for label in self.wrong} - {self.decision}
        decided = stated == {self.decision} if self.decision else None
        return {
            "correct": right == len(self.values) and decided is not False,
            "values": len(self.values),
            "values_right": right,
            "decision_right": decided,
        }


def read_cross_panel(source: str) -> list[CrossQuestion]:
    """Read a file of cross-lesson questions. Raise `UsageError`, naming the row, for an unusable one."""
    questions: dict[str, CrossQuestion] = {}
    for number, row in enumerate(iter_rows(source), start=1):
        question = CrossQuestion(
            cell_text(row, source, "id") or str(number),
            cell_text(row, source, "prompt", "question"),
            _listed(row, source, "values"),
            cell_text(row, source, "decision"),
            _listed(row, source, "wrong"),
        )
        if fault := _question_fault(question, questions):
            raise UsageError(f"{source}, {row.place}: {fault}")
        questions[question.id] = question
    return list(questions.values())


def _question_fault(question: CrossQuestion, earlier_ids: Container[str]) -> str | None:
    if not question.prompt:
        return "the prompt is missing. Write one."
    if len(question.prompt) > _MAX_QUESTION_LENGTH:
        return f"the prompt has over {_MAX_QUESTION_LENGTH:,} characters."
    if not (question.values or question.decision):
        return 'it has no values. List what the answer must state, as ["9 days", "red"].'
    if question.decision and not question.wrong:
        return "a decision needs wrong, the decisions that must not be stated."
    if question.id in earlier_ids:
        return f"the id {question.id!r} comes twice. Give each row its own."
    return None


def _listed(row: Row, source: str, name: str) -> tuple[str, ...]:
    """Return the texts in a column that holds a list, or a single value."""
    value = read_nested(row.values.get(first_named(list(row.values), name) or ""))
    items = value if isinstance(value, list) else [value]
    return tuple(filter(None, (cell_text(replace(row, values={name: item}), source, name) for item in items)))
