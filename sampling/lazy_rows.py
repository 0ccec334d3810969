"""Training rows that are rendered and tokenised only when a step takes them.

A run must know every row's length before it starts: that decides which rows are left out, and how much
memory it needs. So the rows are measured once, and only their problems and lengths are kept.
"""

import gc
import mmap
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, TypeVar, cast, overload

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
# A forked child ends up with a copy of the rows that it reads, so each gets only a second or two of work.
_ROWS_PER_CHILD = 16_384
_MAX_CHILDREN = 8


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
    lengths = _shared_zeros(2 * len(problems)).reshape(2, -1)

    def measure(first: int) -> None:
        for start in range(first, min(first + _ROWS_PER_CHILD, len(problems)), _ROWS_AT_ONCE):
            batch = problems[start : start + _ROWS_AT_ONCE]
            texts = [builder.render(problem) for problem in batch]
            lengths[0, start : start + len(batch)] = prompt_counter.count(texts)
            targets = {
                index: builder.reply_format.target(text, problem.reply)
                for index, (problem, text) in enumerate(zip(batch, texts, strict=True), start)
                if problem.reply is not None
            }
            if targets:
                lengths[1, list(targets)] = reply_counter.count(list(targets.values()))

    measure(0)  # here, so that the children start with the common words counted
    _in_children(measure, range(_ROWS_PER_CHILD, len(problems), _ROWS_PER_CHILD))
    return LazyRows(problems, lengths[0].copy(), lengths[1].copy(), builder.build)


def _shared_zeros(count: int) -> Lengths:
    """Return zeros in memory that a forked child can write to for its parent."""
    return np.frombuffer(mmap.mmap(-1, 8 * count + 8), np.int64, count)


def _in_children(work: Callable[[int], None], parts: Sequence[int]) -> None:
    """Call `work` with each part, in a forked child for each, as many at a time as there are cores.

    A part whose child fails is done again here, so the first fault is raised just as a plain loop would.
    """
    # Elsewhere than on Linux, system libraries do not survive a fork. With SIGCHLD ignored, no status comes.
    can_fork = sys.platform == "linux" and signal.getsignal(signal.SIGCHLD) != signal.SIG_IGN
    cores = min(len(os.sched_getaffinity(0)), _MAX_CHILDREN) if can_fork else 1
    waiting, children = deque(parts), dict[int, int]()
    try:
        for part in parts:
            while waiting and min(cores, len(parts)) > 1 and len(children) < cores:
                next_part = waiting.popleft()
                with suppress(OSError):  # no memory or processes to spare
                    children[next_part] = _fork(work, next_part)
            succeeded = part in children and os.waitpid(children[part], 0)[1] == 0
            children.pop(part, None)
            if not succeeded:
                work(part)
    finally:
        for pid in children.values():
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _fork(work: Callable[[int], None], part: int) -> int:
    """Start a child that does one part and exits, with 0 if all went well. Return its process id."""
    if pid := os.fork():
        return pid
    try:
        gc.disable()  # a collection would touch, and so copy, every object of the parent
        os.environ["TOKENIZERS_PARALLELISM"] = "false"  # the parent's threads did not come along
        work(part)
        os._exit(0)
    finally:
        os._exit(1)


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
        lengths = np.add(lengths, reply_lengths(cast(Sequence[TrajectoryGroup], rows)))
    return take(rows, np.argsort(lengths, kind="stable")[-count:].tolist())


def _prompt_of(row: Prompt | TrajectoryGroup) -> Prompt:
    return row if isinstance(row, Prompt) else row.prompt
