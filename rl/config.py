"""How to learn, in a form that a driver can build without importing DeepSpeed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from rl.algorithms.methods import Algorithm


@dataclass(frozen=True)
class LoraSettings:
    """No `targets` means every linear layer but the head."""

    rank: int
    alpha: float
    targets: tuple[str, ...] = ()
    seed: int = 0


@dataclass(frozen=True)
class LearnerConfig:
    """The settings that hold for a whole run, as the recipe documents them."""

    objective: Algorithm = field(default_factory=Algorithm)
    temperature: float = 1.0
    reference: bool = True  # whether the KL to the starting model is needed
    entropy: float = 0.0
    mini_batch_prompts: int | None = None
    passes: int = 1
    lora: LoraSettings | None = None
    micro_batch_tokens: int = 4096
    prefix_trees: bool = True
    gradient_checkpointing: bool = False
    zero: int = 0
    offload: Literal["optimizer", "all"] | None = None
    offload_idle: bool = False
    deepspeed: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ContinualConfig:
    """How a stream of examples is learned. With no `lora` all the weights are, and with no `adapters` one."""

    lr: float
    lora: LoraSettings | None = None
    adapters: int | None = None


@dataclass(frozen=True)
class StepHyperparams:
    """Those that change from step to step: the learning rate, and the weights of the KL and of replay."""

    lr: float
    kl: float = 0.0
    replay: float = 0.0
