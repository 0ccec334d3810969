"""The scorer actor, whose scores Best-of-k and weighted votes choose by."""

from collections.abc import Sequence

from actors.model_files import ensure_local
from sampling.scorers.function import FunctionScorer
from sampling.scorers.protocol import Question
from sampling.scorers.spec import ScorerSpec


class ScorerWorker:
    """Runs a reward model, a language model or the user's function."""

    def start(self, spec: ScorerSpec, device: str) -> None:
        """Load the model or the function."""
        # An actor is a process of its own already, and is replaced if the function kills it.
        self._scorer = FunctionScorer(spec.function) if spec.function else spec.start(device, ensure_local)

    def score(self, question: Question, completions: Sequence[str]) -> list[float]:
        """Return a score for each of one question's completions."""
        if isinstance(self._scorer, FunctionScorer):
            return [self._score_one(question, completion) for completion in completions]
        return self._scorer.score([question] * len(completions), completions)

    def shortened(self) -> int:
        """Return how many completions so far were too long for the scorer, and lost their middle."""
        return self._scorer.shortened

    def _score_one(self, question: Question, completion: str) -> float:
        """Score one completion, in a method call of its own, which the supervisor counts as progress.

        A function that waits for a remote judge uses no CPU, and a long batch would look like a hang.
        """
        return self._scorer.score([question], [completion])[0]
