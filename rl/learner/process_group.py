"""Bringing the learner's ranks together into one process group."""

import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from sampling.records.errors import UsageError

T = TypeVar("T")

# A rank may wait this long for another that is loading a model or saving a checkpoint.
_PATIENCE = timedelta(hours=1)


@dataclass(frozen=True)
class Rendezvous:
    host: str
    port: int


def open_rendezvous(host: str) -> tuple[Rendezvous, dist.TCPStore]:
    """Listen on a free port of `host` alone. The caller keeps the store alive for as long as the group.

    The socket is never closed between choosing the port and using it, so two runs cannot take the same.
    """
    listener = socket.create_server((host, 0))
    port = listener.getsockname()[1]
    store = dist.TCPStore(
        host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    return Rendezvous(host, port), store


def join_group(rendezvous: Rendezvous, rank: int, ranks: int, device: torch.device) -> None:
    """Join over NCCL on GPUs and gloo on CPUs. Call it before DeepSpeed is imported."""
    # Each rank sees only its own GPU. Left to itself, DeepSpeed would take a Mac's GPU.
    os.environ.update(LOCAL_RANK="0", RANK=str(rank), WORLD_SIZE=str(ranks), DS_ACCELERATOR=device.type)
    dist.init_process_group(
        "nccl" if device.type == "cuda" else "gloo",
        store=dist.TCPStore(rendezvous.host, rendezvous.port, timeout=_PATIENCE),
        rank=rank,
        world_size=ranks,
        timeout=_PATIENCE,
    )


def from_every_rank(function: Callable[[], T]) -> list[T]:
    """Each rank's result. What one raises, all raise, so that none is left waiting in a collective."""
    outcomes: list[Any] = [None] * dist.get_world_size()
    try:
        own = function()
    except Exception as error:
        # Not every exception survives pickling.
        told = RuntimeError(f"Rank {dist.get_rank()} failed: {error!r}")
        dist.all_gather_object(outcomes, error if isinstance(error, UsageError) else told)
        raise
    dist.all_gather_object(outcomes, own)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes
