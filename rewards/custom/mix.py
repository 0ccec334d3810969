"""A run's reward: the weighted sum of the built-in grader and the user's reward functions.

`RewardMix` describes it, and can be sent to any node. `RewardManager` runs it, with each function in a
process of its own, so that a function that hangs or crashes cannot take the job with it.
"""

import hashlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rewards.child_process import ChildDiedError, ChildProcess
from rewards.custom.user_code import UserCodeError, UserFunction
from rewards.graders import Grade

BUILT_IN = "grader"  # the name of the built-in grade among a reward's parts


@dataclass(frozen=True)
class RewardSpec:
    """One of the user's reward functions, with its weight, its keyword arguments and its limits.

    `chat` says whether a TRL function gets lists of messages or plain text. With None it gets messages if the
    prompt is a chat, or if its code turns out to need them. `timeout` is in seconds for each call.
    """

    function: UserFunction
    weight: float = 1.0
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    chat: bool | None = None
    timeout: float = 60
    memory_gb: float = 8


@dataclass(frozen=True)
class RewardMix:
    """The reward functions by name, and the weight of the built-in grader beside them."""

    functions: Mapping[str, RewardSpec] = field(default_factory=dict)
    grader_weight: float = 1.0

    def digest(self) -> str:
        """Return the SHA-256 of the functions' names and code. Where their files lie makes no difference."""
        code = {name: (spec.function.name, spec.function.sources) for name, spec in self.functions.items()}
        return hashlib.sha256(repr(code).encode()).hexdigest()


@dataclass(frozen=True)
class RewardCase:
    """One completion to reward. `place` names its row in messages, and `columns` is the rest of that row."""

    place: str
    prompt: str | list[dict[str, str]]
    completion: str
    gold: str | None
    columns: Mapping[str, Any] = field(default_factory=dict)
    token_ids: Sequence[int] = ()


@dataclass(frozen=True)
class RewardScore:
    """What one function gave one completion, with any other numbers that it reported as `extras`.

    `value` is None where a TRL function returned None, which means that it does not apply to the row.
    """

    value: float | None
    extras: Mapping[str, float] = field(default_factory=dict)


class RewardProcess:
    """One reward function, running in a worker process. It is loaded when this object is made.

    Every failure raises `UserCodeError`, which names the row.
    """

    def __init__(self, reward: RewardSpec) -> None:
        self._reward = reward
        self._child = ChildProcess("rewards.custom.worker", supervise=True)
        self._is_batched = self._ask(reward, "while it was loaded")

    def scores(self, cases: Sequence[RewardCase]) -> list[RewardScore]:
        """Score the cases, in order. A batched function gets them in one call, and any other one by one."""
        size = max(len(cases), 1) if self._is_batched else 1
        batches = [cases[start : start + size] for start in range(0, len(cases), size)]
        return [score for batch in batches for score in self._ask(batch, f"on {describe_rows(batch)}")]

    def close(self) -> None:
        """End the worker, and every process that the function started."""
        self._child.close()

    def _ask(self, request: object, where: str) -> Any:
        started = time.monotonic()
        try:
            reply = self._child.ask(request)
        except ChildDiedError as death:
            function, timeout = self._reward.function, self._reward.timeout
            if time.monotonic() - started < timeout:
                raise UserCodeError(f"The reward {function} crashed {where}: {death}.") from None
            raise UserCodeError(
                f"The reward {function} took over {timeout:g} seconds {where}. "
                "Mend the function, or raise its timeout."
            ) from None
        if isinstance(reply, UserCodeError):
            raise reply
        return reply


class RewardManager:
    """Computes the rewards of a `RewardMix`, with a worker process for each of its functions."""

    def __init__(self, mix: RewardMix) -> None:
        self._mix = mix
        self._processes = {name: RewardProcess(reward) for name, reward in mix.functions.items()}

    def apply_to_grades(self, cases: Sequence[RewardCase], grades: Sequence[Grade]) -> list[Grade]:
        """Return the built-in grades with `reward` and `parts` from the mix. `correct` is unchanged."""
        scores = {name: process.scores(cases) for name, process in self._processes.items()}
        return [
            self._combine(case, grade, {name: column[row] for name, column in scores.items()})
            for row, (case, grade) in enumerate(zip(cases, grades, strict=True))
        ]

    def close(self) -> None:
        """End every function's worker process."""
        for process in self._processes.values():
            process.close()

    def _combine(self, case: RewardCase, grade: Grade, scores: Mapping[str, RewardScore]) -> Grade:
        values = {name: score.value for name, score in scores.items() if score.value is not None}
        if not values and not self._mix.grader_weight:
            functions = ", ".join(str(reward.function) for reward in self._mix.functions.values())
            raise UserCodeError(
                f"Every reward ({functions}) gave None for {case.place}. One must give a number."
            )
        from_functions = sum(self._mix.functions[name].weight * value for name, value in values.items())
        extras = {f"{name}/{key}": x for name, score in scores.items() for key, x in score.extras.items()}
        return replace(
            grade,
            reward=self._mix.grader_weight * grade.reward + from_functions,
            parts={BUILT_IN: grade.reward} | values | extras,
        )


def describe_rows(cases: Sequence[RewardCase]) -> str:
    """Name the cases' row for an error message, or the size and the first row of their batch."""
    first, *others = dict.fromkeys(case.place for case in cases)
    return f"a batch of {len(others) + 1} rows that starts with {first}" if others else first
