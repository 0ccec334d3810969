"""What it costs to spread samples over eight checkpoints. Each side is a real `retainrl infer` job."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

import cyclopts

from cluster.launch.launcher import CPU_ALLOCATOR
from cluster.recipes.files import load_recipe
from perf.checkpoints import POOL, prompts_of, write_pools

Part = Literal["long", "short", "small-job", "early-stop"]
Kind = Literal["full", "lora"]
Figures = dict[str, Any]

_PROMPT_TOKENS, _LONG, _SHORT = 64, 256, 16
_AS_THEY_STAND = ("prompt.chat_template=null", "prompt.instruction=null")


@dataclass(frozen=True)
class Job:
    """`seconds` is the whole command. `answering` leaves out start-up, but not reading the checkpoints."""

    seconds: float
    answering: float
    tokens: int
    answers: list[str | None]


@dataclass(frozen=True)
class Bench:
    folder: Path
    engine: str

    def infer(self, kind: Kind, data: object, k: int, t: int, *more: str) -> Job:
        out = self.folder / "answers.jsonl"
        out.unlink(missing_ok=True)
        command = ["cluster", "infer", self.folder / kind, "--data", data, "-k", k, "-t", t, "--out", out]
        seconds, result = _timed(*command, f"rollout.engine={self.engine}", "cluster.device=cpu", *more)
        rows = [json.loads(line) for line in out.read_text().splitlines()]
        [answering] = re.findall(r"Answering took ([\d.]+) s", result.stderr)
        return Job(seconds, float(answering), sum(r["tokens"] for r in rows), [r["answer"] for r in rows])

    def prompts(self, count: int) -> Path:
        file = self.folder / "prompts.jsonl"
        file.write_text("".join(json.dumps({"prompt": p}) + "\n" for p in prompts_of(count, _PROMPT_TOKENS)))
        return file

    def spread(self, kind: Kind, prompts: int, new_tokens: int) -> Figures:
        settings = (*_AS_THEY_STAND, f"eval.max_new_tokens={new_tokens}")
        one, many = (self.infer(kind, self.prompts(prompts), 64, t, *settings) for t in (1, POOL))
        return {
            "prompts": prompts,
            "seconds": {"t=1": one.answering, f"t={POOL}": many.answering},
            "tokens": [one.tokens, many.tokens],
            "ratio": round(many.answering / one.answering, 2),
            "ratio_with_start_up": round(many.seconds / one.seconds, 2),
        }

    def small_job(self, kind: Kind) -> Figures:
        prompts = self.prompts(8)
        ours = self.infer(kind, prompts, POOL, POOL, *_AS_THEY_STAND, f"eval.max_new_tokens={_SHORT}")
        restarts = [
            _timed("perf.vllm_peer", folder, prompts, _SHORT) for folder in (self.folder / kind).iterdir()
        ]
        seconds = sum(seconds for seconds, _ in restarts)
        return {
            "seconds": {"ours": round(ours.seconds, 1), "restarting": round(seconds, 1)},
            "tokens": [ours.tokens, sum(int(result.stdout.split()[-1]) for _, result in restarts)],
            "ratio": round(seconds / ours.seconds, 2),
        }

    def early_stop(self, kind: Kind) -> Figures:
        asking = load_recipe("demo").prompt.model_dump() | {"stop": ["}"]}
        settings = (f"prompt={json.dumps(asking)}", "eval.max_new_tokens=8", "eval.limit=32")
        whole, early = (
            self.infer(kind, "comparisons-heldout", 32, POOL, *settings, *flag)
            for flag in ((), ("--early-stop",))
        )
        return {
            "answers": len(whole.answers),
            "answered": sum(answer is not None for answer in whole.answers),
            "same": sum(a == b for a, b in zip(whole.answers, early.answers, strict=True)),
            "tokens": [whole.tokens, early.tokens],
            "seconds": {"whole": whole.answering, "early": early.answering},
        }

    def measure(self, parts: list[Part], kinds: list[Kind], prompts: dict[Kind, int]) -> Iterator[Figures]:
        for part in parts:
            for kind in kinds:
                if part == "small-job":
                    figures = self.small_job(kind)
                elif part == "early-stop":
                    figures = self.early_stop(kind)
                else:
                    figures = self.spread(kind, prompts[kind], _LONG if part == "long" else _SHORT)
                yield {"part": part, "checkpoints": kind, **figures}


def _timed(*module_and_arguments: object) -> tuple[float, subprocess.CompletedProcess[str]]:
    command, started = [sys.executable, "-m", *map(str, module_and_arguments)], time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | CPU_ALLOCATOR)
    if result.returncode:
        sys.exit(result.stderr)
    return time.perf_counter() - started, result


def main(
    *parts: Part,
    checkpoints: Annotated[list[Kind] | None, cyclopts.Parameter(negative=())] = None,
    prompts: int = 8,
    lora_prompts: int = 1,
    engine: Literal["vllm", "transformers"] = "vllm",
) -> None:
    """Print a line of JSON for each part and kind of checkpoint.

    Parameters
    ----------
    parts
        By default, all.
    prompts
        For long and short. Full checkpoints take turns, so each gets a batch of eight times as many draws.
    lora_prompts
        Adapters share a batch, so more prompts only make that part longer.
    """
    with TemporaryDirectory() as folder:
        write_pools(Path(folder))
        chosen = list(parts) or ["long", "short", "small-job", "early-stop"]
        counts: dict[Kind, int] = {"full": prompts, "lora": lora_prompts}
        for figures in Bench(Path(folder), engine).measure(chosen, checkpoints or list(counts), counts):
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
