"""The recipe's `train` section, and the teacher of a run that imitates."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from cluster.recipes.consultants import ModelClient
from cluster.recipes.data import Columns
from cluster.recipes.fields import Amount, Count, Section, Share, Table, Text, Whole
from rl.schedule import MOST_KL

FunctionName = Annotated[Text, Field(pattern=r"\.py:\w+$")]

IMITATING = ("sft", "distill")
_METHOD_DEFAULTS: dict[str, dict[str, float]] = {
    "dapo": {"kl": 0, "resample": 3, "overlong_buffer": 0.2},
    **{method: {"kl": 0} for method in IMITATING},
}
_ONLY_WITH_REWARDS = ("clip", "mismatch_correction", "resample", "overlong_buffer", "advantage", "loss")


def _around_one(bounds: tuple[float, float]) -> tuple[float, float]:
    if not bounds[0] < 1 < bounds[1]:
        raise ValueError("give the least and the greatest ratio, as in [0.8, 1.28]")
    return bounds


class Lora(Section):
    rank: Annotated[Count, Field(le=512)] = 16
    """The rank of each layer's update."""
    alpha: Annotated[Amount, Field(gt=0)] | None = None
    """The update is scaled by alpha / rank. `null` is twice the rank."""
    targets: list[Text] = []
    """Names of linear layers, such as `q_proj`. None means all but the output head."""


class Replay(Section):
    data: Annotated[list[Text], Field(min_length=1)]
    """General data to go on imitating. Rows with no reply get the starting model's own."""
    columns: Columns = {}
    """As `data.columns`, for these files."""
    reply: Text | None = None
    """As `data.reply`, for these files."""
    rows_per_step: Count = 8
    """Replayed in each step."""
    weight: Amount = 1
    """Of their cross-entropy in the loss. With 0, replay begins when the guard first rolls back."""


class Train(Section):
    method: Literal["grpo", "dr_grpo", "dapo", "rloo", "gspo", "cispo", "sft", "distill"] = "grpo"
    """The [training method](methods.md)."""
    steps: Count | None = 100
    """Batches in all."""
    epochs: Annotated[Amount, Field(gt=0)] | None = None
    """Times through the data, in place of `steps`."""
    prompts_per_step: Count = 32
    """Prompts in a step, over all ranks."""
    mini_batch_prompts: Count | None = None
    """Prompts in one update. `null` makes one update of the whole step."""
    passes: Count = 1
    """Times through a step's mini-batches."""
    lr: Amount = 1e-6
    """AdamW's peak learning rate."""
    schedule: Literal["constant", "cosine", "linear"] = "constant"
    """What the learning rate does after the warm-up."""
    warmup_steps: Whole = 0
    """Steps over which the learning rate rises."""
    warmup_share: Annotated[Amount, Field(le=1)] = 0
    """The same as a share of all the steps."""
    kl: Amount = 0.001
    """Weight of the KL to the starting model, which 0 saves running. 0 for dapo, sft and distill."""
    kl_target: Annotated[Amount, Field(gt=0)] | None = None
    """A KL, for each token, to hold the run near by raising that weight."""
    entropy: Amount = 0
    """Weight of the entropy bonus."""
    clip: Annotated[tuple[Amount, Amount], AfterValidator(_around_one)] | None = None
    """The least and the greatest ratio, in place of the method's own."""
    mismatch_correction: bool = False
    """Weigh each token by the learner's probability over the engine's, up to 2."""
    resample: Annotated[Whole, Field(le=100)] = 0
    """Further batches that a step may sample, to replace rollouts with equal rewards. 3 for dapo."""
    overlong_buffer: Annotated[Amount, Field(le=1)] = 0
    """The last share of `rollout.max_new_tokens`, over which the reward falls by 1. 0.2 for dapo."""
    advantage: FunctionName | None = None
    """`file.py:function`, in place of the method's advantages."""
    loss: FunctionName | None = None
    """`file.py:function`, in place of the method's policy term."""
    lora: Lora | None = None
    """Train an adapter, and not the weights: a table of the keys below, or `{}`."""
    replay: Replay | None = None
    """A table of the keys below."""
    micro_batch_tokens: Count | None = None
    """Tokens in one pass through the learner, which bounds its memory. A longer sequence goes alone. `null`
    [is chosen to fit](placement.md#settings-that-are-chosen), and is 4096 on CPUs."""
    prefix_trees: bool = True
    """Compute shared prefixes once. `false` gives the same update from padded batches."""
    gradient_checkpointing: bool | None = None
    """Recompute each layer in the backward pass: less memory, more time and the same update. `null` is chosen
    to fit."""
    offload_idle: bool | None = None
    """Keep the optimiser in main memory between updates, and the KL reference between passes, which leaves
    their room to activations and to the engine. `null` is chosen to fit."""
    offload: Literal["optimizer", "all"] | None = None
    """Keep and step the optimiser in main memory (ZeRO 1 to 3), or keep the weights there as well (ZeRO 3).
    `null` does so only if nothing else fits."""
    deepspeed: Table = {}
    """Merged into DeepSpeed's configuration."""

    @property
    def imitates(self) -> bool:
        return self.method in IMITATING

    def steps_over(self, rows: int) -> int:
        return self.steps or math.ceil((self.epochs or 0) * rows / self.prompts_per_step)

    @model_validator(mode="before")
    @classmethod
    def _dependent_defaults(cls, raw: Any) -> Any:
        if not isinstance(raw, dict):
            return raw
        by_epochs = {"steps": None} if raw.get("epochs") else {}
        return _METHOD_DEFAULTS.get(str(raw.get("method")), {}) | by_epochs | raw

    @model_validator(mode="after")
    def _work_together(self) -> Self:
        if bool(self.steps) == bool(self.epochs):
            raise ValueError("give either steps or epochs")
        if self.warmup_steps and self.warmup_share:
            raise ValueError("give warmup_steps or warmup_share, not both")
        if self.prompts_per_step % (self.mini_batch_prompts or 1):
            raise ValueError("mini_batch_prompts must divide prompts_per_step")
        if self.kl_target and not self.kl:
            raise ValueError("kl_target multiplies kl, so give a kl above 0")
        if self.kl_target and self.kl >= MOST_KL:
            raise ValueError(f"kl_target raises kl as far as {MOST_KL:g}, so give a kl below that")
        if self.clip and self.loss:
            raise ValueError("your own loss does its own clipping; drop clip")
        if self.imitates and (used := [key for key in _ONLY_WITH_REWARDS if getattr(self, key)]):
            raise ValueError(f"{self.method} imitates given replies, so it has no use for {used[0]}")
        return self


def without_method_defaults(train: dict[str, Any]) -> dict[str, Any]:
    """A saved recipe spells out its method's defaults, which another method must not inherit."""
    usual = {key: Train.model_fields[key].default for own in _METHOD_DEFAULTS.values() for key in own}
    usual |= _METHOD_DEFAULTS.get(str(train.get("method")), {})
    return {key: own for key, own in train.items() if key not in usual or own != usual[key]}


class Teacher(ModelClient):
    model: Text
    """Whose right answers to imitate: a [SOURCE](sources.md), or a name at `url`. By default, `model`."""
    samples: Count = 4
    """Replies drawn for each problem, and for distill from each checkpoint."""
    keep: Count = 1
    """The most right replies of one problem to train on."""
    temperature: Amount = 0.6
    """0 is greedy."""
    top_p: Share = 0.95
    """Nucleus sampling."""
    checkpoints: Annotated[Count, Field(ge=2)] = 8
    """For distill: how many of the newest checkpoints make the pool."""
    anchors: Amount = 1
    """For distill: problems that the last checkpoint still solves, to rehearse for each that it forgot."""
