"""The recipe's `eval` and `guard` sections."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_serializer

from cluster.recipes.data import Columns, GraderName
from cluster.recipes.fields import Amount, Count, Section, Share, Text
from cluster.recipes.prompting import PromptKeys


def _benchmark_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+@ -]{0,99}", name):
        raise ValueError("this name becomes a file name; use letters, digits, - and _")
    return name


class BenchmarkSource(Section):
    data: Text
    """A file of problems, or a built-in set."""
    grader: GraderName = "auto"
    """For rows that name no grader."""
    columns: Columns | None = None
    """In place of `data.columns`."""
    prompt: PromptKeys | None = None
    """Keys of `prompt` for this benchmark. Those that it leaves out are [inherited or not](#prompts)."""
    samples: Count | None = None
    """In place of `eval.samples`."""
    temperature: Amount | None = None
    """In place of `eval.temperature`."""
    top_p: Share | None = None
    """In place of `eval.top_p`."""
    max_new_tokens: Count | None = None
    """In place of `eval.max_new_tokens`."""
    limit: Count | None = None
    """In place of `eval.limit`."""
    likelihood: Literal["auto", "arc", "hellaswag", "mmlu", "winogrande", "sentinel"] | None = "auto"
    """Generate nothing, and take the likeliest option, asked as in this benchmark. `auto` does so for the
    built-in names of those benchmarks."""
    per_character: bool = False
    """Divide an option's log-likelihood by its length, as `acc_norm` does."""

    @field_serializer("prompt")
    def _only_given_keys(self, prompt: PromptKeys | None) -> dict[str, Any] | None:
        """A key that is left out may be inherited, so it must not be saved with its default."""
        return prompt.model_dump(exclude_unset=True) if prompt else None


BenchmarkName = Annotated[str, AfterValidator(_benchmark_name)]
Benchmarks = dict[BenchmarkName, BenchmarkSource]


class Eval(Section):
    benchmarks: Benchmarks = {}
    """By name: a file, a built-in set, or a table of the keys below."""
    samples: Count = 4
    """Completions of each problem, from the base model and from each checkpoint."""
    temperature: Amount = 0.6
    """0 is greedy."""
    top_p: Share = 0.95
    """Nucleus sampling."""
    max_new_tokens: Count | None = None
    """`null` means `rollout.max_new_tokens`, or at least 512 for a benchmark of [another task](#prompts)."""
    limit: Count | None = None
    """Only the first so many problems of each benchmark, with groups kept whole."""


class Guard(Section):
    benchmarks: Annotated[Benchmarks, Field(min_length=1)]
    """What the model must not get worse at. They are given, and sampled, as `eval.benchmarks` are."""
    every: Count = 24
    """Steps between looks. The last step has one too."""
    tolerance: Annotated[Amount, Field(lt=1)] = 0.05
    """The drop in accuracy to put up with, as a fraction."""
    on_regression: Literal["warn", "stop", "rollback"] = "warn"
    """What to do about a larger drop that is significant."""
    rollbacks: Count = 3
    """After so many, the next regression stops the run."""
    kl_factor: Annotated[Amount, Field(ge=1)] = 4
    """Each rollback multiplies `train.kl` by this."""
    more_replay: Amount = 1
    """Each rollback adds this to `train.replay.weight`."""

    def steps(self, last: int) -> set[int]:
        return {*range(self.every, last, self.every), last}
