"""Where DeepSpeed keeps this rank's part of each trained parameter, at each ZeRO stage.

Its `safe_get_full_*` and `safe_set_full_*` will not do: they know nothing of stage 0, fail before Adam's
first step, and at stage 3 cannot set a parameter whose size the number of ranks does not divide.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.distributed as dist
from deepspeed import DeepSpeedEngine
from deepspeed.accelerator import get_accelerator
from torch import Tensor

_MOMENTS = ("exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class Shard:
    """The elements `held` of a flattened parameter. They begin at `offset` in `master`, which Adam steps."""

    shape: tuple[int, ...]
    held: range
    master: Tensor
    offset: int
    adam: dict[str, Tensor]  # its state for `master`, empty until the first step
    working: Tensor  # the flat weights of the forward pass, which begin with the element `working_start`
    working_start: int = 0

    @property
    def steps(self) -> int:
        return int(self.adam.get("step", 0))

    def read(self, span: range) -> Tensor:
        """Weights and Adam's two moments as [3, len(span)], or before any step the weights as [1, …]."""
        start = self.offset + span.start - self.held.start
        rows = self._rows() if self.steps else self._rows()[:1]
        return torch.stack([row[start : start + len(span)].cpu() for row in rows]).float()

    @property
    def tensors(self) -> list[Tensor]:
        """The master weights, and Adam's moments once it has them."""
        return [self.master, *(self.adam[moment] for moment in _MOMENTS if self.adam)]

    def make_moments(self) -> None:
        """Give Adam the state that it would make at its first step, unless it has one."""
        if not self.adam:
            # Fused Adam wants its count in fp32, on the device of the weights.
            self.adam["step"] = self.master.new_zeros((), dtype=torch.float32)
            self.adam.update({moment: torch.zeros_like(self.master) for moment in _MOMENTS})

    def map_tensors(self, view: Callable[[Tensor], Tensor]) -> "Shard":
        """Return this shard with `view` applied to the master weights and to Adam's state."""
        if not self.adam:  # `restart` must be able to give the optimiser itself its moments
            return self
        return replace(self, master=view(self.master), adam={key: view(t) for key, t in self.adam.items()})

    def restart(self, steps: int) -> None:
        """Set Adam's count, giving it the moments that it would otherwise make at its first step."""
        if steps:
            self.make_moments()
        if self.adam:
            self.adam["step"].fill_(steps)

    def write(self, span: range, values: Tensor) -> None:
        """Take what this rank holds of another's `read`. It is in place, as DeepSpeed keeps views."""
        _copy_overlap(self.working, self.working_start, values[0], span.start)
        for n, row in enumerate(self._rows()):
            source = values[n] if n < len(values) else values.new_zeros(()).expand(len(span))
            _copy_overlap(row.narrow(0, self.offset, len(self.held)), self.held.start, source, span.start)

    def _rows(self) -> list[Tensor]:
        return [tensor.detach().view(-1) for tensor in self.tensors]


def locate(engine: DeepSpeedEngine, parameters: Mapping[str, Tensor]) -> dict[str, Shard]:
    """`parameters` are those that the engine's Adam was given, in order. At stage 0 each is held whole."""
    return {name: _shard(engine, own, index) for index, (name, own) in enumerate(parameters.items())}


@contextmanager
def rewriting(engine: DeepSpeedEngine) -> Iterator[None]:
    """Stage 3 keeps some parameters gathered, and those copies would go stale. Every rank must enter it."""
    sharded = engine.zero_optimization_partition_weights()
    if sharded:
        engine.optimizer.checkpoint_event_prologue()
    yield
    get_accelerator().synchronize()  # DeepSpeed gathers on streams of its own
    if sharded:
        engine.optimizer.checkpoint_event_epilogue()


def on_nvme(engine: DeepSpeedEngine) -> bool:
    """Whether `train.deepspeed` has moved shards out of memory, where `locate` cannot find them."""
    parts = engine.zero_offload_optimizer(), engine.zero_offload_param()
    return any(part is not None and part.device == "nvme" for part in parts)


def _shard(engine: DeepSpeedEngine, parameter: Any, index: int) -> Shard:
    adam, stage = engine.basic_optimizer, engine.zero_optimization_stage()
    if stage == 3:
        zero, shape = engine.optimizer, tuple(parameter.ds_shape)
        group, offset, size = zero.grad_position[zero.get_param_id(parameter)]
        master, start = zero.fp32_partitioned_groups_flat[group], size * dist.get_rank()
        held = range(start, min(start + size, math.prod(shape)))  # the rest is padding
        return Shard(shape, held, master, offset, adam.state[master], parameter.ds_tensor.detach(), start)

    # DeepSpeed has put its master weights in Adam's group: one for each parameter, or one flat partition.
    master = adam.param_groups[0]["params"][0 if stage else index]
    held, offset = range(0 if stage else parameter.numel()), 0
    if stage and (mapping := parameter._hp_mapping):
        part, offset = mapping.lp_fragment_address, mapping.hp_fragment_address.start
        held = range(part.start, part.start + part.numel)
    return Shard(tuple(parameter.shape), held, master, offset, adam.state[master], parameter.data.view(-1))


def _copy_overlap(target: Tensor, target_start: int, source: Tensor, source_start: int) -> None:
    start = max(target_start, source_start)
    size = min(target_start + len(target), source_start + len(source)) - start
    if size > 0:
        target.narrow(0, start - target_start, size).copy_(source.narrow(0, start - source_start, size))
