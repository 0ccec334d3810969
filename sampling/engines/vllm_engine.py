"""The production engine. All our use of vLLM's API is in this file and in `vllm_worker`."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain
from typing import Any, get_args
from unittest.mock import patch

import torch
from transformers import PreTrainedModel

from sampling.engines.buckets import pack, share
from sampling.engines.feed import Weights
from sampling.engines.memory import CPU_CACHE_BYTES, is_out_of_memory
from sampling.engines.nucleus import outside_nucleus
from sampling.engines.vllm_model import VllmModel
from sampling.models import ModelSource, compute_dtype
from sampling.records.errors import UsageError
from sampling.tokenizer import Tokenizer
from sampling.types import Completion, GenerationRequest

# vLLM reads these as it is imported. New weights arrive as an iterator, which cannot cross to a
# separate engine process, so the first is not the user's to change.
os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")
os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")

import vllm
from vllm.config.lora import MaxLoRARanks
from vllm.inputs import tokens_input
from vllm.lora.request import LoRARequest
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams
from vllm.v1.sample.ops import topk_topp_sampler

CPU_ARGUMENTS = {
    "enforce_eager": True,
    "gpu_memory_utilization": 0.05,
    "kv_cache_memory_bytes": CPU_CACHE_BYTES,
    # Samples share only whole blocks of their prompt, so take the smallest that the CPU kernels allow.
    "block_size": 32,
    # When a seeded prompt is split over two passes, vLLM rewinds its generator, which only CUDA's can do.
    "enable_chunked_prefill": False,
}
# Each adapter that can be in a batch has its memory set aside. More than these take turns.
_ADAPTERS_IN_A_BATCH = 16
_SPLIT_ARGUMENTS = {
    # Plain child processes. Left to itself in a placement group, vLLM would ask Ray for more GPUs.
    "distributed_executor_backend": "mp",
    "worker_extension_cls": "sampling.engines.vllm_worker.Extension",
}
_MEMORY_REMEDY = (
    "Change rollout.vllm.gpu_memory_utilization (vLLM's share of each GPU, which must be free and must hold "
    "the weights and the KV cache), lower rollout.max_prompt_tokens, rollout.max_new_tokens or "
    "eval.max_new_tokens, raise cluster.tensor_parallel, or set cluster.colocate=false."
)
_CPU_MEMORY_REMEDY = (
    "Change rollout.vllm.kv_cache_memory_bytes, lower rollout.max_prompt_tokens, rollout.max_new_tokens or "
    "eval.max_new_tokens, or set rollout.engine=transformers."
)


@contextmanager
def _telling_of_deaths() -> Iterator[None]:
    """Once a worker process has died, vLLM fails an assertion, which would pass for a bug."""
    try:
        yield
    except AssertionError as error:
        if "collective_rpc should not be called" not in str(error):
            raise
        raise RuntimeError("A tensor-parallel worker of vLLM has died") from error


class VllmEngine:
    def __init__(
        self,
        model: ModelSource,
        device: torch.device,
        max_tokens: int,
        adapter_ranks: Sequence[int],
        arguments: Mapping[str, Any],
        tensor_parallel: int = 1,
        sleeps: bool = False,
    ) -> None:
        """`max_tokens` bounds a prompt with its completion. `arguments` go to `vllm.LLM`, over ours."""
        self._tokenizer = Tokenizer(model)
        self._model = VllmModel(model, self._tokenizer.pretrained)
        ours = {
            "dtype": compute_dtype(device),
            "max_model_len": max_tokens,
            "enable_prefix_caching": True,
            # After the temperature, as the learner takes them.
            "logprobs_mode": "processed_logprobs",
            "enable_sleep_mode": sleeps and device.type == "cuda",
            "tensor_parallel_size": tensor_parallel,
            **(_SPLIT_ARGUMENTS if tensor_parallel > 1 else {}),
            **self._model.arguments,
            **(_lora_arguments(adapter_ranks, device, self._model.skeleton) if adapter_ranks else {}),
            **(CPU_ARGUMENTS if device.type == "cpu" else {}),
        }
        self._llm = _start(self._model.name, {**ours, **arguments}, device)
        self._split, self._sleeps = tensor_parallel > 1, sleeps
        self._asleep: set[str] = set()
        eager = self._llm.llm_engine.model_config.enforce_eager
        self._sampler = quick_sampler if device.type == "cpu" and eager else nullcontext
        self._adapters: dict[str, LoRARequest] = {}
        self._tokens: dict[int, Sequence[int]] = {}
        self._given: dict[int, list[int]] = {}
        if self._model.needs_weights:
            self.load_weights(model.load(compute_dtype(device)).state_dict().items())

    def add(self, draws: Sequence[GenerationRequest]) -> None:
        if self._asleep:  # vLLM would take the draws and never run them
            raise RuntimeError("The engine is resting, and needs weights before it samples")
        for draw in draws:
            tokens = draw.prompt.tolist()
            if draw.forced_tokens is None:
                parameters = self._parameters(draw)
            else:
                self._given[draw.id] = draw.forced_tokens.tolist()
                tokens += self._given[draw.id]
                parameters = vllm.SamplingParams(
                    temperature=0, max_tokens=1, prompt_logprobs=0, detokenize=False
                )
            prompt = tokens_input(tokens)
            self._llm.llm_engine.add_request(str(draw.id), prompt, parameters, lora_request=self._lora(draw))

    @_telling_of_deaths()
    def step(self) -> dict[int, Completion]:
        finished = {}
        with self._sampler():
            results = self._llm.llm_engine.step()
        for result in results:
            id_, [output] = int(result.request_id), result.outputs
            self._tokens[id_] = output.token_ids
            if result.finished:
                if given := self._given.pop(id_, None):
                    finished[id_] = self._completion(given, result.prompt_logprobs[-len(given) :], False)
                else:
                    cut = output.finish_reason == "length"
                    finished[id_] = self._completion(list(output.token_ids), output.logprobs, cut)
                del self._tokens[id_]
        return finished

    def text_so_far(self, draw: int) -> str:
        return self._tokenizer.decode(self._tokens.get(draw, ()))

    def cancel(self, draws: Sequence[int]) -> None:
        self._llm.llm_engine.abort_request(list(map(str, draws)))
        for draw in draws:
            self._tokens.pop(draw, None)
            self._given.pop(draw, None)

    @_telling_of_deaths()
    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> None:
        self._wake("weights")
        # One call for all of them: vLLM finalises any layer that a call leaves half loaded.
        with _errors_held_back(self._model.as_saved(weights)) as saved:
            if self._split:
                self._load_split(saved)
            else:
                self._llm.collective_rpc("reload_weights", kwargs={"weights_iterator": saved})
        # The copies were queued on the loading thread's CUDA stream, and vLLM samples on another.
        self._llm.collective_rpc("synchronize_device")
        self._wake("kv_cache")  # last, to leave room for the buckets
        if not self._llm.reset_prefix_cache():
            raise RuntimeError("vLLM kept the prefix cache of the old weights")

    @_telling_of_deaths()
    def sleep(self) -> None:
        if self._sleeps and "weights" not in self._asleep:
            # Level 2 keeps no copy of the weights. vLLM saves the buffers, and restores them with "weights".
            self._llm.sleep(level=2)
            self._asleep = {"weights", "kv_cache"}

    def _wake(self, part: str) -> None:
        if part in self._asleep:
            torch.cuda.empty_cache()  # vLLM does so only in its workers, and buckets pass through here
            self._llm.wake_up(tags=[part])
            self._asleep.remove(part)

    def _load_split(self, weights: Iterator[tuple[str, torch.Tensor]]) -> None:
        """Buckets are packed where the weights lie: in main memory, or on the first GPU."""
        if (first := next(weights, None)) is None:
            return
        self._in_workers("start_feed")
        try:
            for layout, data in pack(chain([first], weights), first[1].device.type):
                self._in_workers("open_bucket", layout, share(data))
                self._in_workers("feed_bucket", layout)
        finally:
            self._in_workers("finish_feed")

    def _in_workers(self, *call: object) -> None:
        for error in filter(None, self._llm.collective_rpc("attempt", args=call)):
            raise RuntimeError(f"A worker of vLLM could not load the weights. {error}")

    def _parameters(self, draw: GenerationRequest) -> vllm.SamplingParams:
        sampling, stops = draw.sampling, not draw.sampling.full_length
        return vllm.SamplingParams(
            seed=draw.seed + draw.sample,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            max_tokens=sampling.max_new_tokens,
            stop=list(sampling.stop) if stops else [],
            stop_token_ids=sorted(self._tokenizer.stop_ids) if stops else [],
            ignore_eos=not stops,
            detokenize=stops and bool(sampling.stop),
            skip_special_tokens=False,
            logprobs=0,
            structured_outputs=StructuredOutputsParams(regex=sampling.pattern) if sampling.pattern else None,
            output_kind=RequestOutputKind.CUMULATIVE,
        )

    def _lora(self, draw: GenerationRequest) -> LoRARequest | None:
        """vLLM caches adapters by number and prefixes by name, so each folder has its own of both."""
        if draw.adapter is None:
            return None
        if draw.adapter not in self._adapters:
            number, folder = len(self._adapters) + 1, self._model.adapter(draw.adapter)
            self._adapters[draw.adapter] = LoRARequest(draw.adapter, number, folder)
        return self._adapters[draw.adapter]

    def _completion(self, tokens: list[int], ranks: Sequence[Any], truncated: bool) -> Completion:
        logprobs = [ranked[token].logprob for token, ranked in zip(tokens, ranks, strict=True)]
        return self._tokenizer.completion(tokens, logprobs, truncated)


def _start(model: str, arguments: Mapping[str, Any], device: torch.device) -> vllm.LLM:
    try:
        return vllm.LLM(model, **arguments)
    except Exception as error:
        remedy = _MEMORY_REMEDY if device.type == "cuda" else _CPU_MEMORY_REMEDY
        if is_out_of_memory(error):
            raise UsageError(f"vLLM has too little memory to start: {error}\n{remedy}") from error
        if "WorkerProc initialization failed" in str(error):  # which is all that a worker process tells
            raise UsageError(
                "A tensor-parallel worker of vLLM failed to start, and the rollout worker's log in Ray says "
                f"why. The usual cause is too little memory.\n{remedy}"
            ) from error
        if "Error in memory profiling" in str(error):  # an assertion, though a second try may pass
            raise RuntimeError("Another process freed the GPU's memory while vLLM measured it") from error
        if isinstance(error, TypeError | ValueError):
            raise UsageError(
                f"vLLM refused to start: {error}\nChange rollout.vllm, or set rollout.engine=transformers."
            ) from error
        raise


@contextmanager
def _errors_held_back(weights: Weights) -> Iterator[Iterator[tuple[str, torch.Tensor]]]:
    """vLLM must end its reload even if the weights break off, or it would mix half a layer into the next."""
    errors: list[Exception] = []

    def until_error() -> Iterator[tuple[str, torch.Tensor]]:
        try:
            yield from weights
        except Exception as error:
            errors.append(error)

    yield until_error()
    if errors:
        raise errors.pop()


@contextmanager
def quick_sampler() -> Iterator[None]:
    """On a CPU, vLLM's top-p is much of a step, and its log-probabilities wait seconds for a C++ compiler."""

    def top_p_only(logits: torch.Tensor, _top_k: None, top_p: torch.Tensor | None) -> torch.Tensor:
        if top_p is None:
            return logits
        return logits.masked_fill_(outside_nucleus(logits.float(), top_p[:, None]), -torch.inf)

    with (
        torch.compiler.set_stance("force_eager"),
        patch.object(topk_topp_sampler, "apply_top_k_top_p", top_p_only),
    ):
        yield


def _lora_arguments(ranks: Sequence[int], device: torch.device, model: PreTrainedModel) -> dict[str, Any]:
    # On a CPU, vLLM gives a draw with no adapter the one in its last slot, so that slot must stay empty.
    slots = len(ranks) + 1 if device.type == "cpu" else min(len(ranks), _ADAPTERS_IN_A_BATCH)
    # And it cannot score given tokens with a head that is open to adapters, even if none uses it.
    layers = {
        name.rpartition(".")[2]
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear) and layer is not model.get_output_embeddings()
    }
    return {
        "enable_lora": True,
        "lora_target_modules": sorted(layers) if device.type == "cpu" else None,
        "max_loras": slots,
        "max_cpu_loras": max(slots, len(ranks)),
        "max_lora_rank": min(rank for rank in get_args(MaxLoRARanks) if rank >= max(ranks)),
    }
