"""A user's function as a scorer, in this process or in a child process that runs this module."""

import inspect
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from rewards.child_process import ChildDiedError, ChildProcess, serve
from rewards.custom.user_code import UserCodeError, UserFunction
from sampling.records.errors import UsageError
from sampling.scorers.protocol import Question, ScoreError, plain_question


class FunctionScorer:
    """Calls `function(prompt, completion)` with two texts, by name if it has a parameter `completion`."""

    shortened = 0

    def __init__(self, function: UserFunction) -> None:
        self._name = str(function)
        try:
            self._function = function.load()
        except UserCodeError as error:
            raise UsageError(str(error)) from error
        except (Exception, SystemExit) as error:
            raise UsageError(f"{function.path} failed as it was loaded: {error!r}. Mend the file.") from error
        signature = inspect.signature(self._function)
        self._keywords = [name for name in ("prompt", "completion") if name in signature.parameters]
        if not ("completion" in self._keywords and _accepts(signature, **dict.fromkeys(self._keywords))):
            self._keywords = []
            if not _accepts(signature, "prompt", "completion"):
                raise UsageError(f"{function} takes {signature}. A scorer takes (prompt, completion).")

    def score(self, prompts: Sequence[Question], completions: Sequence[str]) -> list[float]:
        """Call the function for each pair, and raise `ScoreError` if it fails or gives no finite number."""
        pairs = zip(map(plain_question, prompts), completions, strict=True)
        return [self._score(index, prompt, completion) for index, (prompt, completion) in enumerate(pairs)]

    def _score(self, index: int, prompt: str, completion: str) -> float:
        texts = {"prompt": prompt, "completion": completion}
        try:
            if self._keywords:
                value = self._function(**{name: texts[name] for name in self._keywords})
            else:
                value = self._function(prompt, completion)
        except (Exception, SystemExit) as error:
            raise ScoreError(f"{self._name} raised {error!r}. Mend the function.", index) from error
        with suppress(TypeError, ValueError, OverflowError, RuntimeError):  # torch raises the last
            if math.isfinite(value):
                return float(value)
        raise ScoreError(f"{self._name} returned {value!r:.80}. It must return a finite number.", index)


def _accepts(signature: inspect.Signature, *args: object, **kwargs: object) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


class SupervisedFunctionScorer:
    """A `FunctionScorer` in a process of its own, so that whatever the function starts ends with the job."""

    shortened = 0

    def __init__(self, function: UserFunction) -> None:
        self._name, self._child = str(function), ChildProcess(__name__, supervise=True)
        self._ask(function)

    def score(self, prompts: Sequence[Question], completions: Sequence[str]) -> list[float]:
        """Have the child score each pair, and raise `ScoreError` if the function fails or the child dies."""
        pairs = zip(prompts, completions, strict=True)
        return [self._ask(pair, index) for index, pair in enumerate(pairs)]

    def _ask(self, request: UserFunction | tuple[Question, str], index: int = 0) -> Any:
        try:
            reply = self._child.ask(request)
        except ChildDiedError as death:
            raise ScoreError(f"{self._name} crashed: {death}. Mend the function.", index) from None
        if isinstance(reply, UsageError):
            raise ScoreError(str(reply), index)
        return reply


def main() -> None:
    """Serve the parent, whose first request is the function, and each later one a prompt and completion."""
    scorer = None

    def answer(request: Any) -> object:
        nonlocal scorer
        try:
            if scorer:
                return scorer.score([request[0]], [request[1]])[0]
            scorer = FunctionScorer(request)
        except UsageError as error:
            return error
        return None

    serve(answer)


if __name__ == "__main__":
    main()
