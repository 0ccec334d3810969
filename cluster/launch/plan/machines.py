"""The hardware to plan for: what the command line describes, this machine, or the nodes of a cluster."""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from cluster.launch.placement import ClusterNode, describe_gpus
from cluster.launch.plan.budget import GIB, format_bytes
from sampling.gpus import check_gpus
from sampling.records.errors import UsageError

_DEFAULT_GPU_BYTES = 80 * GIB
# The share of a GPU that is planned for. The rest is for fragmentation, and for what the driver reserves.
_USABLE_SHARE = 0.95
# What a process that measures free memory takes of it.
_CUDA_CONTEXT_BYTES = GIB


@dataclass(frozen=True)
class Machines:
    """The hardware of a cluster whose nodes are taken to be alike. Sizes are in bytes."""

    gpus: tuple[int, ...]  # the number on each node
    gpu_memory: float  # of one GPU
    main_memory: int | None = None  # of one node, if known
    scratch_disk: int | None = None  # free in a node's TMPDIR, if known
    gpu_taken: float = 0  # what other programs hold of one GPU
    # Machines that are measured, and not just described, have this process's libraries, and its disk for the
    # run directory.
    are_measured: bool = False
    is_this_one: bool = False

    @property
    def gpu_room(self) -> float:
        """The bytes of each GPU that a plan may use."""
        return _USABLE_SHARE * self.gpu_memory - self.gpu_taken

    @property
    def nodes(self) -> list[ClusterNode]:
        """The nodes as `place` takes them, with every GPU free."""
        return [ClusterNode(gpus, gpus) for gpus in self.gpus]

    def __str__(self) -> str:
        gpus = (
            f"{describe_gpus(self.gpus)} with {format_bytes(self.gpu_memory)}" if any(self.gpus) else "no GPU"
        )
        each = " each" if sum(self.gpus) > 1 else ""
        taken = f", of which other programs hold {format_bytes(self.gpu_taken)}" if self.gpu_taken else ""
        return gpus + each + taken


def find_machines(gpus: str | None, gpu_memory: float | None) -> Machines:
    """Return the machines that `--gpus` and `--gpu-memory` (in GiB) describe. By default, this one."""
    if gpu_memory is not None and not 0 < gpu_memory < 4096:
        raise UsageError(f"--gpu-memory is {gpu_memory:g}. Give the gigabytes of one GPU, such as 80.")
    size = gpu_memory and gpu_memory * GIB
    if gpus is not None:
        match = re.fullmatch(r"(?:(?P<nodes>[1-9]\d{0,2}) ?[xX×] ?)?(?P<gpus>\d{1,2})", gpus)
        if not match:
            raise UsageError(f"--gpus is {gpus!r}. Give the GPUs of one node, as in 8, or nodes too: 4x8.")
        return Machines((int(match["gpus"]),) * int(match["nodes"] or 1), size or _DEFAULT_GPU_BYTES)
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


class NodeProbe:
    """An actor that measures its node and its GPUs. It holds memory on them until it is killed."""

    def measure(self, triton: bool) -> Machines:
        """Measure this node, including what other programs hold of its fullest GPU."""
        machine = this_machine(with_gpus=True, triton=triton)
        used = [total - free for free, total in map(torch.cuda.mem_get_info, range(sum(machine.gpus)))]
        return replace(machine, gpu_taken=max(0, max(used) - _CUDA_CONTEXT_BYTES), is_this_one=False)


def combine_nodes(machines: list[Machines]) -> Machines:
    """Combine the measured nodes into one cluster, which has the least memory and disk of any of them."""
    return replace(
        min(machines, key=lambda machine: machine.gpu_room),
        gpus=tuple(sum(machine.gpus) for machine in machines),
        main_memory=min(machine.main_memory or 0 for machine in machines),
        scratch_disk=min(machine.scratch_disk or 0 for machine in machines),
    )


def _main_memory() -> int:
    """Return the bytes of main memory, or a container's limit if that is lower."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):  # no cgroup, or one whose limit is "max"
        return min(physical, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return physical
