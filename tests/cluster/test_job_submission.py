"""`ray job submit` to two nodes that share no disk, with vLLM and two DeepSpeed ranks."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from transformers import AutoModelForCausalLM

from sampling.engines.choice import EngineSpec, vllm_device
from sampling.engines.protocol import Sampling, generate
from sampling.models import ModelSource
from sampling.records.run import RunDirectory
from tests.cluster.jobs import CHECKOUT, write_job
from tests.processes import children
from tests.tiny import plain_scores

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(vllm_device() != "cpu", reason="needs vLLM's CPU build, which `make test` installs"),
    pytest.mark.skipif(
        not any(own.isup for name, own in psutil.net_if_stats().items() if name == "lo")
        or any(own.isup for name, own in psutil.net_if_stats().items() if name != "lo"),
        reason="`ray start` contacts outside addresses, so it runs only under tests/tools/loopback",
    ),
]

BIN = Path(sys.executable).parent
ENVIRONMENT = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
ENVIRONMENT |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
HEAD, DASHBOARD = "127.0.0.1:6379", "http://127.0.0.1:8265"


@contextmanager
def node(temporary, hidden, options):
    """A Ray node to which the temporary folder and the `hidden` ones are empty, private disks."""
    mounts = "".join(f"mount -t tmpfs tmpfs {folder} && " for folder in (temporary, *hidden))
    command = f"{mounts} exec ray start --block --num-cpus=1 --object-store-memory=500000000 {options}"
    environment = {**ENVIRONMENT, "TMPDIR": temporary, "RAY_TMPDIR": temporary}
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", command], env=environment, cwd="/") as process:
        try:
            yield
        finally:
            family = psutil.Process(process.pid).children(recursive=True)
            process.terminate()
            for survivor in psutil.wait_procs(family, timeout=10)[1]:
                survivor.kill()
            process.kill()


def listed(kind):
    """The cluster's own record of its nodes, actors or jobs."""
    command = ["ray", "list", kind, "--address", DASHBOARD, "--format=json", "--detail"]
    printed = subprocess.run(command, env=ENVIRONMENT, stdout=subprocess.PIPE, check=True).stdout
    return [] if b"No resource in the cluster" in printed else json.loads(printed)


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, "the cluster did not come up"
        time.sleep(1)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Starts the cluster. Gives a folder that only the head node can see."""
    folder = tmp_path_factory.mktemp("runs")
    with ExitStack() as stack:
        temporary = stack.enter_context(tempfile.TemporaryDirectory())  # a short path, for Ray's sockets
        # Another test's Ray may hold the agent's usual port.
        head = "--head --node-ip-address=127.0.0.1 --port=6379 --dashboard-agent-listen-port=20001"
        stack.enter_context(node(temporary, [], head))
        wait_until(lambda: is_listening(8265))
        ports = "--dashboard-agent-listen-port=20002 --min-worker-port=21000 --max-worker-port=21999"
        stack.enter_context(
            node(temporary, [folder], f"--address={HEAD} --node-ip-address=127.0.0.2 {ports}")
        )
        wait_until(lambda: len(listed("nodes")) == 2)
        yield folder


@pytest.fixture(scope="module")
def submit(runs, tmp_path_factory, model_folder):
    """Submits from a copy of the checkout that holds a recipe and its data."""
    clone = tmp_path_factory.mktemp("clone")
    for package in ("actors", "benchmarks", "cluster", "rewards", "rl", "sampling"):
        shutil.copytree(CHECKOUT / package, clone / package)
    write_job(clone, model_folder)

    def submit(*overrides):
        command = ["ray", "job", "submit", "--address", DASHBOARD, "--working-dir", ".", "--"]
        command += ["python", "-m", "cluster", "train", "tiny.yaml", *overrides]
        return subprocess.run(
            command, cwd=clone, env=ENVIRONMENT, capture_output=True, text=True, timeout=900
        )

    return submit


@pytest.fixture(scope="module")
def run(runs, submit):
    placement = ["cluster.learners=2", "cluster.zero=3", "cluster.rollout_workers=2", "cluster.evaluators=1"]
    result = submit(f"out={runs / 'run'}", "rollout.engine=vllm", "train.steps=4", *placement)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Report: " in result.stdout
    return RunDirectory(runs / "run")


def test_the_job_trains_on_both_nodes_with_vllm_in_step_with_the_learner(run):
    actors = listed("actors")
    for kind in ("LearnerRank", "RolloutWorker"):
        assert len({actor["node_id"] for actor in actors if actor["class_name"] == kind}) == 2
    assert (run.info()["status"], run.info()["engine"]) == ("finished", "vllm")
    assert {"zero_pp_rank_0", "zero_pp_rank_1"} == {
        file.name[:14] for file in run.path.glob("state/step-4/*/*.pt")
    }
    assert run.metrics()[-1]["kl"] > 1e-3
    assert max(line["logprob_gap"] for line in run.metrics()) < 1e-5


def test_the_evaluator_with_its_own_engine_samples_every_checkpoint(run):
    report = json.loads((run.path / "report.json").read_text())
    assert [own["step"] for own in report["benchmarks"]["heldout"]["checkpoints"]] == [0, 2, 4]


def sample_with_vllm(folder, prompt):
    engine = EngineSpec("vllm", ModelSource(folder), "cpu", 64).start()
    return next(generate(engine, [prompt], [0], Sampling(1, 8)))[0][0]


def test_a_zero_3_checkpoint_loads_as_it_is_in_vllm_and_in_transformers(run):
    folder, prompt = str(run.folder("checkpoints", 4)), np.array([0, 9, 10], np.int32)
    with children(1) as call:
        [completion] = call(sample_with_vllm, folder, prompt)
    expected = plain_scores(AutoModelForCausalLM.from_pretrained(folder), prompt, completion.token_ids)[0]
    np.testing.assert_allclose(completion.logprobs, expected.detach(), atol=5e-5)


def test_an_out_that_ray_would_delete_is_refused(submit):
    result = submit("out=runs/first")
    assert "Give an absolute path" in result.stdout
    assert 2 in [job["driver_exit_code"] for job in listed("jobs")]
