"""Reading a taught model's panels. Each prompt is routed afresh, and answered again if its weights differ."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import pyarrow as pa

from actors.engine_pool import BATCH_SAMPLES, EnginePool
from actors.learner_group import LearnerGroup
from cluster.jobs.evaluator import Evaluation, Evaluator, Row, SampleIndex, count_missing
from cluster.jobs.progress import counting
from cluster.jobs.run import Run
from cluster.jobs.teach.curriculum import Curriculum, GreedyPanel
from cluster.jobs.teach.routed_generator import WAYS, RoutedGenerator, keyed_questions
from sampling.records.teaching import RoutedWeights
from sampling.run.manifest import Checkpoint
from sampling.run.samples import SCHEMA, read_samples
from sampling.types import Completion, GenerationRequest, Prompt, SamplingParams

# Tokens of prompts and replies in one batch. On a CPU this bounds the engine's memory.
_BATCH_TOKENS = {"cpu": 14_000, "cuda": 1_000_000}
_CROSS_PANEL_TOKENS = 64
# An answer is reused where all of these are the same.
_SAME_ANSWER = ("problem_id", "prompt", "settings", "adapter_digest")
_GENERATED = ("completion", "truncated", "tokens")


class PanelReader:
    """Asks the learner, as it is now, the questions that its lessons are measured on."""

    def __init__(
        self, curriculum: Curriculum, learner: LearnerGroup, engine: EnginePool, run: Run, device: str
    ) -> None:
        self._curriculum, self._learner, self._engine, self._run = curriculum, learner, engine, run
        self._evaluator = Evaluator(
            engine.generate, 1, BATCH_SAMPLES["cuda"], max_tokens=_BATCH_TOKENS[device]
        )

    async def read(self, name: str, checkpoint: Checkpoint, reuse: bool) -> list[bool]:
        """Write a panel's samples, and return which are right. At step 0 the base model answers them all."""
        panel = self._curriculum.panels[name]
        prompts = [prompt.problem.prompt for prompt in panel.benchmark.prompts]
        if checkpoint.step:
            experts = await self._learner.call("route", prompts)
        else:
            experts = [RoutedWeights(None, checkpoint.digest)] * len(prompts)
        evaluation = _PanelEvaluation(panel, checkpoint, experts, self._run, reuse)
        with counting(f"answers for {name}", count_missing([evaluation])) as on_progress:
            await self._evaluator.run([evaluation], on_progress)
        return evaluation.correct

    async def read_cross_panel(self, checkpoint: Checkpoint) -> None:
        """Answer whichever cross-lesson questions the run lacks, both directly and in several calls."""
        run, wanted = self._run, keyed_questions(self._curriculum.cross, checkpoint.digest)
        if answered := {line["key"] for line in run.metrics("cross-lesson")}:
            # With no panel given, what was read at this checkpoint still holds.
            run.keep_metrics(
                lambda line: line["key"] in wanted if wanted else line["step"] == checkpoint.step,
                "cross-lesson",
            )
        missing, model = [key for key in wanted if key not in answered], await self._routed_generator()
        with counting("cross-lesson answers", len(missing)) as on_progress:
            for key in missing:
                way, question = wanted[key]
                steps = await WAYS[way](model, question.prompt)
                line = {"step": checkpoint.step, "id": question.id, "way": way, "prompt": question.prompt}
                line |= {"answer": steps[-1].reply, **question.score(steps[-1].reply)}
                run.append_metrics(line | {"steps": list(map(asdict, steps)), "key": key}, "cross-lesson")
                on_progress(1)

    async def _routed_generator(self) -> RoutedGenerator:
        curriculum, lessons = self._curriculum, await self._learner.call("lessons")

        async def route(question: str) -> tuple[str, str | None]:
            [expert] = await self._learner.call("route", [question])
            return expert.digest, lessons.get(expert.adapter, expert.adapter)

        async def generate(digest: str, prompt: Prompt, sampling: SamplingParams) -> Completion:
            request = GenerationRequest(0, prompt.token_ids, 0, 0, sampling)
            return (await self._engine.generate([request], digest))[0]

        base = (await self._learner.call("base")).digest
        sampling = SamplingParams(1, _CROSS_PANEL_TOKENS, 0, stop=tuple(curriculum.recipe.prompt.stop))
        return RoutedGenerator(
            route, generate, base, curriculum.tokenizer, curriculum.style, sampling, curriculum.max_tokens
        )


class _PanelEvaluation(Evaluation):
    """One panel at one checkpoint, where `experts` has the weights that answer each prompt."""

    def __init__(
        self,
        panel: GreedyPanel,
        checkpoint: Checkpoint,
        experts: Sequence[RoutedWeights],
        run: Run,
        reuse: bool,
    ) -> None:
        super().__init__(panel.benchmark, checkpoint.step, checkpoint.digest)
        self._panel, self._experts, self._run, self._reuse = panel, experts, run, reuse
        self._names = {"run": run.name(), "checkpoint": checkpoint.name}
        self.correct: list[bool] = []

    def model(self, index: int) -> str:
        return self._experts[index].digest

    def row(self, index: int) -> Row:
        expert = self._experts[index]
        return super().row(index) | self._names | {"adapter": expert.adapter, "adapter_digest": expert.digest}

    def sampling(self, index: int) -> SamplingParams:
        return replace(self.benchmark.sampling, max_new_tokens=self._panel.caps[index])

    def stored(self) -> dict[SampleIndex, Row]:
        """Only the base model's reading and the latest can be of weights that still answer."""
        if not self._reuse:
            return {}
        name = self.benchmark.name
        earlier = [entry["step"] for entry in self._run.lineage() if entry["step"] < self.step]
        files = [file for step in earlier if (file := self._run.samples_file(name, step)).exists()]
        answers = {
            tuple(map(row.get, _SAME_ANSWER)): {column: row[column] for column in _GENERATED}
            for file in (self._run.samples_file(name, 0), *files[-1:])
            if file.exists()
            for row in read_samples(file).to_pylist()
        }
        keys = (tuple(map(self.row(index).get, _SAME_ANSWER)) for index in range(len(self._experts)))
        return {(index, 0): answers[key] for index, key in enumerate(keys) if key in answers}

    async def publish(self, rows: list[Row]) -> None:
        self._run.write_samples(self.benchmark.name, self.step, pa.Table.from_pylist(rows, schema=SCHEMA))
        self.correct = [bool(row["correct"]) for row in rows]
