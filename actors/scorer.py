"""A scorer in an actor."""

from collections.abc import Sequence

from actors.shipping import here
from sampling.scorers.protocol import Question
from sampling.scorers.spec import ScorerSpec


class ScorerWorker:
    def start(self, spec: ScorerSpec, device: str) -> None:
        self._scorer = spec.start(device, here)

    def score(self, question: Question, completions: Sequence[str]) -> list[float]:
        return self._scorer.score([question] * len(completions), completions)

    def shortened(self) -> int:
        return self._scorer.shortened
