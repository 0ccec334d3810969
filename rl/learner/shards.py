"""Finding this rank's part of each trained parameter inside DeepSpeed, to save, load or offload it.

DeepSpeed's `safe_get_full_*` and `safe_set_full_*` will not do: they know nothing of stage 0, fail before
Adam's first step, and at stage 3 cannot set a parameter whose size the number of ranks does not divide.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
import torch.distributed as dist
from deepspeed import DeepSpeedEngine
from deepspeed.accelerator import get_accelerator
from torch import Tensor

_MOMENTS = ("exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class ParameterShard:
    """The part of one flattened parameter that this rank optimises, as views of DeepSpeed's own tensors.

    Attributes:
        shape: The shape of the whole parameter.
        held: Which of its elements this rank holds. It may be none.
        master: The fp32 tensor that Adam steps, which may hold other parameters' elements too.
        offset: Where the held elements begin in `master`.
        adam: Adam's state for `master`, which is empty until its first step.
        working: The flat weights that the forward pass uses.
        working_start: The element of the parameter with which `working` begins.
    """

    shape: tuple[int, ...]
    held: range
    master: Tensor
    offset: int
    adam: dict[str, Tensor]
    working: Tensor
    working_start: int = 0

    @property
    def steps(self) -> int:
        """How many steps Adam has taken on these weights."""
        return int(self.adam.get("step", 0))

    @property
    def tensors(self) -> list[Tensor]:
        """The master weights, followed by Adam's two moments once it has them."""
        moments = [self.adam[moment] for moment in _MOMENTS] if self.adam else []
        return [self.master, *moments]

    def read(self, span: range) -> Tensor:
        """Copy a span of the held elements to the CPU, as rows of weights and Adam's two moments.

        The shape is [3, len(span)], or [1, len(span)] before Adam's first step.
        """
        start = self.offset + span.start - self.held.start
        rows = self._flat_tensors() if self.steps else self._flat_tensors()[:1]
        return torch.stack([row[start : start + len(span)].cpu() for row in rows]).float()

    def write(self, span: range, values: Tensor) -> None:
        """Copy in whatever this rank holds of `values`, which some rank's `read(span)` returned.

        Moments that `values` lacks become 0. It is all done in place, because DeepSpeed keeps views.
        """
        _copy_overlap(self.working, self.working_start, values[0], span.start)
        for index, row in enumerate(self._flat_tensors()):
            source = values[index] if index < len(values) else values.new_zeros(()).expand(len(span))
            _copy_overlap(row.narrow(0, self.offset, len(self.held)), self.held.start, source, span.start)

    def make_moments(self) -> None:
        """Give Adam the state that it would make at its first step, unless it has one."""
        if not self.adam:
            # Fused Adam wants its count in fp32, on the device of the weights.
            self.adam["step"] = self.master.new_zeros((), dtype=torch.float32)
            self.adam.update({moment: torch.zeros_like(self.master) for moment in _MOMENTS})

    def set_steps(self, steps: int) -> None:
        """Set Adam's step count. If that is above 0, Adam is also given moments for `write` to fill."""
        if steps:
            self.make_moments()
        if self.adam:
            self.adam["step"].fill_(steps)

    def map_tensors(self, view: Callable[[Tensor], Tensor]) -> Self:
        """Return this shard with `view` applied to the master weights and to Adam's state."""
        if not self.adam:  # `set_steps` must be able to give the optimiser itself its moments
            return self
        adam = {key: view(tensor) for key, tensor in self.adam.items()}
        return replace(self, master=view(self.master), adam=adam)

    def _flat_tensors(self) -> list[Tensor]:
        return [tensor.detach().view(-1) for tensor in self.tensors]


def locate_shards(engine: DeepSpeedEngine, parameters: Mapping[str, Tensor]) -> dict[str, ParameterShard]:
    """Return this rank's shard of each parameter, by name. At stage 0, a shard is the whole parameter.

    `parameters` must be those that the engine's Adam was given, in the same order.
    """
    if engine.zero_optimization_stage() == 3:
        return {name: _stage3_shard(engine, parameter) for name, parameter in parameters.items()}
    return {
        name: _shard_below_stage3(engine, parameter, index)
        for index, (name, parameter) in enumerate(parameters.items())
    }


@contextmanager
def overwriting_shards(engine: DeepSpeedEngine) -> Iterator[None]:
    """Return a context in which shards may be written. Every rank must enter it.

    Stage 3 keeps some parameters gathered, and without this those copies would go stale.
    """
    sharded = engine.zero_optimization_partition_weights()
    if sharded:
        engine.optimizer.checkpoint_event_prologue()
    yield
    get_accelerator().synchronize()  # DeepSpeed gathers on streams of its own
    if sharded:
        engine.optimizer.checkpoint_event_epilogue()


def _stage3_shard(engine: DeepSpeedEngine, parameter: Any) -> ParameterShard:
    """Locate a shard at stage 3, which cuts every parameter into equal parts, one for each rank."""
    zero, shape = engine.optimizer, tuple(parameter.ds_shape)
    group, offset, size = zero.grad_position[zero.get_param_id(parameter)]
    master, start = zero.fp32_partitioned_groups_flat[group], size * dist.get_rank()
    held = range(start, min(start + size, math.prod(shape)))  # the rest is padding
    adam_state = engine.basic_optimizer.state[master]
    return ParameterShard(shape, held, master, offset, adam_state, parameter.ds_tensor.detach(), start)


def _shard_below_stage3(engine: DeepSpeedEngine, parameter: Any, index: int) -> ParameterShard:
    """Locate a shard at stages 0 to 2, where DeepSpeed has put its master weights in Adam's group.

    Stage 0 has one for each parameter. Stages 1 and 2 have one flat partition of all the parameters.
    """
    adam = engine.basic_optimizer
    masters = adam.param_groups[0]["params"]
    if engine.zero_optimization_stage() == 0:
        master, held, offset = masters[index], range(parameter.numel()), 0
    elif mapping := parameter._hp_mapping:
        fragment = mapping.lp_fragment_address
        held = range(fragment.start, fragment.start + fragment.numel)
        master, offset = masters[0], mapping.hp_fragment_address.start
    else:  # all of it is on other ranks
        master, held, offset = masters[0], range(0), 0
    working = parameter.data.view(-1)
    return ParameterShard(tuple(parameter.shape), held, master, offset, adam.state[master], working)


def _copy_overlap(target: Tensor, target_start: int, source: Tensor, source_start: int) -> None:
    """Copy the elements that two runs of one flat parameter have in common, given where each starts."""
    start = max(target_start, source_start)
    size = min(target_start + len(target), source_start + len(source)) - start
    if size > 0:
        target.narrow(0, start - target_start, size).copy_(source.narrow(0, start - source_start, size))
