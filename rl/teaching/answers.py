"""Greedy answers from an engine that takes on whichever of a pupil's weights are wanted."""

from collections.abc import Sequence

from rl.teaching.pupil import Pupil
from sampling.engines.protocol import Draw, Engine, Sampling, complete
from sampling.likelihood import choose_options
from sampling.records.example import Expert
from sampling.records.rollout import Completion, Prompt


class Answers:
    def __init__(self, pupil: Pupil, engine: Engine) -> None:
        self._pupil, self._engine, self._held = pupil, engine, pupil.base

    def give(self, expert: Expert, asked: Sequence[tuple[Prompt, Sampling]]) -> list[Completion]:
        """To prompts that all have options, or all have none."""
        if expert != self._held:
            self._engine.load_weights(self._pupil.method.weights(expert))
            self._held = expert
        if asked[0][0].options:
            return choose_options(self._engine, [prompt for prompt, _ in asked])
        draws = [Draw(n, prompt.token_ids, 0, 0, own) for n, (prompt, own) in enumerate(asked)]
        return complete(self._engine, draws)
