"""Users' own rewards, weighted together with the built-in grader. Each runs in a process of its own."""

import hashlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rewards.child_process import ChildDiedError, ChildProcess
from rewards.custom.user_code import RewardError, UserFunction
from rewards.graders import Grade

BUILT_IN = "grader"


@dataclass(frozen=True)
class RewardSpec:
    """`chat` says whether a TRL function gets messages. With None it does if the prompt or its code asks."""

    function: UserFunction
    weight: float = 1.0
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    chat: bool | None = None
    timeout: float = 60
    memory_gb: float = 8


@dataclass(frozen=True)
class RewardMix:
    """A completion's reward is the weighted sum of its built-in grade and these functions, by name."""

    functions: Mapping[str, RewardSpec] = field(default_factory=dict)
    grader_weight: float = 1.0

    def digest(self) -> str:
        """It covers the functions' code, wherever their files lie."""
        code = {name: (own.function.name, own.function.sources) for name, own in self.functions.items()}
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
    """`value` is None where a TRL function passed over the case. `extras` is what else it reported."""

    value: float | None
    extras: Mapping[str, float] = field(default_factory=dict)


class RewardProcess:
    """One function, loaded at once. Every failure raises `RewardError`, which names the row."""

    def __init__(self, reward: RewardSpec) -> None:
        self._reward = reward
        self._child = ChildProcess("rewards.custom.worker", supervise=True)
        self._batched = self._ask(reward, "while it was loaded")

    def scores(self, cases: Sequence[RewardCase]) -> list[RewardScore]:
        """A batched function gets the cases together, and any other one at a time."""
        size = max(len(cases), 1) if self._batched else 1
        batches = [cases[start : start + size] for start in range(0, len(cases), size)]
        return [score for batch in batches for score in self._ask(batch, f"on {describe_rows(batch)}")]

    def close(self) -> None:
        self._child.close()

    def _ask(self, request: object, where: str) -> Any:
        started = time.monotonic()
        try:
            reply = self._child.ask(request)
        except ChildDiedError as death:
            function, timeout = self._reward.function, self._reward.timeout
            if time.monotonic() - started < timeout:
                raise RewardError(f"The reward {function} crashed {where}: {death}.") from None
            raise RewardError(
                f"The reward {function} took over {timeout:g} seconds {where}. "
                "Mend the function, or raise its timeout."
            ) from None
        if isinstance(reply, RewardError):
            raise reply
        return reply


class RewardManager:
    """A mix with its processes running."""

    def __init__(self, mix: RewardMix) -> None:
        self._mix = mix
        self._processes = {name: RewardProcess(reward) for name, reward in mix.functions.items()}

    def rewarded(self, cases: Sequence[RewardCase], grades: Sequence[Grade]) -> list[Grade]:
        """The grades with the mix's reward in place of their own. `correct` stays as it is."""
        scores = {name: process.scores(cases) for name, process in self._processes.items()}
        return [
            self._mixed(case, grade, {name: own[row] for name, own in scores.items()})
            for row, (case, grade) in enumerate(zip(cases, grades, strict=True))
        ]

    def close(self) -> None:
        for process in self._processes.values():
            process.close()

    def _mixed(self, case: RewardCase, grade: Grade, scores: Mapping[str, RewardScore]) -> Grade:
        values = {name: score.value for name, score in scores.items() if score.value is not None}
        if not values and not self._mix.grader_weight:
            functions = ", ".join(str(reward.function) for reward in self._mix.functions.values())
            raise RewardError(
                f"Every reward ({functions}) gave None for {case.place}. One must give a number."
            )
        own = sum(self._mix.functions[name].weight * value for name, value in values.items())
        extras = {f"{name}/{key}": x for name, score in scores.items() for key, x in score.extras.items()}
        return replace(
            grade,
            reward=self._mix.grader_weight * grade.reward + own,
            parts={BUILT_IN: grade.reward} | values | extras,
        )


def describe_rows(cases: Sequence[RewardCase]) -> str:
    first, *others = dict.fromkeys(case.place for case in cases)
    return f"a batch of {len(others) + 1} rows that starts with {first}" if others else first
