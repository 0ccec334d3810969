"""Greedy answers from an engine that takes on whichever of a pupil's weights are wanted."""

from collections.abc import Sequence

from rl.continual.pupil import ContinualLearner
from sampling.engines.protocol import Engine, complete
from sampling.likelihood import choose_options
from sampling.run.example import Expert
from sampling.types import Completion, GenerationRequest, Prompt, SamplingParams


class Answers:
    def __init__(self, pupil: ContinualLearner, engine: Engine) -> None:
        self._pupil, self._engine, self._held = pupil, engine, pupil.base

    def give(self, expert: Expert, asked: Sequence[tuple[Prompt, SamplingParams]]) -> list[Completion]:
        """To prompts that all have options, or all have none."""
        if expert != self._held:
            self._engine.load_weights(self._pupil.method.weights(expert))
            self._held = expert
        if asked[0][0].options:
            return choose_options(self._engine, [prompt for prompt, _ in asked])
        draws = [GenerationRequest(n, prompt.token_ids, 0, 0, own) for n, (prompt, own) in enumerate(asked)]
        return complete(self._engine, draws)
