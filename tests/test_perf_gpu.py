"""`python -m perf.gpu` at small size, so that no time on a GPU goes to a mistake in it."""

import json
import subprocess
import sys

import pytest

from perf.gpu.__main__ import CHECKOUT, WEIGHTS
from sampling.engines.choice import vllm_device


def perf_gpu(out, *words):
    command = [sys.executable, "-m", "perf.gpu", *words, "--out", str(out)]
    status = subprocess.run(command, cwd=CHECKOUT).returncode
    return status, json.loads((out / "summary.json").read_text())


@pytest.mark.slow
@pytest.mark.skipif(vllm_device() is None, reason="needs vLLM")
def test_every_part_passes(tmp_path):
    status, summary = perf_gpu(tmp_path, "--minutes", "60")
    failed = [name for name, part in summary["parts"].items() if part["status"] != "passed"]
    assert not failed, [
        (summary["parts"][name], (tmp_path / f"{name}.log").read_text()[-5000:]) for name in failed
    ]
    assert (status, summary["parts"].keys()) == (0, WEIGHTS.keys())
    assert len(summary["parts"]["resume"]["eval_rewards"]) == 9
    assert summary["parts"]["full"]["engine"] == "vllm"


def test_it_goes_on_past_a_part_that_runs_out_of_time(tmp_path):
    status, summary = perf_gpu(tmp_path, "full", "learner", "--minutes", "0")
    assert (status, summary["passed"]) == (1, False)
    assert [part["status"] for part in summary["parts"].values()] == ["timed out"] * 2
    assert sorted(file.name for file in tmp_path.iterdir()) == ["full.log", "learner.log", "summary.json"]
