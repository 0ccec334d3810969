"""The hardware to plan for: what the command line describes, or else this machine."""

import os
import re
from dataclasses import dataclass

import torch

from cluster.nodes import Node, describe_gpus
from cluster.planning.budget import GIB, readable
from sampling.records.errors import UsageError

_USUAL_GPU = 80 * GIB


@dataclass(frozen=True)
class Machines:
    """`gpus` are by node. Sizes are in bytes, and `main_memory` is known only of this machine."""

    gpus: tuple[int, ...]
    gpu_memory: float
    main_memory: int | None = None

    @property
    def are_here(self) -> bool:
        return self.main_memory is not None

    @property
    def nodes(self) -> list[Node]:
        return [Node(gpus, gpus) for gpus in self.gpus]

    def __str__(self) -> str:
        gpus = f"{describe_gpus(self.gpus)} with {readable(self.gpu_memory)}" if any(self.gpus) else "no GPU"
        each = " each" if sum(self.gpus) > 1 else ""
        return f"this machine, which has {gpus}{each}" if self.are_here else f"{gpus}{each}"


def find_machines(gpus: str | None, gpu_memory: float | None) -> Machines:
    """From `--gpus` and `--gpu-memory`."""
    if gpu_memory is not None and not 0 < gpu_memory < 4096:
        raise UsageError(f"--gpu-memory is {gpu_memory:g}. Give the gigabytes of one GPU, such as 80.")
    size = gpu_memory and gpu_memory * GIB
    if gpus is not None:
        if not (found := re.fullmatch(r"(?:([1-9]\d{0,2}) ?[xX×] ?)?(\d{1,2})", gpus)):
            raise UsageError(f"--gpus is {gpus!r}. Give the GPUs of one node, as in 8, or nodes too: 4x8.")
        return Machines((int(found[2]),) * int(found[1] or 1), size or _USUAL_GPU)
    own = [torch.cuda.get_device_properties(gpu).total_memory for gpu in range(torch.cuda.device_count())]
    if size and not own:
        raise UsageError("This machine has no GPU, so --gpu-memory needs --gpus too, as in --gpus 8.")
    main_memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return Machines((len(own),), size or min(own, default=0), main_memory)
