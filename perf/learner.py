"""Times the learner alone, on a randomly initialised Qwen3-0.6B. It needs no Ray, vLLM or download.

A GPU runs it at full size in bf16. A CPU runs two layers in fp32, on a sixteenth of the lengths.
"""

import gc
import json
from collections.abc import Callable
from statistics import median
from tempfile import TemporaryDirectory
from typing import Literal

import cyclopts
import numpy as np
import torch

from perf.flops import matmul_rate, seconds_of, useful_flops
from rewards.graders import Grade
from rl.algorithms.algorithm import Algorithm
from rl.config import LearnerConfig, StepHyperparams
from rl.learner.process_group import join_group, open_rendezvous
from sampling.models import ModelSource, compute_dtype
from sampling.records.problem import Problem
from sampling.types import Completion, Prompt, TrajectoryGroup
from tests.published_sizes import save_qwen3_config

SMALL = {"num_hidden_layers": 2, "vocab_size": 8192}
# Prompts, tokens in a prompt, completions of a prompt, and tokens in a completion.
SHAPES = {"long": (2, 128, 2, 16_256), "shared": (4, 3072, 8, 256)}


def random_rollouts(
    prompts: int, length: int, samples: int, new: int, vocabulary: int
) -> list[TrajectoryGroup]:
    """Return groups of `samples` completions of `new` random tokens, each after a prompt of `length`."""
    random = np.random.default_rng(0)

    def tokens(count: int) -> np.ndarray:
        return random.integers(vocabulary, size=count, dtype=np.int32)

    return [
        TrajectoryGroup.single_turn(
            Prompt(Problem(str(number), "", "", "exact", str(number)), "", tokens(length)),
            tuple(Completion(tokens(new), np.zeros(new, np.float32), "", True) for _ in range(samples)),
            tuple(Grade("", False, sample % 2, "ok") for sample in range(samples)),
        )
        for number in range(prompts)
    ]


def our_step(
    source: ModelSource, learner_config: LearnerConfig, groups: list[TrajectoryGroup], device: torch.device
) -> tuple[Callable[[], object], float]:
    """Return a function that takes one step of the learner, and the step's useful FLOPs."""
    from rl.learner.learner import Learner

    learner, flops = Learner(source, learner_config, device, compute_dtype(device)), []
    hook = learner.policy.register_forward_hook(
        lambda policy, inputs, _: flops.append(useful_flops(policy.model, inputs[0], backward=True))
    )
    learner.train(groups, StepHyperparams(1e-6))
    hook.remove()
    return lambda: learner.train(groups, StepHyperparams(1e-6)), sum(flops)


def padded_step(
    source: ModelSource, groups: list[TrajectoryGroup], device: torch.device, rows: int
) -> Callable[[], None]:
    """Return a function that makes the same update with `transformers` alone, on padded batches.

    It computes logits only for the completions.
    """
    model = source.load(compute_dtype(device)).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True)
    samples, new = Algorithm().annotate(groups), len(groups[0].completions[0].token_ids)
    token_ids = torch.tensor(np.stack([sample.tokens for sample in samples]), device=device).long()
    weights = torch.tensor([sample.advantage * sample.weight for sample in samples], device=device).float()

    def step() -> None:
        for batch, batch_weights in zip(token_ids.split(rows), weights.split(rows), strict=True):
            logits = model(batch[:, :-1], use_cache=False, logits_to_keep=new).logits
            logprobs = logits.float().log_softmax(dim=-1).gather(-1, batch[:, -new:, None])
            (-logprobs.sum(dim=(1, 2)) @ batch_weights).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()

    step()
    return step


def main(
    *,
    shapes: tuple[Literal["long", "shared"], ...] = ("long", "shared"),
    steps: int = 3,
    micro_batch_tokens: int = 16_384,
    padded_rows: int = 4,
    gradient_checkpointing: bool = False,
    zero: int | None = None,
    shrink: int | None = None,
) -> None:
    """Print a line of JSON for each shape. Times are medians of whole steps, with no KL, after a warm-up.

    Parameters
    ----------
    shapes
        `long` is 16,384-token sequences. `shared` is 3,072-token prompts × 8 samples × 256 tokens.
    padded_rows
        Sequences in each of the padded batch's passes.
    zero
        The ZeRO stage. By default, a recipe's.
    shrink
        Divide the lengths by this. By default it is 1 on a GPU and 16 on a CPU.
    """
    on_gpu = torch.cuda.is_available()
    device, shrink = torch.device("cuda" if on_gpu else "cpu"), shrink or (1 if on_gpu else 16)
    rendezvous, _server = open_rendezvous("127.0.0.1")
    join_group(rendezvous, 0, 1, device)
    rate = matmul_rate(device, compute_dtype(device))
    learner_config = LearnerConfig(
        reference=False,
        micro_batch_tokens=micro_batch_tokens // shrink,
        gradient_checkpointing=gradient_checkpointing,
        zero=(2 if on_gpu else 0) if zero is None else zero,
    )

    def timed(step: Callable[[], object]) -> float:
        return median(seconds_of(step, device) for _ in range(steps))

    with TemporaryDirectory() as folder:
        source = ModelSource(save_qwen3_config(folder, "0.6B", **{} if on_gpu else SMALL), has_weights=False)
        config = source.config()
        for shape in shapes:
            prompts, length, samples, new = SHAPES[shape]
            groups = random_rollouts(prompts, length // shrink, samples, new // shrink, config.vocab_size)
            step, flops = our_step(source, learner_config, groups, device)
            seconds, tokens = timed(step), prompts * samples * (length // shrink + new // shrink)
            figures = {
                "seconds": seconds,
                "tokens_per_second": tokens / seconds,
                "matmul_share": flops / seconds / rate,
            }
            if on_gpu:
                figures["peak_gib"] = torch.cuda.max_memory_allocated() / 2**30
            del step
            gc.collect()
            if shape == "shared":
                figures["padded_seconds"] = timed(padded_step(source, groups, device, padded_rows))
                figures["ratio"] = figures["padded_seconds"] / seconds
            if on_gpu:
                torch.cuda.reset_peak_memory_stats()
            about = {
                "shape": shape,
                "device": torch.cuda.get_device_name() if on_gpu else "cpu, at small size",
            }
            print(json.dumps(about | {key: round(value, 3) for key, value in figures.items()}), flush=True)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    cyclopts.run(main)
