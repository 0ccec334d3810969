"""Reading a panel at a checkpoint. Each prompt is routed afresh, and answered again if its weights differ."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from benchmarks.evaluation import completion_columns, grade_columns
from cluster.jobs.progress import counting
from cluster.jobs.teach.course import Panel
from rewards.grading import grade_all
from sampling.run.checkpoint import Checkpoint
from sampling.run.directory import RunDirectory
from sampling.run.example import Expert
from sampling.run.samples import SCHEMA, read_samples

Row = dict[str, Any]
# Calls a method of the learner.
Call = Callable[..., Awaitable[Any]]

# Prompts and replies that an engine is given at a time. On a CPU this bounds its memory.
_TOKENS = {"cpu": 14_000, "cuda": 1_000_000}
_GENERATED = ("completion", "truncated", "tokens")


class Reader:
    def __init__(self, run: RunDirectory, call: Call, device: str) -> None:
        self._run, self._call, self._room = run, call, _TOKENS[device]

    async def read(self, panel: Panel, at: Checkpoint, anew: bool = False) -> list[Row]:
        """Write the samples of the learner as it is now, or of the base model at step 0."""
        benchmark, name = panel.benchmark, self._run.name()
        if at.step:
            experts = await self._call("experts", [own.problem.prompt for own in benchmark.prompts])
        else:
            experts = [Expert(None, at.digest)] * len(benchmark.prompts)
        rows: list[Row] = [
            benchmark.row(prompt, at.step, at.digest)
            | {"run": name, "checkpoint": at.name, "sample": 0}
            | {"adapter": expert.adapter, "adapter_digest": expert.digest}
            for prompt, expert in zip(benchmark.prompts, experts, strict=True)
        ]
        known = {} if anew else self._known(benchmark.name, at.step)
        missing = [place for place, row in enumerate(rows) if _key(row) not in known]
        with counting(f"answers for {benchmark.name}", len(missing)) as answered:
            for places in self._batches(panel, missing, experts):
                questions = [
                    (benchmark.prompts[p], replace(benchmark.sampling, max_new_tokens=panel.caps[p]))
                    for p in places
                ]
                completions = await self._call("answers", experts[places[0]], questions)
                for place, completion in zip(places, completions, strict=True):
                    known[_key(rows[place])] = completion_columns(completion)
                answered(len(places))
        rows = [row | known[_key(row)] for row in rows]
        rows = [
            row | prompt.format_column(row["completion"])
            for prompt, row in zip(benchmark.prompts, rows, strict=True)
        ]
        cases = [
            (prompt.reply(row["completion"]), row["gold"], row["grader"], prompt.text)
            for prompt, row in zip(benchmark.prompts, rows, strict=True)
        ]
        grades = await asyncio.to_thread(grade_all, cases)
        rows = [row | grade_columns(grade) for row, grade in zip(rows, grades, strict=True)]
        self._run.write_samples(benchmark.name, at.step, pa.Table.from_pylist(rows, schema=SCHEMA))
        return rows

    def _known(self, name: str, step: int) -> dict[tuple[str, ...], Row]:
        """Only the base model's reading and the latest can be of weights that still answer."""
        earlier = [own["step"] for own in self._run.lineage() if own["step"] < step]
        files = (self._run.samples_file(name, own) for own in reversed(earlier))
        latest = next((file for file in files if file.exists()), None)
        return {
            _key(row): {column: row[column] for column in _GENERATED}
            for file in (self._run.samples_file(name, 0), latest)
            if file and file.exists()
            for row in read_samples(file).to_pylist()
        }

    def _batches(self, panel: Panel, places: Sequence[int], experts: Sequence[Expert]) -> Iterator[list[int]]:
        batch, tokens = list[int](), 0
        for place in sorted(places, key=lambda own: (experts[own].digest, panel.caps[own])):
            size = len(panel.benchmark.prompts[place].token_ids) + panel.caps[place]
            if batch and (tokens + size > self._room or experts[place] != experts[batch[0]]):
                yield batch
                batch, tokens = [], 0
            batch.append(place)
            tokens += size
        yield from filter(None, [batch])


def _key(row: Row) -> tuple[str, ...]:
    return row["problem_id"], row["prompt"], row["settings"], row["adapter_digest"]
