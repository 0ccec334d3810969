"""Faster replacements for the `forward` of a model's own layers. Parameters and their names stay as they are.

A norm or an MLP is replaced only after it has been seen to compute the same as its replacement.
"""

import math
from functools import partial
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional

# With so many rows, MKL is quicker if the weights are the left factor, and each thread has a part of them.
_FEW_ROWS = range(5, 65)


def fuse_layers(model: torch.nn.Module) -> None:
    """Replace, in place, the model's plain RMS norms and SwiGLU MLPs with fused forms.

    `transformers` spells them out in steps, and autograd keeps what each step made.
    """
    for module in model.modules():
        if len(signature(module.forward).parameters) == 1:
            if _is_rms_norm(module):
                module.forward = partial(_fused_norm, module)
            elif _is_gated_mlp(module):
                module.forward = partial(_fused_mlp, module)


def speed_up_cpu_decoding(model: torch.nn.Module) -> None:
    """Make, in place, the linear layers on a CPU faster for batches of few rows. Call `fuse_layers` first.

    Their products then come out transposed, and within a fused MLP they can stay so.
    """
    mlps = [module for module in model.modules() if getattr(module.forward, "func", None) is _fused_mlp]
    inner = {linear for mlp in mlps for linear in (mlp.gate_proj, mlp.up_proj)}
    for module in model.modules():
        if type(module) is torch.nn.Linear and module.weight.is_cpu:
            module.forward = partial(_few_rows_linear, module, module not in inner)  # type: ignore[method-assign]


@torch.no_grad()
def _is_rms_norm(module: Any) -> bool:
    """Try whether it is a plain RMS norm. Others of that name add 1 to the weight, or work in groups."""
    dimensions = {name: parameter.dim() for name, parameter in module.named_parameters()}
    if not type(module).__name__.endswith("RMSNorm") or dimensions != {"weight": 1}:
        return False
    weight, states = _random_states(len(module.weight))[0, 0], _random_states(len(module.weight))
    try:
        expected = functional.rms_norm(states, weight.shape, weight, module.variance_epsilon)
        return torch.allclose(functional_call(module, {"weight": weight}, states), expected, atol=1e-5)
    except (AttributeError, TypeError, RuntimeError):
        return False


@torch.no_grad()
def _is_gated_mlp(module: Any) -> bool:
    """Try whether it is a plain SwiGLU MLP. Others have another activation, or scale or clamp it."""
    parts = (getattr(module, name, None) for name in ("gate_proj", "up_proj", "down_proj"))
    if not all(type(part) is torch.nn.Linear for part in parts):
        return False
    # Large inputs show a clamp.
    states = 100 * _random_states(module.up_proj.in_features).to(module.up_proj.weight)
    inner: list[Tensor] = []  # compared too, since `down_proj` may start at zero
    with module.down_proj.register_forward_pre_hook(lambda _, inputs: inner.extend(inputs)):
        expected, actual = module(states), _fused_mlp(module, states)
    return torch.is_tensor(expected) and torch.equal(actual, expected) and torch.equal(inner[0], inner[-1])


def _random_states(width: int) -> Tensor:
    return torch.randn(1, 2, width, generator=torch.Generator().manual_seed(0))


def _fused_norm(module: Any, states: Tensor) -> Tensor:
    weight, epsilon = module.weight, module.variance_epsilon
    if not states.is_cpu:
        return functional.rms_norm(states, weight.shape, weight, epsilon)
    if torch.is_grad_enabled():
        return _CpuNorm.apply(states, weight, epsilon)
    return _normed_and_scale(states, weight, epsilon)[0]


def _normed_and_scale(states: Tensor, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """Return the RMS norm's output, and the reciprocal of each row's root mean square."""
    length = torch.linalg.vector_norm(states, dim=-1, keepdim=True, dtype=torch.float32)
    scale = length.square_().div_(states.shape[-1]).add_(epsilon).rsqrt_()
    return (states * scale).mul_(weight).to(states.dtype), scale


class _CpuNorm(torch.autograd.Function):
    """An RMS norm with a fused backward pass, which on a CPU torch has only for a layer norm.

    Given a mean of 0, the layer norm's gradient is the RMS norm's less the term for centring.
    """

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        normed, scale = _normed_and_scale(states, weight, epsilon)
        context.save_for_backward(states, weight, scale)
        return normed

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        states, weight, scale, gradient = (tensor.float() for tensor in (*context.saved_tensors, *gradients))
        mean, wanted = scale.new_zeros(scale.shape), [True, context.needs_input_grad[1], False]
        states_gradient, weight_gradient, _ = torch.ops.aten.native_layer_norm_backward(
            gradient.contiguous(), states, weight.shape, mean, scale.contiguous(), weight, None, wanted
        )
        return (
            states_gradient.add_((gradient @ weight)[..., None] * scale / len(weight)),
            weight_gradient,
            None,
        )


def _fused_mlp(module: Any, states: Tensor) -> Tensor:
    gate, up = module.gate_proj(states), module.up_proj(states)
    if torch.is_grad_enabled():
        return module.down_proj(_Gate.apply(gate, up))
    return module.down_proj(functional.silu(gate, inplace=True).mul_(up))


class _Gate(torch.autograd.Function):
    """silu(gate) × up, which keeps only its two inputs for the backward pass."""

    @staticmethod
    def forward(context: Any, gate: Tensor, up: Tensor) -> Tensor:
        context.save_for_backward(gate, up)
        return functional.silu(gate).mul_(up)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        (gate, up), (gradient,) = context.saved_tensors, gradients
        gate_gradient = torch.ops.aten.silu_backward(gradient, gate).mul_(up)
        return gate_gradient, functional.silu(gate).mul_(gradient)


def _few_rows_linear(module: torch.nn.Linear, contiguous: bool, states: Tensor) -> Tensor:
    """Apply the layer as W·xᵀ if there are few rows. Unless `contiguous`, that gives a transposed view."""
    weight, bias = module.weight, module.bias
    *rows, width = states.shape
    if math.prod(rows) not in _FEW_ROWS:
        return functional.linear(states, weight, bias)
    threads = torch.get_num_threads()
    parts = 1 if module.out_features % threads else threads
    columns = states.reshape(1, -1, width).mT.expand(parts, -1, -1)
    output = torch.bmm(weight.view(parts, -1, width), columns).view(module.out_features, *rows).movedim(0, -1)
    output = output.contiguous() if contiguous else output
    return output if bias is None else output.add_(bias)
