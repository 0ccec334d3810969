"""The learner ranks' `torch.distributed` process group: joining it, and gathering values across it.

Importing this file does not import DeepSpeed, which must wait until `join_group` has run.
"""

import os
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from sampling.records.errors import UsageError

T = TypeVar("T")

# A rank may wait this long for another that is loading a model or saving a checkpoint.
_TIMEOUT = timedelta(hours=1)


@dataclass(frozen=True)
class Rendezvous:
    """The address of the `TCPStore` through which the members of a process group find each other."""

    host: str
    port: int


def open_rendezvous(host: str) -> tuple[Rendezvous, dist.TCPStore]:
    """Start a store on a free port of `host` alone. The caller must keep it alive as long as the group.

    The socket is never closed between choosing the port and using it, so two runs cannot take the same.
    """
    listener = socket.create_server((host, 0))
    port = listener.getsockname()[1]
    store = dist.TCPStore(
        host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    return Rendezvous(host, port), store


def join_group(rendezvous: Rendezvous, rank: int, ranks: int, device: torch.device) -> None:
    """Join the process group, over NCCL on GPUs and gloo on CPUs. Call it before DeepSpeed is imported."""
    # Each rank sees only its own GPU. Left to itself, DeepSpeed would take a Mac's GPU.
    os.environ.update(LOCAL_RANK="0", RANK=str(rank), WORLD_SIZE=str(ranks), DS_ACCELERATOR=device.type)
    dist.init_process_group(
        "nccl" if device.type == "cuda" else "gloo",
        store=dist.TCPStore(rendezvous.host, rendezvous.port, timeout=_TIMEOUT),
        rank=rank,
        world_size=ranks,
        timeout=_TIMEOUT,
    )


def from_every_rank(function: Callable[[], T]) -> list[T]:
    """Call `function` on every rank, and return all the results in order of rank.

    If it raises on one rank, this raises on all, so that none is left waiting in a later collective.
    """
    outcomes: list[Any] = [None] * dist.get_world_size()
    try:
        result = function()
    except Exception as error:
        picklable = RuntimeError(f"Rank {dist.get_rank()} failed: {error!r}")
        dist.all_gather_object(outcomes, error if isinstance(error, UsageError) else picklable)
        raise
    dist.all_gather_object(outcomes, result)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes


def gathered(tensors: list[torch.Tensor]) -> AbstractContextManager[None]:
    """Return a context in which tensors that ZeRO-3 has sharded are whole. Every rank must enter it.

    If none is sharded it does nothing, and needs neither DeepSpeed nor a process group.
    """
    if not any(hasattr(tensor, "ds_id") for tensor in tensors):
        return nullcontext()
    import deepspeed

    return deepspeed.zero.GatheredParameters(tensors)
