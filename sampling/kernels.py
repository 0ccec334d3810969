"""Quicker forms of a model's own layers. Parameters and their names stay as they are."""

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


def fuse(model: torch.nn.Module) -> None:
    """`transformers` spells norms and gates out in steps, and autograd keeps what each step made."""
    for module in model.modules():
        if len(signature(module.forward).parameters) == 1:
            if _is_rms_norm(module):
                module.forward = partial(_norm, module)
            elif _is_gated_mlp(module):
                module.forward = partial(_mlp, module)


def suit_few_rows(model: torch.nn.Module) -> None:
    """For decoding on a CPU. Products come out transposed, and within a fused MLP they can stay so."""
    mlps = [own for own in model.modules() if getattr(own.forward, "func", None) is _mlp]
    inner = {linear for mlp in mlps for linear in (mlp.gate_proj, mlp.up_proj)}
    for module in model.modules():
        if type(module) is torch.nn.Linear and module.weight.is_cpu:
            module.forward = partial(_linear, module, module not in inner)  # type: ignore[method-assign]


@torch.no_grad()
def _is_rms_norm(module: Any) -> bool:
    """Classes of this name differ: some add 1 to the weight, and some work in groups."""
    shapes = {name: own.dim() for name, own in module.named_parameters()}
    if not type(module).__name__.endswith("RMSNorm") or shapes != {"weight": 1}:
        return False
    weight, states = _noise(len(module.weight))[0, 0], _noise(len(module.weight))
    try:
        expected = functional.rms_norm(states, weight.shape, weight, module.variance_epsilon)
        return torch.allclose(functional_call(module, {"weight": weight}, states), expected, atol=1e-5)
    except (AttributeError, TypeError, RuntimeError):
        return False


@torch.no_grad()
def _is_gated_mlp(module: Any) -> bool:
    """Others with these parts have another activation, or scale or clamp it. Large inputs show a clamp."""
    if not all(type(getattr(module, f"{n}_proj", None)) is torch.nn.Linear for n in ("gate", "up", "down")):
        return False
    states = 100 * _noise(module.up_proj.in_features).to(module.up_proj.weight)
    inner: list[Tensor] = []  # compared too, since `down_proj` may start at zero
    with module.down_proj.register_forward_pre_hook(lambda _, inputs: inner.extend(inputs)):
        expected, actual = module(states), _mlp(module, states)
    return torch.is_tensor(expected) and torch.equal(actual, expected) and torch.equal(inner[0], inner[-1])


def _noise(width: int) -> Tensor:
    return torch.randn(1, 2, width, generator=torch.Generator().manual_seed(0))


def _norm(module: Any, states: Tensor) -> Tensor:
    weight, epsilon = module.weight, module.variance_epsilon
    if not states.is_cpu:
        return functional.rms_norm(states, weight.shape, weight, epsilon)
    if torch.is_grad_enabled():
        return _CpuNorm.apply(states, weight, epsilon)
    return _normed_and_scale(states, weight, epsilon)[0]


def _normed_and_scale(states: Tensor, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    length = torch.linalg.vector_norm(states, dim=-1, keepdim=True, dtype=torch.float32)
    scale = length.square_().div_(states.shape[-1]).add_(epsilon).rsqrt_()
    return (states * scale).mul_(weight).to(states.dtype), scale


class _CpuNorm(torch.autograd.Function):
    """torch fuses only a layer norm on a CPU. At mean 0, its gradient is ours less the term for centring."""

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        normed, scale = _normed_and_scale(states, weight, epsilon)
        context.save_for_backward(states, weight, scale)
        return normed

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        states, weight, scale, gradient = (own.float() for own in (*context.saved_tensors, *gradients))
        mean, wanted = scale.new_zeros(scale.shape), [True, context.needs_input_grad[1], False]
        of_states, of_weight, _ = torch.ops.aten.native_layer_norm_backward(
            gradient.contiguous(), states, weight.shape, mean, scale.contiguous(), weight, None, wanted
        )
        return of_states.add_((gradient @ weight)[..., None] * scale / len(weight)), of_weight, None


def _mlp(module: Any, states: Tensor) -> Tensor:
    gate, up = module.gate_proj(states), module.up_proj(states)
    if torch.is_grad_enabled():
        return module.down_proj(_Gate.apply(gate, up))
    return module.down_proj(functional.silu(gate, inplace=True).mul_(up))


class _Gate(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, gate: Tensor, up: Tensor) -> Tensor:
        context.save_for_backward(gate, up)
        return functional.silu(gate).mul_(up)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        (gate, up), (gradient,) = context.saved_tensors, gradients
        of_gate = torch.ops.aten.silu_backward(gradient, gate).mul_(up)
        return of_gate, functional.silu(gate).mul_(gradient)


def _linear(module: torch.nn.Linear, contiguous: bool, states: Tensor) -> Tensor:
    weight, bias, (*rows, width) = module.weight, module.bias, states.shape
    if math.prod(rows) not in _FEW_ROWS:
        return functional.linear(states, weight, bias)
    threads = torch.get_num_threads()
    parts = 1 if module.out_features % threads else threads
    columns = states.reshape(1, -1, width).mT.expand(parts, -1, -1)
    output = torch.bmm(weight.view(parts, -1, width), columns).view(module.out_features, *rows).movedim(0, -1)
    output = output.contiguous() if contiguous else output
    return output if bias is None else output.add_(bias)
