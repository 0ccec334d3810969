"""The recipe's `cluster` section."""

from typing import Annotated, Literal

from pydantic import Field

from cluster.recipes.fields import Count, Section, Whole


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
