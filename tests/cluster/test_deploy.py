"""The files in cluster/deploy, as far as they can be checked with no Docker, Kubernetes or Slurm."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tomllib
from importlib.util import find_spec
from pathlib import Path

import jsonschema
import pytest
from packaging.requirements import Requirement
from ruamel.yaml import YAML

from cluster.cli import app
from cluster.deploy import drain
from cluster.jobs.plan import plan_recipe
from cluster.launch.plan.machines import find_machines
from cluster.launch.submit.command import cluster_command
from cluster.launch.submit.job import PACKAGES, STOP_SECONDS
from cluster.launch.submit.uploads import Uploads
from cluster.recipes.files import load_recipe
from tests.cluster.jobs import CHECKOUT
from tests.published_sizes import save_qwen3_config

DEPLOY = CHECKOUT / "cluster/deploy"
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
JOB, POLICY = (document["spec"] for document in YAML(typ="safe", pure=True).load_all(DEPLOY / "rayjob.yaml"))
CLUSTER = JOB["rayClusterSpec"]
PODS = [group["template"] for group in (CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"])]

STAND_INS = {
    "python": "case $3 in *secrets*) echo token;; *ip_address*) echo 10.0.0.1;; esac",
    "srun": 'echo "srun $RAY_AUTH_MODE $*" >>calls; exec sleep 60',
    "scontrol": 'echo "scontrol $*" >>calls',
    "retainrl": """trap 'sleep 0.1; echo saved >>calls; exit 130' TERM
        until [ "$(grep -c srun calls)" = 2 ]; do sleep 0.01; done
        echo "$RAY_ADDRESS $2"; while sleep 0.01; do :; done""",
}


def test_the_image_gets_every_package_and_names_real_extras():
    admitted = re.findall(r"^!(.*)", (CHECKOUT / ".dockerignore").read_text(), re.MULTILINE)
    assert set(admitted) == {*PACKAGES, "LICENSE", PROJECT["readme"], "pyproject.toml", "setup.py"}
    extras = re.search(r"/source\[(.*)\]", (DEPLOY / "Dockerfile").read_text())[1].split(",")
    assert {"vllm", "s3"} <= set(extras) <= PROJECT["optional-dependencies"].keys()


def test_the_ray_job_runs_a_real_command_with_our_ray_on_enough_gpus_memory_and_disk(tmp_path):
    _, recipe, *keys = cluster_command(app, shlex.split(JOB["entrypoint"]), Uploads())
    limits = PODS[1]["spec"]["containers"][0]["resources"]["limits"]
    loaded = load_recipe(recipe, [*keys, f"model={save_qwen3_config(tmp_path, '8B')}"])
    planned = plan_recipe(loaded, find_machines(str(limits["nvidia.com/gpu"]), 80)).as_json()
    needs = {key: budget["bytes"] / 2**30 for key, budget in planned["budgets"].items()}
    assert planned["fits"]
    assert needs["main_memory"] < 0.7 * int(limits["memory"].removesuffix("Gi"))  # Ray's store has the rest
    for pod, budget in zip(PODS, ("driver_disk", "scratch_disk"), strict=False):
        [claim] = [volume["ephemeral"] for volume in pod["spec"]["volumes"] if "ephemeral" in volume]
        size = claim["volumeClaimTemplate"]["spec"]["resources"]["requests"]["storage"]
        assert 2 * needs[budget] < int(size.removesuffix("Gi"))
    [ray] = [needed for needed in map(Requirement, PROJECT["dependencies"]) if needed.name == "ray"]
    assert CLUSTER["rayVersion"] in ray.specifier


def test_the_ray_jobs_pods_are_private():
    assert (CLUSTER["authOptions"]["mode"], CLUSTER["headGroupSpec"]["serviceType"]) == ("token", "ClusterIP")
    for pod in (*PODS, JOB["submitterPodTemplate"]):
        assert pod["metadata"]["labels"] == POLICY["podSelector"]["matchLabels"]
    assert all(peer["podSelector"]["matchLabels"] for rule in POLICY["ingress"] for peer in rule["from"])


def test_the_ray_jobs_pods_wait_for_the_run_to_save():
    assert JOB["backoffLimit"] > 0
    for pod in PODS:
        assert pod["spec"]["terminationGracePeriodSeconds"] >= STOP_SECONDS
        assert pod["spec"]["containers"][0]["lifecycle"]["preStop"]["exec"]["command"][-1] == drain.__name__
    actors = "".join(file.read_text() for file in CHECKOUT.glob("actors/*.py"))
    assert all(
        re.search(rf"class {name}\b", actors) for name in drain.ESSENTIAL_ACTORS if name != "JobSupervisor"
    )


def test_the_launcher_file_fits_rays_schema_and_opens_no_port():
    config = YAML(typ="safe", pure=True).load(DEPLOY / "launcher.yaml")
    schema = Path(find_spec("ray").origin).parent / "autoscaler/ray-schema.json"
    jsonschema.validate(config, json.loads(schema.read_text()))
    assert config["auth_mode"] == "token"
    for node in config["available_node_types"].values():
        disk = node["node_config"]["BlockDeviceMappings"][0]["Ebs"]
        assert disk["Throughput"] >= 1000
        assert disk["Throughput"] <= disk["Iops"] / 4  # gp3 allows no more
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert all(node["node_config"]["SecurityGroupIds"] for node in config["available_node_types"].values())


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_the_slurm_script_passes_shellcheck():
    subprocess.run(["shellcheck", DEPLOY / "slurm.sh"], check=True)


@pytest.mark.parametrize(("sent", "then"), [(signal.SIGUSR1, ["scontrol requeue 7"]), (signal.SIGTERM, [])])
def test_under_slurm_the_run_saves_and_only_the_time_limit_requeues_it(sent, then, tmp_path):
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.defpath}", "SLURM_JOB_ID": "7", "SLURMD_NODENAME": "first"}
    environment |= {"SLURM_JOB_NUM_NODES": "3", "SLURM_CPUS_ON_NODE": "2"}
    command = ["bash", DEPLOY / "slurm.sh", "train", "my $recipe"]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True) as job:
        started = job.stdout.readline()
        job.send_signal(sent)
        assert (started, job.wait(10)) == ("10.0.0.1:6379 my $recipe\n", 130)
    calls = (tmp_path / "calls").read_text().splitlines()
    assert all(call.startswith("srun token ") for call in calls[:2])
    assert calls[2:] == ["saved", *then]
