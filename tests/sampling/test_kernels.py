import pytest
import torch

from sampling.kernels import fuse_layers, speed_up_cpu_decoding
from tests.tiny import tiny_model


def twins(architecture, **changes):
    """Norms start with weights that would hide a mistake."""
    models = [tiny_model(architecture, **changes) for _ in range(2)]
    for model in models:
        torch.manual_seed(1)
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter.data.normal_(1, 0.3)
    return models


@pytest.mark.parametrize(("architecture", "fused"), [("llama", 7), ("qwen3", 11), ("gemma", 0), ("gpt2", 0)])
def test_only_plain_norms_and_gates_are_fused_and_nothing_changes(architecture, fused):
    plain, fast = twins(architecture)
    fuse_layers(fast)
    assert sum("forward" in vars(module) for module in fast.modules()) == fused

    token_ids = torch.randint(64, (2, 9))
    expected, actual = (model(token_ids, labels=token_ids) for model in (plain, fast))
    torch.testing.assert_close(actual.logits, expected.logits, atol=1e-5, rtol=1e-5)
    (expected.loss + actual.loss).backward()
    for ours, theirs in zip(fast.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-5, rtol=1e-5)


def test_a_gate_that_only_large_inputs_change_is_left_alone():
    mlp = tiny_model().model.layers[0].mlp
    mlp.act_fn.register_forward_hook(lambda module, inputs, output: output.clamp(max=10))
    fuse_layers(mlp)
    assert "forward" not in vars(mlp)


def test_another_activation_is_left_alone_though_the_output_starts_at_zero():
    mlp = tiny_model("gemma").model.layers[0].mlp
    mlp.down_proj.weight.data.zero_()
    fuse_layers(mlp)
    assert "forward" not in vars(mlp)


@pytest.mark.parametrize(("rows", "threads"), [(1, 1), (2, 2), (7, 1), (7, 3), (7, 4), (300, 2)])
def test_any_number_of_rows_gives_the_plain_logits(rows, threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    plain, fast = twins("qwen2")  # which has biases
    fuse_layers(fast)
    speed_up_cpu_decoding(fast)
    token_ids = torch.randint(64, (rows, 1))
    with torch.no_grad():
        torch.testing.assert_close(fast(token_ids).logits, plain(token_ids).logits, atol=1e-5, rtol=1e-5)
