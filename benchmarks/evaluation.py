"""A benchmark that is ready to sample, and the rows that it adds to the samples table."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from rewards.grading import Grade
from sampling.records.problem import Message
from sampling.run.checkpoint import Checkpoint
from sampling.run.samples import SCHEMA
from sampling.seeds import derive_seed
from sampling.types import Completion, Prompt, SamplingParams, TrajectoryGroup


@dataclass(frozen=True)
class Benchmark:
    """`settings` is the label for how it is prompted and sampled."""

    name: str
    prompts: Sequence[Prompt]
    sampling: SamplingParams
    settings: str
    seed: int

    def seed_for(self, prompt: Prompt, step: int) -> int:
        """The step is part of it, because temporal sampling takes checkpoints' draws to be independent."""
        return derive_seed(self.seed, self.name, step, prompt.problem.id)

    def row(self, prompt: Prompt, step: int, digest: str) -> dict[str, Any]:
        """The columns that are known before anything is drawn, but for the names of the run and model."""
        problem = prompt.problem
        question = (Message("user", problem.prompt),) if isinstance(problem.prompt, str) else problem.prompt
        return {
            "benchmark": self.name,
            "problem_id": problem.id,
            "group": problem.group,
            "pair": problem.pair,
            "step": step,
            "digest": digest,
            "settings": self.settings,
            "sampling_seed": self.seed,
            "question": json.dumps([message.as_dict() for message in question], ensure_ascii=False),
            "prompt": prompt.text,
            "gold": problem.gold,
            "grader": problem.grader,
        }


def completion_columns(completion: Completion) -> dict[str, Any]:
    return {
        "completion": completion.text,
        "truncated": completion.truncated,
        "tokens": len(completion.token_ids),
    }


def grade_columns(grade: Grade) -> dict[str, Any]:
    return {"answer": grade.answer, "correct": grade.correct, "reward": grade.reward, "status": grade.status}


def sample_rows(
    benchmark: Benchmark, run: str, checkpoint: Checkpoint, rollouts: Sequence[TrajectoryGroup]
) -> pa.Table:
    rows = [
        benchmark.row(rollout.prompt, checkpoint.step, checkpoint.digest)
        | {"run": run, "checkpoint": checkpoint.name, "sample": sample}
        | completion_columns(completion)
        | rollout.prompt.format_column(completion.text)
        | grade_columns(grade)
        for rollout in rollouts
        for sample, (completion, grade) in enumerate(zip(rollout.completions, rollout.grades, strict=True))
    ]
    return pa.Table.from_pylist(rows, schema=SCHEMA)
