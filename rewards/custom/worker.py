"""The process that calls a user's reward, as verl or TRL would. Its first request is the `RewardSpec`."""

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
from rewards.custom.user_code import RewardError

_LOADING_SECONDS = 300
_NAMES_FOR_THE_GOLD = ("gold", "answer", "solution", "ground_truth")
_FORMS = (
    "Write it as verl does, (data_source, solution_str, ground_truth, extra_info), "
    "or as TRL does, (completions, **kwargs)."
)


class _Caller:
    def __init__(self, reward: RewardSpec) -> None:
        self._reward, self._loop = reward, asyncio.new_event_loop()
        try:
            self._function = reward.function.load()
        except RewardError:
            raise
        except (Exception, SystemExit) as error:
            raise self._failure(error, "while it was loaded") from None
        self._parameters = inspect.signature(self._function).parameters
        self._takes_any = any(own.kind == own.VAR_KEYWORD for own in self._parameters.values())
        self._chat = reward.chat
        self.batched = "solution_str" not in self._parameters
        self._is_verl = bool({"solution_str", "solution_strs"} & self._parameters.keys())
        if not (self._is_verl or self._takes_any or {"completions", "completion_ids"} & {*self._parameters}):
            raise RewardError(f"The reward {reward.function} takes ({', '.join(self._parameters)}). {_FORMS}")

    def scores(self, cases: Sequence[RewardCase]) -> list[RewardScore]:
        call: Callable[[Sequence[RewardCase]], list[RewardScore]] = (
            self._as_verl if self._is_verl else self._as_trl
        )
        try:
            return call(cases)
        except RewardError:
            raise
        except (Exception, SystemExit) as error:
            if not self._is_verl and self._chat is None and _wanted_messages(error):
                self._chat = True
                return self.scores(cases)
            for case in cases if len(cases) > 1 else ():
                try:
                    call([case])
                except Exception as own:
                    if repr(own) == repr(error):
                        raise self._failure(own, _on([case])) from None
            raise self._failure(error, _on(cases)) from None

    def _as_verl(self, cases: Sequence[RewardCase]) -> list[RewardScore]:
        rows = list(map(_verl_arguments, cases))
        if self.batched:  # verl's batch manager passes each argument as a list, under its plural
            lists = {f"{name}s": [row[name] for row in rows] for name in rows[0]}
            results = self._one_each(self._call(**lists), cases)
        else:
            results = [self._call(**row) for row in rows]
        return [self._verl_score(result, case) for result, case in zip(results, cases, strict=True)]

    def _verl_score(self, result: Any, case: RewardCase) -> RewardScore:
        if not isinstance(result, Mapping):
            return RewardScore(self._number(result, case))
        if "score" not in result:
            raise RewardError(
                f'The reward {self._reward.function} gave a dict with no "score" {_on([case])}.'
            )
        extras = {key: float(x) for key, x in result.items() if key != "score" and _is_number(x)}
        return RewardScore(self._number(result["score"], case), extras)

    def _as_trl(self, cases: Sequence[RewardCase]) -> list[RewardScore]:
        logged: dict[str, float] = {}
        names = dict.fromkeys(name for case in cases for name in case.columns)
        golds = {name: [case.gold for case in cases] for name in _NAMES_FOR_THE_GOLD}
        columns = {
            name: [case.columns.get(name, case.gold if name in golds else None) for case in cases]
            for name in names
        }
        chats = [not isinstance(case.prompt, str) if self._chat is None else self._chat for case in cases]
        pairs = list(zip(cases, chats, strict=True))
        given = {
            "prompts": [_said("user", case.prompt, chat) for case, chat in pairs],
            "completions": [_said("assistant", case.completion, chat) for case, chat in pairs],
            "completion_ids": [list(case.token_ids) for case in cases],
            "trainer_state": None,
            "log_extra": lambda column, values: None,
            "log_metric": lambda name, value: logged.update(
                {name: float(value)} if _is_number(value) else {}
            ),
        }
        values = self._one_each(self._call(**golds | columns | given), cases)
        return [
            RewardScore(None if value is None else self._number(value, case), logged)
            for value, case in zip(values, cases, strict=True)
        ]

    def _one_each(self, result: Any, cases: Sequence[RewardCase]) -> Sequence[Any]:
        values = result.tolist() if hasattr(result, "tolist") else result
        if not isinstance(values, list | tuple) or len(values) != len(cases):
            raise RewardError(
                f"The reward {self._reward.function} gave {repr(result)[:80]} for {len(cases)} completions, "
                f"on {describe_rows(cases)}. It must give a list with a number for each."
            )
        return values

    def _call(self, **offered: Any) -> Any:
        taken = {
            name: value for name, value in offered.items() if self._takes_any or name in self._parameters
        }
        result = self._function(**taken | dict(self._reward.kwargs))
        return self._loop.run_until_complete(result) if inspect.isawaitable(result) else result

    def _number(self, value: Any, case: RewardCase) -> float:
        if not _is_number(value):
            raise RewardError(
                f"The reward {self._reward.function} gave {repr(value)[:80]} {_on([case])}. "
                "It must give a finite number."
            )
        return float(value)

    def _failure(self, error: BaseException, where: str) -> RewardError:
        folder = str(self._reward.function.package or self._reward.function.path.parent)
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
        own = [frame for frame in frames if frame.filename.startswith(folder)][-1:]
        lines = [f"The reward {self._reward.function} raised {type(error).__name__} {where}: {error}"]
        lines += [f"  {frame.filename}, line {frame.lineno}: {frame.line}" for frame in own]
        return RewardError("\n".join(lines))


def _verl_arguments(case: RewardCase) -> dict[str, Any]:
    model = case.columns.get("reward_model")
    return {
        "data_source": case.columns.get("data_source", ""),
        "solution_str": case.completion,
        "ground_truth": model.get("ground_truth", case.gold) if isinstance(model, Mapping) else case.gold,
        "extra_info": case.columns.get("extra_info") or dict(case.columns),
    }


def _wanted_messages(error: BaseException) -> bool:
    """Whether the function read text as `completion[0]["content"]`, as most that are written for TRL do."""
    return str(error).startswith(("string ind", "'str' object has no attribute 'get'"))


def _is_number(value: Any) -> bool:
    value = value.item() if getattr(value, "ndim", None) == 0 else value  # NumPy's and torch's scalars
    return isinstance(value, Real) and math.isfinite(value)


def _said(role: str, text: Any, chat: bool) -> Any:
    return [{"role": role, "content": text}] if chat and isinstance(text, str) else text


def _on(cases: Sequence[RewardCase]) -> str:
    return f"on {describe_rows(cases)}" + (
        f", for a completion ending {cases[0].completion[-60:]!r}" if len(cases) == 1 else ""
    )


def main() -> None:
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
            caller, timeout = _Caller(request), request.timeout
            return caller.batched
        except RewardError as error:
            return error
        finally:
            faulthandler.cancel_dump_traceback_later()

    serve(answer)


if __name__ == "__main__":
    main()
