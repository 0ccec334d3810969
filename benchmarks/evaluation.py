"""A benchmark that is ready to sample, and the rows that it adds to the samples table."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rewards.graders import Grade
from sampling.records.problem import Message
from sampling.records.prompt_style import PromptStyle
from sampling.seeds import derive_seed
from sampling.types import Completion, Prompt, SamplingParams


@dataclass(frozen=True)
class Benchmark:
    """A named set of prompts, and how they are sampled.

    `settings` labels that in the samples table. `style` is how the prompts were built, if as chats.
    """

    name: str
    prompts: Sequence[Prompt]
    sampling: SamplingParams
    settings: str
    seed: int
    style: PromptStyle | None = None

    def seed_for(self, prompt: Prompt, step: int) -> int:
        """Return a prompt's seed. It changes with the step, so that checkpoints' samples are independent."""
        return derive_seed(self.seed, self.name, step, prompt.problem.id)

    def row(self, prompt: Prompt, step: int, digest: str) -> dict[str, Any]:
        """Return the columns that are known before sampling, but for the names of the run and checkpoint."""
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
    """Return a completion's columns in the samples table."""
    return {
        "completion": completion.text,
        "truncated": completion.truncated,
        "tokens": len(completion.token_ids),
    }


def grade_columns(grade: Grade) -> dict[str, Any]:
    """Return a grade's columns in the samples table."""
    return {"answer": grade.answer, "correct": grade.correct, "reward": grade.reward, "status": grade.status}
