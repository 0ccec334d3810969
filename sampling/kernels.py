"""Quicker forms of a model's own layers. Parameters and their names stay as they are."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional

# With so many rows, MKL is quicker if the weights are the left factor.
_FEW_ROWS = range(2, 257)


def fuse_norms(model: torch.nn.Module) -> None:
    """`transformers` spells an RMS norm out in six operations, and autograd keeps what each of them made."""
    for module in filter(_is_rms_norm, model.modules()):
        module.forward = partial(_norm, module)


def suit_few_rows(model: torch.nn.Module) -> None:
    """For decoding on a CPU."""
    for module in model.modules():
        if type(module) is torch.nn.Linear and module.weight.is_cpu:
            module.forward = partial(_linear, module)


@torch.no_grad()
def _is_rms_norm(module: Any) -> bool:
    """Classes of this name differ: some add 1 to the weight, some take a gate, and some work in groups."""
    shapes = {name: own.dim() for name, own in module.named_parameters()}
    if not type(module).__name__.endswith("RMSNorm") or shapes != {"weight": 1}:
        return False
    weight, *rows = torch.randn(3, len(module.weight), generator=torch.Generator().manual_seed(0))
    states = torch.stack(rows)[None]
    try:
        expected = functional.rms_norm(states, weight.shape, weight, module.variance_epsilon)
        return torch.allclose(functional_call(module, {"weight": weight}, states), expected, atol=1e-5)
    except (AttributeError, TypeError, RuntimeError):
        return False


def _norm(module: Any, states: Tensor) -> Tensor:
    if states.is_cpu and states.dtype == torch.float32:
        return _CpuNorm.apply(states, module.weight, module.variance_epsilon)
    return functional.rms_norm(states, module.weight.shape, module.weight, module.variance_epsilon)


class _CpuNorm(torch.autograd.Function):
    """torch fuses only a layer norm on a CPU. At mean 0, its gradient is ours less the term for centring."""

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        scale = states.norm(dim=-1, keepdim=True).square_().div_(len(weight)).add_(epsilon).rsqrt_()
        context.save_for_backward(states, weight, scale)
        return (states * scale).mul_(weight)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (states, weight, scale), gradient = context.saved_tensors, gradients[0].contiguous()
        wanted = [True, context.needs_input_grad[1], False]
        of_states, of_weight, _ = torch.ops.aten.native_layer_norm_backward(
            gradient,
            states,
            weight.shape,
            scale.new_zeros(scale.shape),
            scale.contiguous(),
            weight,
            None,
            wanted,
        )
        return of_states.add_((gradient @ weight)[..., None] * scale / len(weight)), of_weight, None


def _linear(module: torch.nn.Linear, states: Tensor) -> Tensor:
    rows = states.reshape(-1, states.shape[-1])
    if len(rows) not in _FEW_ROWS:
        return functional.linear(states, module.weight, module.bias)
    output = (module.weight @ rows.T).T.contiguous().view(*states.shape[:-1], -1)
    return output if module.bias is None else output.add_(module.bias)
