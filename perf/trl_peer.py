"""TRL's GRPO trainer in a child process, taking one step each time that it is asked."""

import os
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from typing import Any

from cluster.recipes.schema import Recipe
from rewards import grade


def run_trl(recipe: Recipe, rows: list[dict[str, str]], micro_batch: int, pipe: Connection) -> None:
    """`rows` hold the rendered prompts, in training order. Sends each step's seconds and tokens."""
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    import torch
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    lengths: list[int] = []

    def reward(
        completions: list[str], completion_ids: list[list[int]], gold: list[str], **_: Any
    ) -> list[float]:
        lengths.extend(map(len, completion_ids))
        return [grade(completion, own).reward for completion, own in zip(completions, gold, strict=True)]

    class Turns(TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            pipe.recv()
            self.started = time.perf_counter()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            pipe.send((time.perf_counter() - self.started, sum(lengths)))
            lengths.clear()

    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            output_dir=folder,
            model_init_kwargs={"dtype": torch.float32},
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            max_steps=recipe.train.steps,
            learning_rate=recipe.train.lr,
            beta=recipe.train.kl,
            num_generations=recipe.rollout.samples,
            max_completion_length=recipe.rollout.max_new_tokens,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=recipe.train.prompts_per_step * recipe.rollout.samples // micro_batch,
            shuffle_dataset=False,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        GRPOTrainer(recipe.model, reward, config, Dataset.from_list(rows), callbacks=[Turns()]).train()
