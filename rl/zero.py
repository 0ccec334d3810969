"""All that the learner needs from DeepSpeed, alike for ZeRO stages 0 to 3."""

import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from torch import Tensor

from rl.settings import Learning

_MAX_GRAD_NORM = 1.0
_WEIGHT_DECAY = 0.01
_TAG = "deepspeed"

# On a CPU, DeepSpeed would compile this collective at start-up, which takes a C++ compiler and half a
# minute. gloo does the same job.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


class ZeroOptimiser:
    """AdamW on fp32 master weights, with gradients summed over micro-batches and ranks, then clipped."""

    def __init__(self, module: torch.nn.Module, learning: Learning) -> None:
        parameters = [own for own in module.parameters() if own.requires_grad]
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
        if self.engine.zero_optimization_stage() == 0:
            # In bf16, DeepSpeed has just taken a step on zero gradients, which Adam must not count.
            self._adamw.state.clear()
            # A lone rank would copy all its gradients only to send them to itself.
            self.engine.enable_backward_allreduce = dist.get_world_size() > 1

    def backward(self, loss: Tensor) -> None:
        """Add this rank's share of the step's loss. DeepSpeed averages over ranks, and we want the sum."""
        self.engine.backward(loss * dist.get_world_size(), scale_wrt_gas=False)

    def step(self, lr: float) -> float | None:
        """Update the weights. Gives the norm before clipping, or None if it was not finite: no update."""
        for group in self._adamw.param_groups:
            group["lr"] = lr
        self.engine.step()
        if not self.engine.was_step_applied():
            return None
        norm = self._norm if self._clips_itself else float(self.engine.get_global_grad_norm())
        return norm if math.isfinite(norm) else None

    def save(self, folder: Path) -> None:
        """Write this rank's part of the weights and the optimiser. The ranks need share no disk."""
        (folder / _TAG).mkdir(parents=True, exist_ok=True)
        self.engine.save_checkpoint(
            folder, tag=_TAG, save_latest=False, exclude_frozen_parameters=self._has_frozen
        )

    def load(self, folder: Path) -> None:
        """`folder` need hold only the files for which `reads_state_file` is true."""
        # DeepSpeed wants the other ranks' optimiser files to exist, though it never opens them.
        for own in list(folder.glob(f"{_TAG}/*{_shard(dist.get_rank())}*optim_states.pt")):
            for rank in range(dist.get_world_size()):
                own.with_name(own.name.replace(_shard(dist.get_rank()), _shard(rank))).touch()
        if self.engine.load_checkpoint(folder, tag=_TAG, load_module_strict=not self._has_frozen)[0] is None:
            raise FileNotFoundError(f"DeepSpeed found no state in {folder}")

    def _clip_or_drop(self, parameters: list[torch.nn.Parameter]) -> None:
        self._norm = float(torch.nn.utils.clip_grad_norm_(parameters, self._max_norm))
        if not math.isfinite(self._norm):
            self._adamw.zero_grad(set_to_none=True)


def frozen(module: torch.nn.Module, learning: Learning) -> torch.nn.Module:
    """The module for inference alone: sharded over the ranks at stage 3, and otherwise whole."""
    module.requires_grad_(False)
    if learning.zero < 3:
        return module
    return deepspeed.initialize(model=module, config=_config(module, learning))[0]


def gathered(tensors: list[Tensor]) -> AbstractContextManager[None]:
    """Within it, tensors that stage 3 has sharded are whole. Every rank must enter it."""
    return deepspeed.zero.GatheredParameters(tensors)


def whole_weights(module: torch.nn.Module) -> Iterator[tuple[str, Tensor]]:
    """The `state_dict`, a tensor at a time, each valid until the next. Every rank must run through it."""
    for name, tensor in module.state_dict(keep_vars=True).items():
        with gathered([tensor]):
            yield name, tensor.detach()


def reads_state_file(name: str) -> bool:
    """Whether this rank needs a file of the saved state: its own shards, and what belongs to no rank."""
    return "zero_pp_rank_" not in name or _shard(dist.get_rank()) in name


def _shard(rank: int) -> str:
    return f"zero_pp_rank_{rank}_"


def _config(module: torch.nn.Module, learning: Learning) -> dict[str, Any]:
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
