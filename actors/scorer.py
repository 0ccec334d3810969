"""A scorer in an actor."""

from collections.abc import Sequence

from actors.model_files import ensure_local
from sampling.scorers.function import FunctionScorer
from sampling.scorers.protocol import Question
from sampling.scorers.spec import ScorerSpec


class ScorerWorker:
    def start(self, spec: ScorerSpec, device: str) -> None:
        # An actor is a process of its own already, and is replaced if the function kills it.
        self._scorer = FunctionScorer(spec.function) if spec.function else spec.start(device, ensure_local)

    def score(self, question: Question, completions: Sequence[str]) -> list[float]:
        return self._scorer.score([question] * len(completions), completions)

    def shortened(self) -> int:
        return self._scorer.shortened
