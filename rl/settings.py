"""How to learn, in a form that a driver can build without importing DeepSpeed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Learning:
    """The learner's settings, as the recipe documents them."""

    temperature: float = 1.0
    kl: float = 0.001
    entropy: float = 0.0
    micro_batch_tokens: int = 4096
    prefix_trees: bool = True
    zero: int = 0
    deepspeed: Mapping[str, Any] = field(default_factory=dict)
