"""Temporal sampling on live engines. `infer` and `serve` both answer through this."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from actors.engine_pool import Engines, Team, Watcher
from actors.supervisor import Seat
from rewards.grading import read_answer
from rewards.reasoning import stored_reply
from sampling.checkpoints.saved import SavedModel
from sampling.scorers.spec import ScorerSpec
from sampling.temporal.answering import Answer, Drawn, Scoring, Strategy, answer, mean_logprobs
from sampling.types import Completion, GenerationRequest, Prompt, SamplingParams


@dataclass(frozen=True)
class TemporalRequest:
    """`prompts` has the question as each team's tokenizer writes it. `known` draws are not made again."""

    prompts: Sequence[Prompt]
    seed: int
    sampling: SamplingParams
    strategy: Strategy
    known: Mapping[int, Drawn] = field(default_factory=dict)


class TemporalSampler:
    def __init__(
        self,
        pool: Sequence[SavedModel],
        teams: Sequence[Team],
        scorer: Seat | None,
        spec: ScorerSpec | None,
    ) -> None:
        """`pool` is oldest first. `scorer` runs `spec`, unless that is the engines' log-probabilities."""
        self._pool, self._engines = pool, Engines(teams, pin=True)
        self._team_of = {digest: number for number, team in enumerate(teams) for digest in team.digests}
        self._scorer, self._spec = scorer, spec

    async def answer(
        self,
        question: TemporalRequest,
        keep: Callable[[int, Drawn], None] | None = None,
        watcher: Watcher | None = None,
    ) -> Answer:
        """`keep` is given each draw as it finishes. Cancelling this frees the draws that are still out."""
        problem = question.prompts[0].problem
        draw = partial(self._draw, question, keep, watcher)
        return await answer(question.strategy, problem.grader, draw, self._scoring(question), question.known)

    def unfinished(self) -> int:
        return self._engines.unfinished()

    def describe(self, question: TemporalRequest, answered: Answer) -> dict[str, Any]:
        """What `infer` and `serve` tell of an answer, besides its text."""
        chosen = self._pool[question.strategy.members(len(self._pool))[answered.chosen]]
        return {
            "answer": answered.choice.answer,
            "votes": answered.choice.votes,
            "agreement": answered.choice.agreement,
            "checkpoint": chosen.name,
            "score": answered.score,
            "draws": len(answered.draws),
            **chosen.adapter_for(question.prompts[0].problem),
        }

    async def _draw(
        self,
        question: TemporalRequest,
        keep: Callable[[int, Drawn], None] | None,
        watcher: Watcher | None,
        places: Sequence[int],
    ) -> dict[int, Drawn]:
        members, by_digest = question.strategy.members(len(self._pool)), dict[str, list[int]]()
        problem = question.prompts[0].problem
        digests = {member: self._pool[member].answering(problem).digest for member in set(members)}
        for place in places:
            by_digest.setdefault(digests[members[place]], []).append(place)
        sampling, waits = replace(question.sampling, samples=question.strategy.k), []

        async def finish(
            place: int, prompt: Prompt, future: "asyncio.Future[Completion]"
        ) -> tuple[int, Drawn]:
            completion = await future
            drawn = Drawn(
                completion.text,
                read_answer(prompt.reply(completion.text), prompt.problem.grader, prompt.text),
                completion.truncated,
                len(completion.token_ids),
                float(completion.logprobs.mean()),
                **prompt.format_column(completion.text),
            )
            if keep:
                keep(place, drawn)
            return place, drawn

        out = []
        for digest, own in by_digest.items():
            prompt = question.prompts[self._team_of[digest]]
            draws = [GenerationRequest(0, prompt.token_ids, question.seed, place, sampling) for place in own]
            futures = self._engines.draw(digest, draws, watcher)
            waits += [finish(place, prompt, future) for place, future in zip(own, futures, strict=True)]
            out += futures
        try:
            return dict(await asyncio.gather(*waits))
        finally:
            for future in out:
                future.cancel()

    def _scoring(self, question: TemporalRequest) -> Scoring | None:
        if self._spec is None:
            return None
        if (scorer := self._scorer) is None:
            return mean_logprobs
        # As in `score`: a language model continues the rendered prompt, and others get the question.
        prompt = question.prompts[0]
        continues = self._spec.logprob
        asked = prompt.text if continues else prompt.problem.prompt

        async def score(draws: Sequence[Drawn]) -> Sequence[float]:
            texts = [
                drawn.text if continues else stored_reply(vars(drawn), drawn.text, for_functions=True)
                for drawn in draws
            ]
            scores = await scorer.ask("score", asked, texts)
            scorer.made_progress()
            return scores

        return score
