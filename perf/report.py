"""Times `retainrl report` on a large run, and on one with ten times the problems.

The run has a base model and 8 checkpoints with 64 samples of each problem. Its problems range from
never solved to always solved, a hard one draws up to 150 distinct wrong answers in several notations,
completions average 3,000 characters, and every sample has a reward model's score, in bf16's steps.
"""

import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import cyclopts
import numpy as np
import pyarrow as pa
from scipy.special import expit

from sampling.run.directory import RunDirectory
from sampling.run.samples import SCHEMA

CHECKPOINTS, SAMPLES, WRONG_ANSWERS = 8, 64, 150
NOTATIONS = [
    "{a}",
    r"\frac{{{a}}}{{{b}}}",
    r"{a}\sqrt{{{b}}}",
    "({a}, {b})",
    "{a}x^2 + {b}",
    r"\frac{{{a}\pi}}{{{b}}}",
]
STEPS = [
    "Substituting $x = {a}$ gives $\\frac{{{a}}}{{{b}}} + {c}$, which we simplify.",
    "Wait, I should check whether {a} really divides {c}, since the remainder would be {b}.",
    "By symmetry there are $\\binom{{{a}}}{{{b}}}$ ways, and each contributes {c}.",
    "$$\\sum_{{k=1}}^{{{a}}} k^2 - {b}k = {c}$$",
]


def write_run(folder: Path, problems: int) -> None:
    """Write the generated run, with this many problems, into `folder`."""
    rng = np.random.default_rng(0)
    run = RunDirectory(folder)
    run.update_info(name="large", status="finished", notes=[])
    lines = [
        STEPS[i % 4].format(a=a, b=b, c=c) for i, (a, b, c) in enumerate(rng.integers(2, 999, (50_000, 3)))
    ]
    answers = np.array([_answers(rng, NOTATIONS[p % len(NOTATIONS)]) for p in range(problems)], dtype=object)
    prompts = np.array(
        [" ".join(lines[i : i + 4]) for i in rng.integers(49_000, size=problems)], dtype=object
    )
    ease, problem = rng.normal(-0.5, 2.5, problems), np.repeat(np.arange(problems), SAMPLES)
    rows = len(problem)
    for step in range(0, 20 * CHECKPOINTS + 1, 20):
        rate = expit(ease + step / 160 + rng.normal(0, 0.8, problems))
        truncated = rng.random(rows) < 0.04
        correct = (rng.random(rows) < rate[problem]) & ~truncated
        wrong = 2 + (rng.zipf(1.4, rows) - 1) % WRONG_ANSWERS
        answer = answers[problem, np.where(correct, rng.random(rows) < 0.1, wrong)]
        lengths = np.minimum(rng.lognormal(3.55, 0.7, rows).astype(int) + 1, 400)
        spans = zip(rng.integers(49_000, size=rows), lengths, answer, truncated, strict=True)
        completions = [
            "\n".join(lines[i : i + n]) + ("" if cut else f"\n\\boxed{{{text}}}") for i, n, text, cut in spans
        ]
        columns = {
            **dict.fromkeys(["problem_id", "group"], problem.astype(str)),
            "sample": np.arange(rows) % SAMPLES,
            "prompt": prompts[problem],
            "completion": completions,
            "answer": np.where(truncated, None, answer),
            "gold": answers[problem, 0],
            "correct": correct,
            "reward": correct.astype(float),
            "truncated": truncated,
            "tokens": lengths * 25,
            "score": np.round(64 * rng.normal(correct * 1.5, 1)) / 64,
        }
        fixed = {"benchmark": "maths", "run": "large", "checkpoint": f"step-{step}", "step": step}
        fixed |= {"digest": rng.bytes(32).hex(), "settings": "t0.6", "grader": "math", "status": "ok"}
        columns |= {name: [value] * rows for name, value in fixed.items()}
        run.write_samples(
            "maths", step, pa.table(dict.fromkeys(SCHEMA.names, pa.nulls(rows)) | columns, schema=SCHEMA)
        )


def _answers(rng: np.random.Generator, notation: str) -> list[str]:
    """Return the gold, the gold written another way, and wrong answers, a quarter of them whole numbers."""
    a, b = 2 + rng.permutation(500)[: WRONG_ANSWERS + 1], rng.integers(2, 30, WRONG_ANSWERS + 1)
    gold, *wrong = (("{a}" if i % 4 == 3 else notation).format(a=a[i], b=b[i]) for i in range(len(a)))
    return [gold, gold.replace("\\frac", "\\dfrac").replace(" ", ""), *wrong]


def measure(problems: int) -> dict[str, Any]:
    """Time `retainrl report` on a generated run, and return its seconds, memory and page size."""
    with tempfile.TemporaryDirectory() as folder:
        # A child starts with its parent's peak memory, so this process must stay small.
        writer = multiprocessing.Process(target=write_run, args=(Path(folder), problems))
        writer.start()
        writer.join()
        start = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, "-m", "cluster", "report", folder], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if writer.exitcode or status:
            sys.exit("The report failed.")
        left_out = re.search(
            r"this page leaves out (.*?)\. ", (Path(folder) / "report.html").read_text("utf-8")
        )
        return {
            "problems": problems,
            "seconds": round(seconds, 1),
            "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
            "peak_mb": round(usage.ru_maxrss * 1024 / 1e6),
            "page_mb": round((Path(folder) / "report.html").stat().st_size / 1e6, 1),
            "page_leaves_out": left_out and left_out[1],
        }


def main(*, problems: int = 500, scale: int = 10) -> None:
    """Print a line of JSON for each size, and then the ratio of their times.

    Parameters
    ----------
    problems
        The problems in the smaller run.
    scale
        How many times as many the larger has. 1 skips it.
    """
    small = measure(problems)
    print(json.dumps(small), flush=True)
    if scale > 1:
        large = measure(problems * scale)
        print(json.dumps(large))
        print(
            json.dumps(
                {f"{key}_ratio": round(large[key] / small[key], 1) for key in ("seconds", "cpu_seconds")}
            )
        )


if __name__ == "__main__":
    cyclopts.run(main)
