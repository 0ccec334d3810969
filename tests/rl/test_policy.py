import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rl import head
from rl.batches import Trajectory, depth_first
from rl.policy import Policy
from sampling import tree_attention
from sampling.records.errors import UsageError
from tests.tiny import plain_scores, random_rollouts, tiny_model

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256, "rope_theta": 1e4}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
ARCHITECTURES = [
    ("llama", {}, None),
    ("llama", {"rope_parameters": YARN, "tie_word_embeddings": False}, None),
    ("qwen2", {}, None),
    ("qwen3", {}, None),
    ("qwen3_moe", EXPERTS, None),
    ("granite", {"logits_scaling": 3.0}, None),
    ("cohere", {"logit_scale": 0.25}, None),
    ("gpt_neox", {"head_dim": 16}, None),
    ("gpt2", {"head_dim": 16}, None),
    ("mistral", {"sliding_window": 5}, "it has a sliding window"),
    ("gemma2", {"sliding_window": 5, "final_logit_softcapping": 2.0}, "it has a sliding window"),
    ("lfm2", {"layer_types": ["conv", "full_attention"]}, "some of its layers are not full attention"),
    ("bloom", {}, "its attention cannot be replaced"),
]


def trajectories():
    return depth_first(
        [
            Trajectory(
                np.concatenate([r.prompt.token_ids, c.token_ids]), len(r.prompt.token_ids), 0, c.logprobs
            )
            for r in random_rollouts(seed=0, prompts=4, samples=6)
            for c in r.completions
        ]
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("architecture", "changes", "why_plain"), ARCHITECTURES)
def test_the_fast_path_gives_the_plain_loss_and_gradients(
    architecture, changes, why_plain, device, monkeypatch
):
    monkeypatch.setitem(tree_attention._MASKED_TOKENS, device, 5)
    monkeypatch.setattr(tree_attention, "_LONG_BRANCH", 4)
    monkeypatch.setitem(head.CHUNK_LOGITS, device, 5 * 64)
    monkeypatch.setattr(head, "_CPU_STRIP", 24)
    plain, fast = (tiny_model(architecture, **changes).to(device) for _ in range(2))
    policy = Policy(fast, temperature=0.7)
    assert policy.why_plain == why_plain

    own = trajectories()
    scores = [plain_scores(plain, t.token_ids[: t.prompt_length], t.targets, 0.7) for t in own]
    expected = torch.stack([torch.cat(part) for part in zip(*scores, strict=True)])
    actual = torch.stack(policy(policy.batch(own)))
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)

    weights = torch.randn_like(expected)
    (weights * expected).mean().backward()
    (weights * actual).mean().backward()
    for ours, theirs in zip(fast.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-5, rtol=1e-5)


def test_a_tree_is_smaller_than_the_padded_batch_and_scores_the_same():
    tree, padded = Policy(tiny_model(), 1.0), Policy(tiny_model(), 1.0, trees=False)
    small, large = tree.batch(trajectories()), padded.batch(trajectories())
    assert small.input_ids.numel() < large.input_ids.numel() / 3
    torch.testing.assert_close(tree(small), padded(large), atol=1e-5, rtol=1e-5)


def test_a_model_that_mixes_tokens_outside_attention_is_caught_and_gets_plain_batches():
    model = tiny_model()
    model.model.embed_tokens.register_forward_hook(lambda module, inputs, output: output.cumsum(dim=1))
    assert Policy(model, 1.0).why_plain == "a tree changes its log-probabilities"


def test_a_head_that_we_cannot_reproduce_is_refused():
    model = tiny_model()
    model.lm_head.register_forward_hook(lambda module, inputs, output: 2 * output)
    with pytest.raises(UsageError, match="changes its logits"):
        Policy(model, 1.0)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.numel())
        return result


def test_logits_for_all_tokens_are_never_made_or_kept(monkeypatch):
    vocabulary, tokens, chunk = 2000, 1000, 100
    monkeypatch.setitem(head.CHUNK_LOGITS, "cpu", chunk * vocabulary)
    chunked = head.ChunkedHead(tiny_model(vocab_size=vocabulary), 1.0)
    kept = []

    def keep(tensor):
        kept.append(tensor.numel())
        return tensor

    with LargestTensor() as largest:
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            scores = chunked(
                torch.randn(tokens, 64, requires_grad=True), torch.arange(tokens), torch.arange(tokens)
            )
        sum(scores).sum().backward()
    assert largest.size == chunk * vocabulary
    assert sum(kept) < chunk * vocabulary
