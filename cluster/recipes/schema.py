"""The recipe's keys. Each is documented where it is declared, and docs/recipes.md is generated from that."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from cluster.recipes.data import Columns, Data, GraderName
from cluster.recipes.fields import Amount, Count, OptionalText, Section, Share, Table, Text, Whole
from cluster.recipes.rewards import Rewards


def _stop_text(text: str) -> str:
    if re.search(r"\\n(?![a-z])", text):
        raise ValueError(r'\n is a line break only in double quotes, as in ["\n\n"]')
    return text


def _benchmark_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+@ -]{0,99}", name):
        raise ValueError("a benchmark's name becomes a file name; use letters, digits, - and _")
    return name


class Example(Section):
    prompt: Text
    """What the user says."""
    reply: Text
    """What the model should say to it."""


class Prompting(Section):
    system: OptionalText = None
    """A system message for prompts that have none."""
    examples: list[Example] = []
    """Worked examples, as earlier turns of the chat. Each is a table of the keys below."""
    instruction: OptionalText = "auto"
    """Added after a prompt that lacks it. `auto` asks for a boxed answer, unless the prompt already does."""
    chat_template: Text | None = "auto"
    """`auto` is the model's own, if it has one. Or a Jinja file, or `null` for plain text."""
    chat_template_kwargs: Table = {}
    """Passed to the chat template, such as `enable_thinking`."""
    stop: list[Annotated[Text, AfterValidator(_stop_text)]] = []
    """Texts that end a completion, besides the model's stop tokens."""


class Train(Section):
    method: Literal["grpo"] = "grpo"
    """The training method."""
    steps: Count = 100
    """Updates in all. Each samples a fresh batch."""
    prompts_per_step: Count = 32
    """Prompts in a step, over all ranks."""
    lr: Amount = 1e-6
    """AdamW's peak learning rate."""
    schedule: Literal["constant", "cosine"] = "constant"
    """What the learning rate does after the warm-up."""
    warmup_steps: Whole = 0
    """Steps over which the learning rate rises."""
    kl: Amount = 0.001
    """Weight of the KL penalty towards the starting model. 0 saves loading and running that model."""
    entropy: Amount = 0
    """Weight of the entropy bonus."""
    lora: None = None
    """Only `null`: every weight is trained."""
    micro_batch_tokens: Count = 4096
    """Tokens in one pass through the learner, which bounds its memory. A longer sequence goes alone."""
    prefix_trees: bool = True
    """Compute shared prefixes once. `false` gives the same update from padded batches."""
    deepspeed: Table = {}
    """Merged into DeepSpeed's configuration."""


class Rollout(Section):
    engine: Literal["auto", "vllm", "transformers"] = "auto"
    """`auto` takes vLLM where the installed build fits the device."""
    samples: Annotated[int, Field(ge=2)] = 8
    """Completions of each prompt. GRPO learns from the differences between them."""
    temperature: Annotated[float, Field(ge=0.01)] = 1.0
    """For sampling, and for the learner's log-probabilities. Top-p is always 1 in training."""
    max_prompt_tokens: Count = 1024
    """Longer training prompts are counted and left out."""
    max_new_tokens: Count = 512
    """A completion is cut off here."""
    vllm: Table = {}
    """Passed to `vllm.LLM`."""


class Checkpoints(Section):
    count: Count | None = None
    """This many, evenly spaced. 8 if neither key is given."""
    every: Count | None = None
    """One every so many steps, in place of `count`. The last step always has one."""

    @model_validator(mode="after")
    def _one_or_the_other(self) -> Self:
        if self.count and self.every:
            raise ValueError("give count or every, not both; checkpoints.count=null clears the first")
        return self

    def steps(self, last: int) -> set[int]:
        if self.every:
            return {*range(self.every, last, self.every), last}
        count = min(self.count or 8, last)
        return {last * number // count for number in range(1, count + 1)}


class BenchmarkSource(Section):
    data: Text
    """A file of problems, or a built-in set."""
    grader: GraderName = "auto"
    """For rows that name no grader."""
    columns: Columns | None = None
    """In place of `data.columns`."""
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


class Eval(Section):
    benchmarks: dict[Annotated[str, AfterValidator(_benchmark_name)], BenchmarkSource] = {}
    """By name: a file, a built-in set, or a table of the keys below."""
    samples: Count = 4
    """Completions of each problem, from the base model and from each checkpoint."""
    temperature: Amount = 0.6
    """0 is greedy."""
    top_p: Share = 0.95
    """Nucleus sampling."""
    max_new_tokens: Count | None = None
    """`null` means `rollout.max_new_tokens`."""
    limit: Count | None = None
    """Only the first so many problems of each benchmark, with groups kept whole."""


class Cluster(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes GPUs where Ray has them and torch was built for CUDA."""
    learners: Count = 1
    """DeepSpeed ranks, with a GPU each."""
    rollout_workers: Count = 1
    """Engines for training, with a GPU each."""
    evaluators: Whole = 0
    """Engines that evaluate while training goes on. With 0, evaluation borrows the rollout workers'."""
    tensor_parallel: Literal[1] = 1
    """Only 1: an engine has one GPU."""
    colocate: bool | None = None
    """Put each rollout worker on a learner's GPU. `null` does so only where GPUs are too few otherwise."""
    zero: Annotated[Whole, Field(le=3)] | None = None
    """ZeRO stage: 1 shards the optimiser, 2 also gradients, 3 also weights. `null` is 2 on GPUs, else 0."""


class Recipe(Section):
    model: Text
    """A hub name or a folder."""
    model_args: Table = {}
    """Passed to `from_pretrained`. vLLM gets `revision`, `trust_remote_code` and configuration changes."""
    out: Path
    """The run directory: `runs/NAME` for a recipe called NAME, unless it is given."""
    seed: Whole = 0
    """Decides the order of the data and every sample."""
    data: Data
    rewards: Rewards = Rewards()
    prompt: Prompting = Prompting()
    train: Train = Train()
    rollout: Rollout = Rollout()
    checkpoints: Checkpoints = Checkpoints()
    eval: Eval = Eval()
    guard: None = None
    """Only `null`: nothing stops or rolls back a run."""
    cluster: Cluster = Cluster()
