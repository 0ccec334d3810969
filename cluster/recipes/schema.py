"""The recipe's keys. Each is documented where it is declared, and docs/recipes.md is generated from that."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PlainSerializer, PlainValidator, model_validator

from cluster.recipes.consultants import Judge
from cluster.recipes.data import Data
from cluster.recipes.evaluation import Eval, Guard
from cluster.recipes.fields import Count, Section, Table, Text, Whole
from cluster.recipes.hardware import Cluster
from cluster.recipes.pairing import Reviewer, Writer
from cluster.recipes.prompting import Prompting
from cluster.recipes.rewards import Rewards
from cluster.recipes.training import Teacher, Train
from sampling.run.remote.folder import is_url


def _place(value: Any) -> Path | str:
    if not isinstance(value, str | Path) or not value:
        raise ValueError("it should be a folder or a URL")
    return value if is_url(value) else Path(value)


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
    staleness: Annotated[Whole, Field(le=16)] = 0
    """Sample ahead while the learner works, with weights up to so many steps old. 0 takes turns."""
    batch_prompts: Count | None = None
    """How many a free worker takes at a time. `null` is an even share, up to what fills an engine."""
    save_every: Count | None = None
    """Write the completions of every so many steps to `rollouts/`, for reading."""
    vllm: Table = {}
    """Passed to `vllm.LLM`."""


class Checkpoints(Section):
    STATE_SECONDS: ClassVar[int] = 600

    count: Count | None = None
    """This many, evenly spaced. 8 if neither key is given."""
    every: Count | None = None
    """One every so many steps, in place of `count`. The last step always has one."""
    best: Text | None = None
    """One of `eval.benchmarks`. The checkpoint that is most accurate on it is kept, and is `RUN:best`."""
    keep: Count | None = None
    """Delete all but so many of the newest, once they have been evaluated. `null` keeps them all."""
    state_every: Count | None = None
    """Steps between saves of the state alone, for resuming. `null` saves it about every 10 minutes."""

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


class Track(Section):
    tensorboard: bool = False
    """Write the metrics to `tensorboard/` in the run. It needs the `tensorboard` extra."""
    wandb: Table | None = None
    """Send them to Weights & Biases: `{}`, or arguments for `wandb.init`. It needs the `wandb` extra."""


class Recipe(Section):
    UNUSED: ClassVar[frozenset[str]] = frozenset()  # sections that its own job has no use for

    model: Text
    """A hub name, or a folder, which may be at a URL."""
    model_args: Table = {}
    """Passed to `from_pretrained`. vLLM gets `revision`, `trust_remote_code` and configuration changes."""
    out: Annotated[Path | str, PlainValidator(_place), PlainSerializer(str, when_used="json")]
    """The run directory: a folder or an fsspec URL. By default `runs/NAME`, for a recipe called NAME."""
    seed: Annotated[Whole, Field(lt=2**63)] = 0
    """Decides the order of the data and every sample."""
    data: Data
    rewards: Rewards = Rewards()
    prompt: Prompting = Prompting()
    train: Train = Train()
    rollout: Rollout = Rollout()
    checkpoints: Checkpoints = Checkpoints()
    eval: Eval = Eval()
    guard: Guard | None = None
    """[Watches for damage](guard.md) during training: a table of the keys below."""
    teacher: Teacher | None = None
    """Where sft and distill get their replies: a table of the keys below."""
    judge: Judge | None = None
    """Who marks the replies in [`eval --protocol brokenarxiv`](brokenarxiv.md): a table of the keys below."""
    writer: Writer | None = None
    """Edits theorems for [`pairs`](pairs.md), or writes [facts and questions](facts.md): a table as below."""
    reviewer: Reviewer | None = None
    """The model that checks its work: a table of the keys below."""
    track: Track = Track()
    cluster: Cluster = Cluster()

    @model_validator(mode="before")
    @classmethod
    def _its_own_teacher(cls, raw: Any) -> Any:
        teacher = raw.get("teacher") if isinstance(raw, dict) else None
        if isinstance(teacher, dict) and "model" in raw and not teacher.get("url"):
            return raw | {"teacher": {"model": raw["model"]} | teacher}
        return raw

    def grader(self, own: str) -> str:
        """What to read a file with, where the recipe or the command says `own`."""
        return own

    @property
    def rolls_back(self) -> bool:
        return self.guard is not None and self.guard.on_regression == "rollback"

    def as_guard(self) -> Self:
        """With the guard's benchmarks in place of `eval`'s, and all of their problems."""
        changes = {"benchmarks": self.guard.benchmarks if self.guard else {}, "limit": None}
        return self.model_copy(update={"eval": self.eval.model_copy(update=changes)})
