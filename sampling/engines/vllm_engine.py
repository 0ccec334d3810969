"""The production engine. All our use of vLLM's API is in this file."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from transformers.core_model_loading import revert_weight_conversion

from sampling.engines.protocol import Sampling
from sampling.models import ModelSource, compute_dtype
from sampling.records.errors import UsageError
from sampling.records.rollout import Completion, TokenIds
from sampling.tokenizer import Tokenizer

# vLLM reads these as it is imported. New weights arrive as an iterator, which cannot cross to a
# separate engine process, so the first is not the user's to change.
os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")

import vllm

_CPU_ARGUMENTS = {
    "enforce_eager": True,
    "gpu_memory_utilization": 0.05,
    "kv_cache_memory_bytes": 2 << 30,
    # Samples share only whole blocks of their prompt, so take the smallest that the CPU kernels allow.
    "block_size": 32,
    # When a seeded prompt is split over two passes, vLLM rewinds its generator, which only CUDA's can do.
    "enable_chunked_prefill": False,
}


class VllmEngine:
    def __init__(
        self, model: ModelSource, device: torch.device, max_tokens: int, arguments: Mapping[str, Any]
    ) -> None:
        """`max_tokens` bounds a prompt with its completion. `arguments` go to `vllm.LLM`, over ours."""
        self._tokenizer = Tokenizer(model)
        ours = {
            "dtype": compute_dtype(device),
            "max_model_len": max_tokens,
            "enable_prefix_caching": True,
            # After the temperature, as the learner takes them.
            "logprobs_mode": "processed_logprobs",
            "hf_overrides": model.config_overrides(),
            **model.hub_args,
            **(_CPU_ARGUMENTS if device.type == "cpu" else {}),
        }
        try:
            self._llm = vllm.LLM(model.name, **{**ours, **arguments})
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"vLLM refused to start: {error}\nChange rollout.vllm, or set rollout.engine=transformers."
            ) from error
        self._skeleton = model.skeleton()

    def generate(
        self, prompts: Sequence[TokenIds], seeds: Sequence[int], sampling: Sampling
    ) -> list[tuple[Completion, ...]]:
        # vLLM refuses several greedy samples, which would all be the same.
        draws, copies = (sampling.samples, 1) if sampling.temperature else (1, sampling.samples)
        parameters = [
            vllm.SamplingParams(
                n=draws,
                seed=seed,
                temperature=sampling.temperature,
                top_p=sampling.top_p,
                max_tokens=sampling.max_new_tokens,
                stop=list(sampling.stop),
                stop_token_ids=sorted(self._tokenizer.stop_ids),
                detokenize=bool(sampling.stop),
                skip_special_tokens=False,
                logprobs=0,
            )
            for seed in seeds
        ]
        requests = [{"prompt_token_ids": prompt.tolist()} for prompt in prompts]
        results = self._llm.generate(requests, parameters, use_tqdm=False)
        return [tuple(map(self._completion, result.outputs)) * copies for result in results]

    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> None:
        # One call for all of them: vLLM finalises any layer that a call leaves half loaded.
        self._llm.collective_rpc("reload_weights", kwargs={"weights_iterator": self._as_saved(weights)})
        if not self._llm.reset_prefix_cache():
            raise RuntimeError("vLLM kept the prefix cache of the old weights")

    def _as_saved(self, weights: Iterable[tuple[str, torch.Tensor]]) -> Iterator[tuple[str, torch.Tensor]]:
        """vLLM wants a checkpoint's layout, and `transformers` fuses or renames some tensors in memory."""
        for name, tensor in weights:
            yield from revert_weight_conversion(self._skeleton, {name: tensor}).items()

    def _completion(self, output: vllm.CompletionOutput) -> Completion:
        tokens = list(output.token_ids)
        logprobs = [ranked[token].logprob for token, ranked in zip(tokens, output.logprobs, strict=True)]
        return self._tokenizer.completion(tokens, logprobs, output.finish_reason == "length")
