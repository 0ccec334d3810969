"""All that the learner needs from DeepSpeed, alike for ZeRO stages 0 to 3."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from torch import Tensor

from rl.config import LearnerConfig
from rl.learner import native_state, shards, state
from rl.learner.offload import Offloaded
from sampling.records.errors import UsageError

_MAX_GRAD_NORM = 1.0
_WEIGHT_DECAY = 0.01

# On a CPU, DeepSpeed would compile this collective at start-up, which takes a C++ compiler and half a
# minute. gloo does the same job.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


class ZeroOptimiser:
    """AdamW on fp32 master weights, with gradients summed over micro-batches and ranks, then clipped."""

    def __init__(self, module: torch.nn.Module, learning: LearnerConfig) -> None:
        self._trained = {name: own for name, own in module.named_parameters() if own.requires_grad}
        parameters = list(self._trained.values())
        for own in parameters:
            own.data = own.data.contiguous()  # the state is read and written through flat views
        self._has_frozen = len(parameters) < len(list(module.parameters()))
        self._adamw = torch.optim.AdamW(parameters, lr=0, weight_decay=_WEIGHT_DECAY, fused=True)
        config = _merged(
            _config(module, learning) | {"gradient_clipping": _MAX_GRAD_NORM}, learning.deepspeed
        )
        # At stage 0 in fp32, DeepSpeed neither reports the norm nor skips a non-finite gradient.
        self._clips_itself = not (config["zero_optimization"]["stage"] or config["bf16"]["enabled"])
        if self._clips_itself:
            self._max_norm, config["gradient_clipping"] = config["gradient_clipping"] or math.inf, 0
            self._adamw.register_step_pre_hook(lambda *_: self._clip_or_drop(parameters))
        self.engine = deepspeed.initialize(model=module, optimizer=self._adamw, config=config)[0]
        self._replicated = self.engine.zero_optimization_stage() == 0
        if self._replicated:
            # In bf16, DeepSpeed has just taken a step on zero gradients, which Adam must not count.
            self._adamw.state.clear()
            # A lone rank would copy all its gradients only to send them to itself.
            self.engine.enable_backward_allreduce = dist.get_world_size() > 1
        self._idle = Offloaded()
        if learning.offload_idle and not self.engine.zero_offload_optimizer():
            self._idle = Offloaded(self._idle_between_updates(module))

    def backward(self, loss: Tensor) -> None:
        """Add this rank's share of the step's loss. DeepSpeed averages over ranks, and we want the sum."""
        self.engine.backward(loss * dist.get_world_size(), scale_wrt_gas=False)

    def step(self, lr: float) -> float | None:
        """Update the weights. Gives the norm before clipping, or None if it was not finite: no update."""
        for group in self._adamw.param_groups:
            group["lr"] = lr
        with self._idle.on_device():
            self.engine.step()
        if not self.engine.was_step_applied():
            return None
        norm = self._norm if self._clips_itself else float(self.engine.get_global_grad_norm())
        return norm if math.isfinite(norm) else None

    def save(self, folder: Path) -> None:
        """Write this rank's part of the master weights and of Adam's state. The ranks need share no disk."""
        if shards.on_nvme(self.engine):
            native_state.save(self.engine, folder, self._has_frozen)
        else:
            state.save(self._shards(), folder, self._replicated)

    def load(self, folder: Path) -> None:
        """`folder` need hold only this rank's `state_files`."""
        if native_state.is_in(folder):
            with self._idle.on_device():
                native_state.load(self.engine, folder, self._has_frozen)
        elif shards.on_nvme(self.engine):
            raise UsageError("This state was saved without offloading to NVMe. Drop it from train.deepspeed.")
        else:
            with shards.rewriting(self.engine):
                state.load(self._shards(), folder, self._replicated, self.engine.device)

    def _shards(self) -> dict[str, shards.Shard]:
        located = shards.locate(self.engine, self._trained)
        return {name: shard.map_tensors(self._idle.on_host) for name, shard in located.items()}

    def _idle_between_updates(self, module: torch.nn.Module) -> list[Tensor]:
        """Return Adam's moments, and the master weights where the passes have weights of their own."""
        in_use = {tensor.untyped_storage() for tensor in _held_weights(module)}
        located = shards.locate(self.engine, self._trained).values()
        for shard in located:
            shard.make_moments()
        return [t for shard in located for t in shard.tensors if t.untyped_storage() not in in_use]

    def _clip_or_drop(self, parameters: list[torch.nn.Parameter]) -> None:
        self._norm = float(torch.nn.utils.clip_grad_norm_(parameters, self._max_norm))
        if not math.isfinite(self._norm):
            self._adamw.zero_grad(set_to_none=True)


def frozen(module: torch.nn.Module, learning: LearnerConfig) -> tuple[torch.nn.Module, Offloaded]:
    """Return the module for inference alone, and the weights to bring to the device before it runs.

    It is sharded over the ranks at stage 3, and otherwise whole.
    """
    module.requires_grad_(False)
    if learning.zero == 3:
        module = deepspeed.initialize(model=module, config=_config(module, learning))[0]
    if not learning.offload_idle or learning.offload == "all":
        return module, Offloaded()
    for parameter in module.parameters():
        if not parameter.untyped_storage().resizable():  # on a CPU, it may be a mapping of the model's file
            parameter.data = parameter.data.clone()
    return module, Offloaded(_held_weights(module), constant=True)


def _held_weights(module: torch.nn.Module) -> list[Tensor]:
    """Return the weights that this rank holds between passes: at stage 3, its shard of each."""
    return [getattr(parameter, "ds_tensor", parameter) for parameter in module.parameters()]


def gathered(tensors: list[Tensor]) -> AbstractContextManager[None]:
    """Within it, tensors that stage 3 has sharded are whole. Every rank must enter it."""
    return deepspeed.zero.GatheredParameters(tensors)


def whole_weights(module: torch.nn.Module) -> Iterator[tuple[str, Tensor]]:
    """The `state_dict`, a tensor at a time, each valid until the next. Every rank must run through it."""
    for name, tensor in module.state_dict(keep_vars=True).items():
        with gathered([tensor]):
            yield name, tensor.detach()


def state_files(names: Sequence[str]) -> list[str]:
    return native_state.files_to_fetch(names) or state.files_to_fetch(names)


def _config(module: torch.nn.Module, learning: LearnerConfig) -> dict[str, Any]:
    first, stage = next(module.parameters()), learning.zero
    bf16, in_main_memory = first.dtype == torch.bfloat16, {"device": "cpu", "pin_memory": first.is_cuda}
    offloaded = {None: [], "optimizer": ["offload_optimizer"], "all": ["offload_optimizer", "offload_param"]}
    return {
        "train_micro_batch_size_per_gpu": 1,
        # The number of micro-batches changes from step to step, so `step` is what closes a batch.
        "managed_gradient_accumulation": False,
        "bf16": {"enabled": bf16},
        # Hundreds of micro-batches added up in bf16 lose several percent. Stages 0 and 1 have no choice.
        "data_types": {"grad_accum_dtype": "fp32" if stage >= 2 else None},
        "zero_force_ds_cpu_optimizer": False,
        "zero_optimization": {"stage": stage, "overlap_comm": False}
        | {part: dict(in_main_memory) for part in offloaded[learning.offload]},
    }


def _merged(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        both_tables = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merged(base[key], value) if both_tables else value
    return merged
