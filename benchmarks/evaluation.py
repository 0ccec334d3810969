"""A benchmark that is ready to sample, and the rows that it adds to the samples table."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from sampling.engines.protocol import Sampling
from sampling.records.checkpoint import Checkpoint
from sampling.records.rollout import Prompt, Rollout
from sampling.records.samples import SCHEMA


@dataclass(frozen=True)
class Benchmark:
    """`settings` is the label for how it is prompted and sampled."""

    name: str
    prompts: Sequence[Prompt]
    sampling: Sampling
    settings: str


def sample_rows(
    benchmark: Benchmark, run: str, checkpoint: Checkpoint, rollouts: Sequence[Rollout]
) -> pa.Table:
    rows = [
        {
            "benchmark": benchmark.name,
            "problem_id": rollout.prompt.problem.id,
            "group": rollout.prompt.problem.group,
            "pair": rollout.prompt.problem.pair,
            "run": run,
            "checkpoint": checkpoint.name,
            "step": checkpoint.step,
            "digest": checkpoint.digest,
            "settings": benchmark.settings,
            "sample": sample,
            "prompt": rollout.prompt.text,
            "completion": completion.text,
            "answer": grade.answer,
            "gold": rollout.prompt.problem.gold,
            "grader": rollout.prompt.problem.grader,
            "correct": grade.correct,
            "reward": grade.reward,
            "status": grade.status,
            "truncated": completion.truncated,
            "tokens": len(completion.token_ids),
        }
        for rollout in rollouts
        for sample, (completion, grade) in enumerate(zip(rollout.completions, rollout.grades, strict=True))
    ]
    return pa.Table.from_pylist(rows, schema=SCHEMA)
