"""The learner's model and each engine agree on tiny models of the families that people train."""

import gc
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from rl.config import LoraSettings
from rl.learner.lora import LoraAdapter
from rl.learner.policy import Policy
from sampling.engines.choice import EngineSpec, choose_engine, vllm_device
from sampling.engines.vllm_model import VllmModel
from sampling.models import ModelSource
from sampling.records.errors import UsageError
from sampling.types import GenerationRequest, SamplingParams
from tests.engines import complete
from tests.model_families import FAMILIES, save_family
from tests.processes import children
from tests.tiny import plain_scores

PROMPT = np.arange(8, 48, dtype=np.int32)
SENTENCE = "Let x ∈ ℝ and n ≥ 2."


def gap(engine, model, adapter=None):
    requests = [
        GenerationRequest(n, PROMPT, 1, n, SamplingParams(2, 12, full_length=True), adapter) for n in range(2)
    ]
    return max(
        np.abs(
            plain_scores(model, PROMPT, completion.token_ids)[0].detach().numpy() - completion.logprobs
        ).max()
        for completion in complete(engine, requests)
    )


def repack_experts(model):
    """What vLLM's CPU build does only at the first load. A GPU's kernels need no such step."""
    for layer in model.modules():
        if kernel := getattr(getattr(layer, "quant_method", None), "moe_kernel", None):
            kernel.fused_experts.process_weights_after_loading(layer)


def gaps(name, family, folder):
    """The largest difference in log-probability at the start, after a push, and under an adapter."""
    gc.collect()  # an earlier vLLM takes the process groups with it when it goes
    source = ModelSource(save_family(folder / "base", family))
    ranks = (4,) if family == "gemma3" else ()
    engine = EngineSpec(name, source, "cpu", 64, {"kv_cache_memory_bytes": 1 << 27}, ranks).start()
    found = [gap(engine, source.load(torch.float32))]

    model = ModelSource(save_family(folder / "other", family, seed=1)).load(torch.float32)
    engine.load_weights(Policy(model, 1.0, trees=False).model.state_dict().items())
    if name == "vllm":
        engine._llm.apply_model(repack_experts)
    found.append(gap(engine, model))
    if ranks:
        adapter = LoraAdapter(model, LoraSettings(4, 8))
        for parameter in filter(lambda parameter: parameter.requires_grad, model.parameters()):
            torch.nn.init.normal_(parameter, std=0.1)
        adapter.save(folder / "adapter")
        found.append(gap(engine, model, str(folder / "adapter")))
    return found


def stops_at_a_space(folder):
    gc.collect()
    engine = EngineSpec("vllm", ModelSource(save_family(folder, "r1-0528-qwen3")), "cpu", 64).start()
    sampling = SamplingParams(1, 20, stop=("∈ ",), pattern="x ∈ ℝ")
    return complete(engine, [GenerationRequest(0, PROMPT, 0, 0, sampling)])[0].text


@pytest.fixture(scope="module")
def in_vllm():
    if vllm_device() != "cpu":
        pytest.skip("needs vLLM's CPU build, which `make test` installs on x86-64 Linux")
    with children(1) as run:
        yield lambda *call: run(*call)[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_transformers_engine_agrees_with_the_model(family, tmp_path):
    assert max(gaps("transformers", family, tmp_path)) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    "family",
    [
        # The experts come first, since a process's first vLLM makes the process groups for all.
        *("qwen3-moe", "r1-0528-qwen3", "gemma3"),
        *(
            pytest.param(name, marks=pytest.mark.thorough)
            for name in ("qwen2.5", "llama3", "gemma3-1b", "phi4-mini")
        ),
    ],
)
def test_vllm_agrees_with_the_model(in_vllm, family, tmp_path):
    assert max(in_vllm(gaps, "vllm", family, tmp_path)) < 1e-4


@pytest.mark.slow
def test_vllm_reads_text_with_the_mended_tokenizer(in_vllm, tmp_path):
    assert in_vllm(stops_at_a_space, tmp_path) == "x ∈ "


@pytest.mark.parametrize("family", ["r1-0528-qwen3", "r1-distill-llama", "r1-distill-qwen"])
def test_text_survives_a_mislabelled_tokenizer_and_so_it_does_in_a_checkpoint(family, tmp_path):
    source = ModelSource(save_family(tmp_path / "base", family))
    model = source.load(torch.float32)
    source.save(model, model.state_dict(), tmp_path / "saved")
    for tokenizer in (source.tokenizer(), AutoTokenizer.from_pretrained(tmp_path / "saved")):
        assert tokenizer.decode(tokenizer.encode(SENTENCE), skip_special_tokens=True) == SENTENCE


def test_yarns_older_attn_factor_scales_attention_as_its_makers_meant(tmp_path):
    source = ModelSource(save_family(tmp_path / "base", "r1-0528-qwen3"))
    model = source.load(torch.float32)
    source.save(model, model.state_dict(), tmp_path / "saved")
    for loaded in (model, AutoModelForCausalLM.from_pretrained(tmp_path / "saved")):
        assert loaded.model.rotary_emb.attention_scaling == pytest.approx(1.0)


def test_a_rope_setting_reaches_the_language_model_under_a_vision_tower(tmp_path):
    source = ModelSource(save_family(tmp_path, "qwen3.5"), {"rope_theta": 123.0})
    for_vllm = json.loads(
        Path((vllm := VllmModel(source, source.tokenizer())).name, "config.json").read_text()
    )
    assert source.load(torch.float32).config.rope_parameters["rope_theta"] == 123
    assert (for_vllm["rope_parameters"]["rope_theta"], for_vllm["architectures"]) == (
        123,
        ["Qwen3_5ForCausalLM"],
    )
    weights = source.load(torch.float32).state_dict()
    assert dict(vllm.as_saved(weights.items())).keys() == vllm.skeleton.state_dict().keys()


def test_a_vision_models_checkpoint_has_its_processors_files(tmp_path):
    source = ModelSource(save_family(tmp_path / "base", "gemma3"))
    model = source.load(torch.float32)
    source.save(model, model.state_dict(), tmp_path / "saved")
    assert json.loads((tmp_path / "saved/preprocessor_config.json").read_text()) == {"do_resize": True}


@pytest.mark.parametrize(
    ("family", "device", "new_weights", "engine"),
    [
        ("qwen3-moe", "cuda", True, "vllm"),
        ("qwen3-moe", "cpu", True, "transformers"),
        ("qwen3-moe", "cpu", False, "vllm"),
        ("gpt-oss", "cuda", True, "transformers"),
        ("gpt-oss", "cuda", False, "vllm"),
        ("qwen3.5", "cuda", True, "vllm"),
        ("qwen3.5", "cpu", True, "transformers"),
    ],
)
def test_vllm_is_not_given_a_model_that_it_would_get_wrong(family, device, new_weights, engine, tmp_path):
    config = ModelSource(save_family(tmp_path, family)).config()
    assert choose_engine("auto", device, config, new_weights, installed=False)[0] == engine
    if engine != "vllm":
        with pytest.raises(UsageError, match=r"rollout\.engine=transformers"):
            choose_engine("vllm", device, config, new_weights, installed=False)
