"""The other side: TRL's GRPO trainer, with a pause round each step."""

import time
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from perf.versus.noise import noise
from perf.versus.turns import Pause
from perf.versus.workloads import Workload


def run(pause: Pause, recipe: dict[str, Any], rows: list[dict[str, str]], workload: Workload) -> None:
    """`rows` hold the rendered prompts, in training order."""
    with ExitStack() as patches:
        if workload.peer_engine == "vllm":
            _fit_vllm_to_the_cpu(patches)
        _train(pause, recipe, rows, workload)


def _train(pause: Pause, recipe: dict[str, Any], rows: list[dict[str, str]], workload: Workload) -> None:
    import torch
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    from rewards import grade

    figures: dict[str, float] = {}

    def reward(
        completions: list[str], completion_ids: list[list[int]], gold: list[str], **_: Any
    ) -> list[float]:
        figures["tokens"] = sum(map(len, completion_ids))
        extras = noise(completions) if workload.prompt_tokens else [0] * len(completions)
        return [grade(*pair).reward + extra for *pair, extra in zip(completions, gold, extras, strict=True)]

    class Turns(TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            pause({})

        def on_step_end(self, *_: Any, **__: Any) -> None:
            pause(figures)

    class Trainer(GRPOTrainer):
        def _generate(self, prompts: list[str]) -> Any:
            started, generated = time.perf_counter(), super()._generate(prompts)
            figures["engine_seconds"] = time.perf_counter() - started
            return generated

    train, on_vllm = recipe["train"], workload.peer_engine == "vllm"
    to_the_limit = {"min_tokens" if on_vllm else "min_new_tokens": workload.new_tokens}
    config = GRPOConfig(
        output_dir=f"{recipe['out']}-peer",
        model_init_kwargs={"dtype": torch.float32},
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        max_steps=train["steps"],
        learning_rate=train["lr"],
        lr_scheduler_type=train["schedule"],
        warmup_steps=train["warmup_steps"],
        beta=train["kl"],
        entropy_coef=train["entropy"],
        num_generations=workload.samples,
        max_completion_length=workload.new_tokens,
        generation_kwargs=to_the_limit if workload.prompt_tokens else None,
        per_device_train_batch_size=workload.peer_micro_batch,
        gradient_accumulation_steps=workload.prompts * workload.samples // workload.peer_micro_batch,
        use_vllm=on_vllm,
        vllm_mode="colocate",
        vllm_max_model_length=(workload.prompt_tokens or 256) + workload.new_tokens,
        vllm_importance_sampling_correction=False,  # it would cost TRL another pass
        shuffle_dataset=False,
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    Trainer(recipe["model"], reward, config, Dataset.from_list(rows), callbacks=[Turns()]).train()


def _fit_vllm_to_the_cpu(patches: ExitStack) -> None:
    """TRL's own arguments and weight update fail on vLLM's CPU build. It gets those of our vLLM engine."""
    from packaging.version import Version
    from trl import import_utils

    from sampling.engines.vllm_engine import CPU_ARGUMENTS, vllm, without_compiling

    def is_available(min_version: str = "0") -> bool:
        """TRL looks for a distribution named vllm."""
        return Version(vllm.__version__) >= Version(min_version)

    patches.enter_context(patch.object(import_utils, "is_vllm_available", is_available))
    from trl.generation import vllm_generation

    def start(model: str, max_model_len: int, **_: Any) -> Any:
        # A cache that holds a step's samples and no more, so as not to inflate TRL's memory.
        arguments = CPU_ARGUMENTS | {"kv_cache_memory_bytes": 1 << 29}
        return vllm.LLM(model, dtype="float32", max_model_len=max_model_len, **arguments)

    def sync_weights(generation: Any) -> None:
        weights = iter(generation.model.state_dict().items())
        generation.llm.collective_rpc("reload_weights", kwargs={"weights_iterator": weights})
        generation.llm.reset_prefix_cache()

    patches.enter_context(without_compiling())
    patches.enter_context(patch.object(vllm_generation, "LLM", start))
    patches.enter_context(patch.object(vllm_generation.VLLMGeneration, "sync_weights", sync_weights))
