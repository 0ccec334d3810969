"""The recipe's `cluster` section."""

from typing import Annotated, Literal

from pydantic import Field

from cluster.recipes.fields import Count, Section, Whole


class Cluster(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes GPUs where Ray has them and torch was built for CUDA."""
    learners: Count | None = None
    """DeepSpeed ranks, with a GPU each. `null` suits the free GPUs, and is 1 on CPUs."""
    rollout_workers: Count | None = None
    """Engines for training. `null` suits the free GPUs, and is 1 on CPUs."""
    evaluators: Whole = 0
    """Engines that evaluate while training goes on. With 0, evaluation borrows the rollout workers'."""
    tensor_parallel: Count = 1
    """The GPUs of each engine, which are on one node."""
    colocate: bool | None = None
    """Put rollout workers on the learners' GPUs. `null` [decides by itself](placement.md#defaults)."""
    weight_transfer: Literal["auto", "store", "broadcast", "ipc"] = "auto"
    """How weights reach the engines. `auto` is `store` on CPUs, `ipc` on shared GPUs, else `broadcast`."""
    wait_seconds: Count | None = None
    """How long to wait for GPUs to come free or nodes to join. `null` is 45, or 900 with an autoscaler."""
    zero: Annotated[Whole, Field(le=3)] | None = None
    """ZeRO stage: 1 shards the optimiser, 2 also gradients, 3 also weights. `null` is 2 or 3 on
    GPUs, chosen to fit, and 0 on CPUs."""
    check_fit: bool = True
    """Refuse a run that [the plan](placement.md#plan) says would not fit in memory or on disk."""
