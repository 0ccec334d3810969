"""Training rows that are rendered and tokenised only when a step takes them.

A run must know every row's length before it starts: that decides which rows are left out, and how much
memory it needs. So the rows are measured once, and only their problems and lengths are kept.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from sampling.demonstrations import demonstration_groups
from sampling.prompts import PromptBuilder
from sampling.records.problem import Problem
from sampling.token_counts import TokenCounter
from sampling.types import Prompt, TrajectoryGroup

Lengths = NDArray[np.int64]
RowT = TypeVar("RowT", Prompt, TrajectoryGroup)

_ROWS_AT_ONCE = 512


@dataclass(frozen=True, eq=False, repr=False)
class LazyRows(Sequence[RowT], Generic[RowT]):
    """A sequence of prompts, or of demonstrations, each of which `build` makes anew when it is accessed.

    The lengths are in tokens, and `reply_lengths` is 0 for a problem that has no reply to imitate.
    """

    problems: Sequence[Problem]
    prompt_lengths: Lengths
    reply_lengths: Lengths
    build: Callable[[Sequence[Problem]], list[RowT]]

    def __len__(self) -> int:
        return len(self.problems)

    @overload
    def __getitem__(self, index: int) -> RowT: ...
    @overload
    def __getitem__(self, index: slice) -> list[RowT]: ...
    def __getitem__(self, index: int | slice) -> RowT | list[RowT]:
        if isinstance(index, slice):
            return self.build(self.problems[index])
        return self.build([self.problems[index]])[0]

    def __iter__(self) -> Iterator[RowT]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            yield from self[start : start + _ROWS_AT_ONCE]

    def where(self, keep: NDArray[np.bool_]) -> "LazyRows[RowT]":
        """Return the rows for which `keep` is true, in their order."""
        return replace(
            self,
            problems=[self.problems[index] for index in np.flatnonzero(keep).tolist()],
            prompt_lengths=self.prompt_lengths[keep],
            reply_lengths=self.reply_lengths[keep],
        )


def lazy_prompts(problems: Sequence[Problem], builder: PromptBuilder) -> LazyRows[Prompt]:
    """Measure every problem's prompt, and its reply as it stands. Raises what building the prompts would."""
    prompt_counter = TokenCounter(builder.tokenizer, templated=builder.template.exists)
    reply_counter = TokenCounter(builder.tokenizer, templated=True)
    prompt_lengths, reply_lengths = np.zeros((2, len(problems)), np.int64)
    for start in range(0, len(problems), _ROWS_AT_ONCE):
        batch = problems[start : start + _ROWS_AT_ONCE]
        texts = [builder.render(problem) for problem in batch]
        prompt_lengths[start : start + len(batch)] = prompt_counter.count(texts)
        targets = {
            index: builder.reply_format.target(text, problem.reply)
            for index, (problem, text) in enumerate(zip(batch, texts, strict=True), start)
            if problem.reply is not None
        }
        if targets:
            reply_lengths[list(targets)] = reply_counter.count(list(targets.values()))
    return LazyRows(problems, prompt_lengths, reply_lengths, builder.build)


def lazy_demonstrations(
    prompts: LazyRows[Prompt], builder: PromptBuilder, end_of_turn: int, limit: int
) -> LazyRows[TrajectoryGroup]:
    """Return a demonstration for each of the prompts, whose problems must all have replies.

    A reply gets the token `end_of_turn` unless it ends with a stop token. Only tokenising tells which, so a
    length may be one too high, but never where that decides if it is over `limit`, or by how much at most.
    """

    def build(problems: Sequence[Problem]) -> list[TrajectoryGroup]:
        replies = [(prompt, prompt.problem.reply or "") for prompt in builder.build(problems)]
        return demonstration_groups(replies, end_of_turn, builder.tokenizer)

    lengths = prompts.reply_lengths + 1
    rows = LazyRows(prompts.problems, prompts.prompt_lengths, lengths, build)
    decisive = (lengths == limit + 1) | ((lengths > limit) & (lengths == lengths.max()))
    lengths[decisive] = [len(group.completions[0].token_ids) for group in rows.where(decisive)]
    return rows


# The functions below take plain lists too. Given `LazyRows`, they do not pass over all the rows.


def problems_of(rows: Sequence[RowT]) -> Sequence[Problem]:
    """Return the problem of each prompt or demonstration."""
    return rows.problems if isinstance(rows, LazyRows) else [_prompt_of(row).problem for row in rows]


def prompt_lengths(rows: Sequence[RowT]) -> Lengths:
    """Return the number of tokens in each prompt, or in each demonstration's prompt."""
    if isinstance(rows, LazyRows):
        return rows.prompt_lengths
    return np.array([len(_prompt_of(row).token_ids) for row in rows], np.int64)


def reply_lengths(demonstrations: Sequence[TrajectoryGroup]) -> Lengths:
    """Return the number of tokens in each demonstration's reply."""
    if isinstance(demonstrations, LazyRows):
        return demonstrations.reply_lengths
    return np.array([len(group.completions[0].token_ids) for group in demonstrations], np.int64)


def take(rows: Sequence[RowT], indices: Sequence[int]) -> list[RowT]:
    """Return the rows at these indices, tokenised in one call."""
    if isinstance(rows, LazyRows):
        return rows.build([rows.problems[index] for index in indices])
    return [rows[index] for index in indices]


def longest(rows: Sequence[RowT], count: int) -> list[RowT]:
    """Return the `count` prompts or whole demonstrations with most tokens, the longest last."""
    lengths = prompt_lengths(rows)
    if rows and isinstance(rows[0], TrajectoryGroup):
        lengths = lengths + reply_lengths(rows)  # type: ignore[arg-type]
    return take(rows, np.argsort(lengths, kind="stable")[-count:].tolist())


def _prompt_of(row: Prompt | TrajectoryGroup) -> Prompt:
    return row if isinstance(row, Prompt) else row.prompt
