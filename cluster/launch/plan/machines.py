"""The hardware to plan for: what the command line describes, this machine, or the nodes of a cluster."""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from cluster.launch.nodes import Node, describe_gpus
from cluster.launch.plan.budget import GIB, readable
from sampling.gpus import check_gpus
from sampling.records.errors import UsageError

_USUAL_GPU = 80 * GIB
# The share of a GPU that is planned for. The rest is for fragmentation, and for what the driver reserves.
_USABLE = 0.95
# What a process that measures free memory takes of it.
_CUDA_CONTEXT = GIB


@dataclass(frozen=True)
class Machines:
    """`gpus` are by node, and sizes in bytes. `gpu_taken` is what other programs hold of a GPU.

    Machines that `are_measured`, and not just described, have this process's libraries, and its disk for the
    run directory. `main_memory` and `scratch_disk` are None where they are not known.
    """

    gpus: tuple[int, ...]
    gpu_memory: float
    main_memory: int | None = None
    scratch_disk: int | None = None
    gpu_taken: float = 0
    are_measured: bool = False
    is_this_one: bool = False

    @property
    def gpu_room(self) -> float:
        return _USABLE * self.gpu_memory - self.gpu_taken

    @property
    def nodes(self) -> list[Node]:
        return [Node(gpus, gpus) for gpus in self.gpus]

    def __str__(self) -> str:
        gpus = f"{describe_gpus(self.gpus)} with {readable(self.gpu_memory)}" if any(self.gpus) else "no GPU"
        each = " each" if sum(self.gpus) > 1 else ""
        return (
            gpus
            + each
            + (f", of which other programs hold {readable(self.gpu_taken)}" * bool(self.gpu_taken))
        )


def find_machines(gpus: str | None, gpu_memory: float | None) -> Machines:
    """Return the machines of `--gpus` and `--gpu-memory`."""
    if gpu_memory is not None and not 0 < gpu_memory < 4096:
        raise UsageError(f"--gpu-memory is {gpu_memory:g}. Give the gigabytes of one GPU, such as 80.")
    size = gpu_memory and gpu_memory * GIB
    if gpus is not None:
        if not (found := re.fullmatch(r"(?:([1-9]\d{0,2}) ?[xX×] ?)?(\d{1,2})", gpus)):
            raise UsageError(f"--gpus is {gpus!r}. Give the GPUs of one node, as in 8, or nodes too: 4x8.")
        return Machines((int(found[2]),) * int(found[1] or 1), size or _USUAL_GPU)
    here = this_machine(with_gpus=torch.cuda.device_count() > 0)
    if size and not any(here.gpus):
        raise UsageError("This machine has no GPU, so --gpu-memory needs --gpus too, as in --gpus 8.")
    return replace(here, gpu_memory=size or here.gpu_memory)


def this_machine(with_gpus: bool, triton: bool = False) -> Machines:
    """Measure this machine, without taking any GPU memory. Raises `UsageError` if its GPUs do not work."""
    if with_gpus:
        check_gpus(triton)
    cards = range(torch.cuda.device_count() if with_gpus else 0)
    gpu_memory = min((torch.cuda.get_device_properties(card).total_memory for card in cards), default=0)
    scratch_disk = shutil.disk_usage(tempfile.gettempdir()).free
    return Machines(
        (len(cards),), gpu_memory, _main_memory(), scratch_disk, are_measured=True, is_this_one=True
    )


class Probe:
    """An actor that measures its node and its GPUs. It holds memory on them until it is killed."""

    def measure(self, triton: bool) -> Machines:
        machine = this_machine(with_gpus=True, triton=triton)
        used = [total - free for free, total in map(torch.cuda.mem_get_info, range(sum(machine.gpus)))]
        return replace(machine, gpu_taken=max(0, max(used) - _CUDA_CONTEXT), is_this_one=False)


def least_of(machines: list[Machines]) -> Machines:
    """Combine the measured nodes into one cluster, which has the least memory and disk of any of them."""
    return replace(
        min(machines, key=lambda machine: machine.gpu_room),
        gpus=tuple(sum(machine.gpus) for machine in machines),
        main_memory=min(machine.main_memory or 0 for machine in machines),
        scratch_disk=min(machine.scratch_disk or 0 for machine in machines),
    )


def _main_memory() -> int:
    """A container may have less than its host."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):  # no cgroup, or one whose limit is "max"
        return min(physical, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return physical
