"""The worker process that calls a user's reward function, with the arguments that verl or TRL would give.

Its first request is a `RewardSpec`, and it replies whether the function takes batches. Each later request is
a list of `RewardCase`, and it replies with their scores or a `UserCodeError`.
"""

import asyncio
import contextlib
import faulthandler
import inspect
import math
import resource
import traceback
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

from rewards.child_process import serve
from rewards.custom.mix import RewardCase, RewardScore, RewardSpec, describe_rows
from rewards.custom.user_code import UserCodeError

_LOADING_SECONDS = 300
_NAMES_FOR_THE_GOLD = ("gold", "answer", "solution", "ground_truth")
_SIGNATURE_HINT = (
    "Write it as verl does, (data_source, solution_str, ground_truth, extra_info), "
    "or as TRL does, (completions, **kwargs)."
)


class _RewardCaller:
    """A loaded reward function. Its parameters' names tell whether it follows verl's or TRL's convention."""

    def __init__(self, reward: RewardSpec) -> None:
        self._reward, self._loop = reward, asyncio.new_event_loop()
        try:
            self._function = reward.function.load()
        except UserCodeError:
            raise
        except (Exception, SystemExit) as error:
            raise self._failure(error, "while it was loaded") from None
        self._parameters = inspect.signature(self._function).parameters
        self._takes_kwargs = any(p.kind == p.VAR_KEYWORD for p in self._parameters.values())
        self._chat = reward.chat
        self.batched = "solution_str" not in self._parameters
        self._is_verl = bool({"solution_str", "solution_strs"} & self._parameters.keys())
        if not (
            self._is_verl or self._takes_kwargs or {"completions", "completion_ids"} & {*self._parameters}
        ):
            raise UserCodeError(
                f"The reward {reward.function} takes ({', '.join(self._parameters)}). {_SIGNATURE_HINT}"
            )

    def scores(self, cases: Sequence[RewardCase]) -> list[RewardScore]:
        """Score the cases. Whatever the function raises becomes a `UserCodeError`."""
        call: Callable[[Sequence[RewardCase]], list[RewardScore]] = (
            self._call_as_verl if self._is_verl else self._call_as_trl
        )
        try:
            return call(cases)
        except UserCodeError:
            raise
        except (Exception, SystemExit) as error:
            if not self._is_verl and self._chat is None and _wanted_messages(error):
                self._chat = True
                return self.scores(cases)
            if len(cases) > 1:  # to name the row, look for a case that raises the same error by itself
                for case in cases:
                    try:
                        call([case])
                    except Exception as alone:
                        if repr(alone) == repr(error):
                            raise self._failure(alone, _describe_cases([case])) from None
            raise self._failure(error, _describe_cases(cases)) from None

    def _call_as_verl(self, cases: Sequence[RewardCase]) -> list[RewardScore]:
        rows = list(map(_verl_arguments, cases))
        if self.batched:  # verl's batch manager passes each argument as a list, under its plural
            lists = {f"{name}s": [row[name] for row in rows] for name in rows[0]}
            results = self._checked_list(self._call(**lists), cases)
        else:
            results = [self._call(**row) for row in rows]
        return [self._verl_score(result, case) for result, case in zip(results, cases, strict=True)]

    def _verl_score(self, result: Any, case: RewardCase) -> RewardScore:
        """Read a verl function's result: a number, or a dict with "score" and other numbers."""
        if not isinstance(result, Mapping):
            return RewardScore(self._checked_number(result, case))
        if "score" not in result:
            raise UserCodeError(
                f'The reward {self._reward.function} gave a dict with no "score" {_describe_cases([case])}.'
            )
        extras = {key: float(x) for key, x in result.items() if key != "score" and _is_number(x)}
        return RewardScore(self._checked_number(result["score"], case), extras)

    def _call_as_trl(self, cases: Sequence[RewardCase]) -> list[RewardScore]:
        logged: dict[str, float] = {}

        def log_metric(name: str, value: Any) -> None:
            if _is_number(value):
                logged[name] = float(value)

        names = dict.fromkeys(name for case in cases for name in case.columns)
        golds = {name: [case.gold for case in cases] for name in _NAMES_FOR_THE_GOLD}
        columns = {
            name: [case.columns.get(name, case.gold if name in golds else None) for case in cases]
            for name in names
        }
        chats = [not isinstance(case.prompt, str) if self._chat is None else self._chat for case in cases]
        pairs = list(zip(cases, chats, strict=True))
        standard = {
            "prompts": [_as_messages("user", case.prompt, chat) for case, chat in pairs],
            "completions": [_as_messages("assistant", case.completion, chat) for case, chat in pairs],
            "completion_ids": [list(case.token_ids) for case in cases],
            "trainer_state": None,
            "log_extra": lambda column, values: None,
            "log_metric": log_metric,
        }
        values = self._checked_list(self._call(**golds | columns | standard), cases)
        return [
            RewardScore(None if value is None else self._checked_number(value, case), logged)
            for value, case in zip(values, cases, strict=True)
        ]

    def _checked_list(self, result: Any, cases: Sequence[RewardCase]) -> Sequence[Any]:
        """Return a batched function's result as a sequence, which must have one item for each case."""
        values = result.tolist() if hasattr(result, "tolist") else result
        if not isinstance(values, list | tuple) or len(values) != len(cases):
            raise UserCodeError(
                f"The reward {self._reward.function} gave {repr(result)[:80]} for {len(cases)} completions, "
                f"on {describe_rows(cases)}. It must give a list with a number for each."
            )
        return values

    def _call(self, **offered: Any) -> Any:
        """Call the function with those of the offered arguments that it takes, and await it if need be."""
        taken = {
            name: value for name, value in offered.items() if self._takes_kwargs or name in self._parameters
        }
        result = self._function(**taken | dict(self._reward.kwargs))
        return self._loop.run_until_complete(result) if inspect.isawaitable(result) else result

    def _checked_number(self, value: Any, case: RewardCase) -> float:
        if not _is_number(value):
            raise UserCodeError(
                f"The reward {self._reward.function} gave {repr(value)[:80]} {_describe_cases([case])}. "
                "It must give a finite number."
            )
        return float(value)

    def _failure(self, error: BaseException, where: str) -> UserCodeError:
        """Describe an exception of the function's, with the last line of the user's code that ran."""
        folder = str(self._reward.function.package or self._reward.function.path.parent)
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
        last_user_frame = [frame for frame in frames if frame.filename.startswith(folder)][-1:]
        lines = [f"The reward {self._reward.function} raised {type(error).__name__} {where}: {error}"]
        lines += [f"  {frame.filename}, line {frame.lineno}: {frame.line}" for frame in last_user_frame]
        return UserCodeError("\n".join(lines))


def _verl_arguments(case: RewardCase) -> dict[str, Any]:
    model = case.columns.get("reward_model")
    return {
        "data_source": case.columns.get("data_source", ""),
        "solution_str": case.completion,
        "ground_truth": model.get("ground_truth", case.gold) if isinstance(model, Mapping) else case.gold,
        "extra_info": case.columns.get("extra_info") or dict(case.columns),
    }


def _wanted_messages(error: BaseException) -> bool:
    """Return whether the error came from reading text as `completion[0]["content"]`, as TRL code does."""
    return str(error).startswith(("string ind", "'str' object has no attribute 'get'"))


def _is_number(value: Any) -> bool:
    value = value.item() if getattr(value, "ndim", None) == 0 else value  # NumPy's and torch's scalars
    return isinstance(value, Real) and math.isfinite(value)


def _as_messages(role: str, text: Any, chat: bool) -> Any:
    """Wrap plain text as a chat of one message, if `chat` is set."""
    return [{"role": role, "content": text}] if chat and isinstance(text, str) else text


def _describe_cases(cases: Sequence[RewardCase]) -> str:
    ending = f", for a completion ending {cases[0].completion[-60:]!r}" if len(cases) == 1 else ""
    return f"on {describe_rows(cases)}{ending}"


def main() -> None:
    """Serve the parent's requests. A call that outlasts its timeout ends this process."""
    caller, timeout = None, 0.0

    def answer(request: Any) -> object:
        nonlocal caller, timeout
        # This watchdog works inside C code and in an orphan, and leaves the alarm signal to the user's code.
        faulthandler.dump_traceback_later(timeout or _LOADING_SECONDS, exit=True)
        try:
            if caller:
                return caller.scores(request)
            with contextlib.suppress(ValueError, OSError):  # macOS may refuse the limit, as may a lower one
                resource.setrlimit(resource.RLIMIT_DATA, (int(request.memory_gb * 2**30),) * 2)
            caller, timeout = _RewardCaller(request), request.timeout
            return caller.batched
        except UserCodeError as error:
            return error
        finally:
            faulthandler.cancel_dump_traceback_later()

    serve(answer)


if __name__ == "__main__":
    main()
