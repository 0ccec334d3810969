"""Filling in evaluations: drawing what is missing, and grading each one as it becomes whole."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from statistics import fmean

from benchmarks.evaluation import Benchmark, completion_columns, grade_columns
from rewards.grading import grade_all
from sampling.checkpoints.saved import SavedModel
from sampling.likelihood import likeliest, option_draws
from sampling.run.draws import Row, SampleCache, draw_key
from sampling.seeds import derive_seed
from sampling.types import Completion, GenerationRequest, Prompt

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One model on one benchmark. `names` has a run and a checkpoint for each rival that includes it."""

    benchmark: Benchmark
    model: SavedModel
    names: Sequence[tuple[str, str]]

    def row(self, prompt: Prompt) -> Row:
        return self.benchmark.row(prompt, self.model.step, self.model.digest) | self.model.adapter_for(
            prompt.problem
        )

    def missing(self, kept: SampleCache) -> list[tuple[Prompt, list[int]]]:
        found, gaps = kept.find(self.row(self.benchmark.prompts[0])), []
        for prompt in self.benchmark.prompts:
            row = self.row(prompt)
            draws = dict.fromkeys(self._draws())
            if samples := [sample for sample in draws if draw_key(row | {"sample": sample}) not in found]:
                gaps.append((prompt, samples))
        return gaps

    def publish(self, kept: SampleCache) -> None:
        """Reused draws are graded afresh, since a gold or a grader may have been mended."""
        found, cases = kept.find(self.row(self.benchmark.prompts[0])), []
        rows: list[Row] = []
        for prompt in self.benchmark.prompts:
            row = self.row(prompt)
            for sample, draw in enumerate(self._draws()):
                rows.append(found[draw_key(row | {"sample": draw})] | row | {"sample": sample})
                rows[-1] |= prompt.format_column(rows[-1]["completion"])
                cases.append((prompt.reply(rows[-1]["completion"]), row["gold"], row["grader"], prompt.text))
        grades = iter(grade_all(case for case in cases if case[1] is not None))
        rows = [row if row["gold"] is None else row | grade_columns(next(grades)) for row in rows]
        for run, checkpoint in self.names:
            kept.publish([row | {"run": run, "checkpoint": checkpoint} for row in rows])
            if right := [row["correct"] for row in rows if row["gold"] is not None]:
                _log.info(f"{run} {checkpoint} on {self.benchmark.name}: accuracy {fmean(right):.1%}")

    def _draws(self) -> list[int]:
        """The draw behind each sample. Greedy samples are all the same one."""
        sampling = self.benchmark.sampling
        return [sample if sampling.temperature else 0 for sample in range(sampling.samples)]


Gaps = dict[Evaluation, list[tuple[Prompt, list[int]]]]
# From a digest and some draws of one prompt to their completions.
Drawer = Callable[[str, Sequence[GenerationRequest]], Sequence["asyncio.Future[Completion]"]]


async def fill(
    gaps: Gaps, kept: SampleCache, draw: Drawer, window: int, drawn: Callable[[int], None]
) -> None:
    """Every draw is on disk as soon as it has finished. `drawn` is told how many."""
    left = {evaluation: sum(len(samples) for _, samples in own) for evaluation, own in gaps.items()}
    flying: dict[asyncio.Future[Completion], tuple[Evaluation, Row]] = {}
    asking = _ask(gaps, draw)
    while any(left.values()):
        # In large lots, because the `transformers` engine batches only what arrives together.
        if len(flying) <= window // 2:
            while len(flying) < window and (more := next(asking, None)):
                flying |= more
        done, _ = await asyncio.wait(flying, return_when=asyncio.FIRST_COMPLETED)
        finished: dict[Evaluation, list[Row]] = {}
        failed = [future for future in done if future.exception()]
        for future in done.difference(failed):
            evaluation, row = flying.pop(future)
            finished.setdefault(evaluation, []).append(row | completion_columns(future.result()))
        for evaluation, rows in finished.items():
            kept.add(rows)
            left[evaluation] -= len(rows)
        if failed:
            for future in flying:
                future.cancel()
            failed[0].result()
        drawn(len(done))
        for evaluation in finished:
            if not left[evaluation]:
                await asyncio.to_thread(evaluation.publish, kept)


def _ask(gaps: Gaps, draw: Drawer) -> Iterator[dict["asyncio.Future[Completion]", tuple[Evaluation, Row]]]:
    for evaluation, own in gaps.items():
        benchmark = evaluation.benchmark
        for prompt, samples in own:
            digest = evaluation.model.answering(prompt.problem).digest
            if prompt.options:
                scored = asyncio.gather(*draw(digest, option_draws(prompt, count())))
                answer = asyncio.ensure_future(_likeliest(prompt, scored))
                yield {answer: (evaluation, evaluation.row(prompt) | {"sample": 0})}
                continue
            # An engine may deal one seed's randomness out differently when asked for more samples.
            seed = derive_seed(benchmark.seed_for(prompt, evaluation.model.step), benchmark.sampling.samples)
            draws = [
                GenerationRequest(0, prompt.token_ids, seed, sample, benchmark.sampling) for sample in samples
            ]
            row, futures = evaluation.row(prompt), draw(digest, draws)
            yield {f: (evaluation, row | {"sample": s}) for f, s in zip(futures, samples, strict=True)}


async def _likeliest(prompt: Prompt, scored: Awaitable[Sequence[Completion]]) -> Completion:
    return likeliest(prompt, await scored)
