"""What a user types for `--scorer`, as a value that can be sent to another node."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from rewards.custom.user_code import UserCodeError, UserFunction
from sampling.records.errors import UsageError
from sampling.scorers.function import SupervisedFunctionScorer
from sampling.scorers.protocol import Aggregation, Scorer

if TYPE_CHECKING:
    from sampling.models import ModelSource

_FUNCTION = re.compile(r".*\.py(:[^/]*)?")


@dataclass(frozen=True)
class ScorerSpec:
    """Names a scorer: a reward model, a model's or the engine's log-probabilities, or a function's source."""

    model: str | None = None
    logprob: bool = False
    function: UserFunction | None = None
    aggregation: Aggregation = "min"
    model_args: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(
        cls, text: str, aggregation: Aggregation = "min", model_args: Mapping[str, Any] | None = None
    ) -> "ScorerSpec":
        """Read a model's hub name or folder, `logprob`, `logprob:MODEL` or `file.py:function`."""
        if aggregation not in get_args(Aggregation):
            raise UsageError(f"There is no aggregation {aggregation!r}. Choose from min, product, last.")
        if text == "logprob":
            return cls(logprob=True)
        if _FUNCTION.fullmatch(text):
            try:
                return cls(function=UserFunction.read(text))
            except UserCodeError as error:
                raise UsageError(str(error)) from error
        name = text.removeprefix("logprob:")
        if not name.strip():
            raise UsageError(f"The scorer {text!r} names no model. Add a hub name or a folder.")
        if name.startswith((".", "~")) or Path(name).is_dir():
            name = str(Path(os.path.expanduser(name)).resolve())  # noqa: PTH111 (~name may be no user)
        return cls(name, text.startswith("logprob:"), None, aggregation, dict(model_args or {}))

    @property
    def from_engine(self) -> bool:
        """Whether the score is the mean of the log-probabilities that came with the completion."""
        return self.logprob and self.model is None

    def check(self) -> None:
        """Raise `UsageError` for whatever can be found wrong without loading weights."""
        if self.function is not None:
            SupervisedFunctionScorer(self.function)
        elif self.model is not None:
            from sampling.scorers.models import check_model_scorer

            check_model_scorer(self._source(self.model), self.logprob)

    def start(
        self,
        device: str | None = None,
        locate: Callable[["ModelSource"], "ModelSource"] = lambda model: model,
    ) -> Scorer:
        """Load the scorer on a device, by default the GPU if there is one. `locate` finds it on this node."""
        if self.function is not None:
            return SupervisedFunctionScorer(self.function)
        if self.model is None:
            raise UsageError(
                "Samples do not keep their log-probabilities. Name a model: --scorer logprob:MODEL."
            )
        from sampling.scorers.models import load_model_scorer

        return load_model_scorer(locate(self._source(self.model)), device, self.logprob, self.aggregation)

    def _source(self, model: str) -> "ModelSource":
        from sampling.models import ModelSource

        # Left unset, `transformers` would ask at the terminal.
        return ModelSource(model, {"trust_remote_code": False, **self.model_args})
