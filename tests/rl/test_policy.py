import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from rl.algorithms.algorithm import Algorithm
from rl.learner import head
from rl.learner.batching import depth_first
from rl.learner.policy import Policy
from sampling import tree_attention
from sampling.records.errors import UsageError
from sampling.tree_attention import prefix_tree
from tests.tiny import plain_scores, random_rollouts, tiny_model

DEVICES = [
    "cpu",
    pytest.param(
        "cuda", marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
    ),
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
    ("doge", {}, "it makes its own attention mask"),
    ("bloom", {}, "its attention cannot be replaced"),
]


def samples():
    return depth_first(Algorithm().annotate(random_rollouts(seed=0, prompts=4, samples=6)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("architecture", "changes", "plain_batch_reason"), ARCHITECTURES)
def test_the_fast_path_gives_the_plain_loss_and_gradients(
    architecture, changes, plain_batch_reason, device, monkeypatch
):
    monkeypatch.setitem(tree_attention._MASKED_TOKENS, device, 5)
    monkeypatch.setattr(tree_attention, "_LONG_BRANCH", 4)
    monkeypatch.setitem(head.CHUNK_LOGITS, device, 5 * 64)
    monkeypatch.setattr(head, "_CPU_STRIP", 24)
    plain, fast = (tiny_model(architecture, **changes).to(device) for _ in range(2))
    policy = Policy(fast, temperature=0.7)
    assert policy.plain_batch_reason == plain_batch_reason

    scores = [plain_scores(plain, s.tokens[~s.loss_mask], s.tokens[s.loss_mask], 0.7) for s in samples()]
    expected = torch.stack([torch.cat(part) for part in zip(*scores, strict=True)])
    actual = torch.stack(policy(policy.batch(samples())))
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)

    weights = torch.randn_like(expected)
    (weights * expected).mean().backward()
    (weights * actual).mean().backward()
    for ours, theirs in zip(fast.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.2)])
@pytest.mark.parametrize("in_pieces", [True, False])
def test_long_branches_attend_as_under_a_dense_mask_and_keep_no_copies_of_their_prompt(
    in_pieces, dtype, tolerance, device, monkeypatch
):
    monkeypatch.setitem(tree_attention._IN_PIECES, device, in_pieces)
    tree = prefix_tree([np.array([0] * 800 + [n] * 100, np.int32) for n in range(1, 9)])
    ends, nodes = torch.tensor(tree.subtree_ends, device=device), torch.arange(1600, device=device)
    torch.manual_seed(0)
    states = [torch.randn(1, n, 1600, 16, dtype=dtype, device=device, requires_grad=True) for n in (4, 2, 2)]
    mask, kept = tree_attention.tree_mask(ends, dtype), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        actual = tree_attention.attend_to_ancestors(mask, *states, None).transpose(1, 2)
    assert sum(tensor.numel() for tensor in kept) <= 2 * sum(tensor.numel() for tensor in states)

    seen = (nodes <= nodes[:, None]) & (nodes[:, None] < ends)
    expected = torch.nn.functional.scaled_dot_product_attention(*states, seen, enable_gqa=True)
    weights = torch.randn_like(expected)
    results = ([output, *torch.autograd.grad(output, states, weights)] for output in (actual, expected))
    torch.testing.assert_close(*results, atol=tolerance, rtol=0)


def test_a_tree_is_smaller_than_the_padded_batch_and_scores_the_same():
    tree, padded = Policy(tiny_model(), 1.0), Policy(tiny_model(), 1.0, trees=False)
    small, large = tree.batch(samples()), padded.batch(samples())
    assert small.input_ids.numel() < large.input_ids.numel() / 3
    torch.testing.assert_close(tree(small), padded(large), atol=1e-5, rtol=1e-5)


def test_a_model_that_mixes_tokens_outside_attention_is_caught_and_gets_plain_batches():
    model = tiny_model()
    model.model.embed_tokens.register_forward_hook(lambda module, inputs, output: output.cumsum(dim=1))
    assert Policy(model, 1.0).plain_batch_reason == "a tree changes its log-probabilities"


def test_a_head_that_we_cannot_reproduce_is_refused():
    model = tiny_model()
    model.lm_head.register_forward_hook(lambda module, inputs, output: 2 * output)
    with pytest.raises(UsageError, match=r"llama.*logits"):
        Policy(model, 1.0)


class LargestTensor(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.size, self.made = 0, WeakIdKeyDictionary()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.numel())
            self.made[result] = result.numel()
        return result


def test_logits_for_all_tokens_are_never_made_or_kept(monkeypatch):
    vocabulary, tokens, chunk = 2000, 1000, 100
    monkeypatch.setitem(head.CHUNK_LOGITS, "cpu", chunk * vocabulary)
    chunked = head.ChunkedHead(tiny_model(vocab_size=vocabulary), 1.0)
    hidden, saved = torch.randn(tokens, 64, requires_grad=True), []
    with LargestTensor() as largest:
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
            scores = chunked(hidden, torch.arange(tokens), torch.arange(tokens))
        kept = sum(largest.made.values())
        sum(scores).sum().backward()
    assert largest.size == chunk * vocabulary
    assert sum(tensor.numel() for tensor in saved) < chunk * vocabulary
    assert chunk * vocabulary < kept < 4 * chunk * vocabulary  # with the chunks that wait outside autograd
