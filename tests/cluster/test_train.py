"""The main job from end to end, on an embedded Ray, with the `transformers` engine."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from cluster import load_recipe, train
from cluster.jobs.train.smoke import smoke
from sampling.records.errors import UsageError
from sampling.run.directory import RunDirectory
from sampling.run.samples import SCHEMA
from tests.cluster.jobs import CHECKOUT, RETAINRL, retainrl, write_job

pytestmark = pytest.mark.slow

STEPS = [2, 4, 6, 8, 9]


def install_a_wheel(folder):
    """Gives the folder that it was installed into."""
    ignored = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    source = shutil.copytree(CHECKOUT, folder / "source", ignore=ignored)
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--quiet", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    shutil.rmtree(source)
    return folder / "site"


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, model_folder):
    """A whole run, by an installed copy, from a folder whose files have our packages' names."""
    folder = tmp_path_factory.mktemp("unbroken")
    site = install_a_wheel(tmp_path_factory.mktemp("wheel"))
    for name in ("rewards", "actors", "sampling"):
        (folder / f"{name}.py").write_text("raise ImportError('the user\\'s own file')")
    recipe = write_job(folder, model_folder)
    installed = {
        "program": [site / "bin" / "retainrl"],
        "cwd": folder,
        "env": {**os.environ, "PYTHONPATH": str(site)},
    }
    output = retainrl("train", recipe.name, "out=run", **installed)
    return SimpleNamespace(
        run=RunDirectory(folder / "run"), recipe=recipe, output=output, installed=installed
    )


def test_the_installed_copy_has_its_recipes(unbroken):
    assert "SmolLM2-135M-Instruct" in retainrl("recipes", "demo", **unbroken.installed).stdout


def test_the_run_directory_is_as_documented(unbroken):
    run = unbroken.run
    assert sorted(path.name for path in run.path.glob("[!.]*")) == [
        *("checkpoints", "metrics.jsonl", "recipe.yaml", "report.html", "report.json", "report.md"),
        *("run.json", "samples", "state"),
    ]
    assert [path.name for path in (run.path / "state").iterdir()] == ["step-9"]
    assert run.info().items() >= {"format": 1, "status": "finished", "engine": "transformers"}.items()


def test_the_model_learns_and_the_engine_follows_it(unbroken):
    metrics = unbroken.run.metrics()
    assert [line["step"] for line in metrics] == list(range(1, 10))
    assert sum(line["reward"] for line in metrics[-3:]) / 3 > metrics[0]["reward"] + 0.15
    assert metrics[0]["kl"] == 0 < metrics[-1]["kl"]
    assert max(line["logprob_gap"] for line in metrics) < 1e-5


def test_checkpoints_form_a_lineage_and_load_in_plain_transformers(unbroken):
    run = unbroken.run
    digests = [checkpoint.digest for checkpoint in run.checkpoints()]
    assert [checkpoint.step for checkpoint in run.checkpoints()] == STEPS
    assert [checkpoint.parent for checkpoint in run.checkpoints()] == [
        run.info()["base_digest"],
        *digests[:-1],
    ]
    first, last = (AutoModelForCausalLM.from_pretrained(run.folder("checkpoints", step)) for step in (2, 9))
    assert not first.lm_head.weight.equal(last.lm_head.weight)
    assert AutoTokenizer.from_pretrained(run.folder("checkpoints", 9)).chat_template


def test_the_report_is_a_function_of_the_samples_of_every_checkpoint(unbroken):
    table = unbroken.run.samples()
    rows = table.to_pylist()
    assert table.schema == SCHEMA
    assert len({(row["step"], row["problem_id"], row["sample"]) for row in rows}) == len(rows) == 6 * 8 * 4
    benchmark = json.loads((unbroken.run.path / "report.json").read_text())["benchmarks"]["heldout"]
    accuracies = {own["step"]: own["accuracy"]["value"] for own in benchmark["checkpoints"]}
    right = {step: sum(row["correct"] for row in rows if row["step"] == step) / 32 for step in [0, *STEPS]}
    assert accuracies == pytest.approx(right)
    assert (8, 2) in {(cell["k"], cell["t"]) for cell in benchmark["temporal"]}


def test_the_summary_goes_to_stdout_and_the_progress_to_stderr(unbroken):
    assert "heldout" in unbroken.output.stdout
    assert "step 9/9" in unbroken.output.stderr
    assert "step 9/9" not in unbroken.output.stdout


def test_a_finished_run_is_only_reported_again(unbroken):
    again = retainrl("train", unbroken.run.recipe_file)
    assert "Starting Ray" not in again.stderr
    assert again.stdout == unbroken.output.stdout


def stop_at(line, stop_signal, *arguments):
    """Signal a run once it has logged `line`. Gives its status, its last words and where it listened."""
    with subprocess.Popen([RETAINRL, *map(str, arguments)], stderr=subprocess.PIPE, text=True) as job:
        assert any(logged.startswith(line) for logged in job.stderr)
        job.send_signal(signal.SIGSTOP)
        family = psutil.Process(job.pid).children(recursive=True)
        listening, agents = set(), []
        for process in family:
            with suppress(psutil.NoSuchProcess):
                agents += [process] * process.name().startswith(("ray::DashboardA", "ray::RuntimeEnv"))
                listening |= {
                    own.laddr.ip for own in process.net_connections("tcp") if own.status == "LISTEN"
                }
        job.send_signal(stop_signal)
        job.send_signal(signal.SIGCONT)
        last_words = job.stderr.read()
    # Once its driver is killed outright, Ray's own agents linger for a minute or two.
    for agent in agents if stop_signal == signal.SIGKILL else ():
        with suppress(psutil.NoSuchProcess):
            agent.kill()
    left = [p for p in psutil.wait_procs(family, timeout=60)[1] if p.status() != psutil.STATUS_ZOMBIE]
    assert left == []
    return job.returncode, last_words, listening


def test_a_killed_and_resumed_run_equals_an_unbroken_one(unbroken, tmp_path):
    run = RunDirectory(tmp_path / "run")
    command = "train", unbroken.recipe, f"out={run.path}"

    status, _, listening = stop_at("step 5/9", signal.SIGKILL, *command)
    assert status == -signal.SIGKILL
    assert 2 <= run.saved_step() < 7
    assert listening
    assert listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}

    status, last_words, _ = stop_at("step 7/9", signal.SIGTERM, *command)
    assert (status, run.info()["status"]) == (130, "interrupted")
    assert 7 <= run.saved_step() == run.metrics()[-1]["step"] < 9
    assert last_words.splitlines()[-1].startswith("Interrupted")
    wider = RunDirectory(shutil.copytree(run.path, tmp_path / "wider"))

    # As if the kill had come between a checkpoint and its evaluation.
    run.samples_file("heldout", 4).unlink()
    # Users delete old checkpoints to save disk.
    shutil.rmtree(run.folder("checkpoints", 2))
    retainrl(*command)

    def untimed(metrics):
        return [{key: value for key, value in line.items() if "seconds" not in key} for line in metrics]

    assert run.checkpoints() == unbroken.run.checkpoints()[1:]
    assert untimed(run.metrics()) == untimed(unbroken.run.metrics())
    assert run.samples().equals(unbroken.run.samples())

    # Two ranks add their gradients up in another order, and so agree with one only to rounding.
    train(load_recipe(wider.recipe_file, ["cluster={learners: 2, zero: 3}"]))
    start, ours, theirs = (
        load_file(own.folder("checkpoints", step) / "model.safetensors")
        for own, step in ((wider, 6), (wider, 9), (unbroken.run, 9))
    )
    for name, weights in theirs.items():
        assert (ours[name] - weights).norm() < 1e-3 * (start[name] - weights).norm()


def test_no_two_prompts_steps_checkpoints_or_workers_share_their_samples(job):
    """The weights stand still and every prompt is the same, so only the seeds can tell samples apart."""
    for name in ("train", "heldout"):
        job.with_name(f"{name}.jsonl").write_text('{"prompt": "1 is 1", "gold": true}\n' * 4)
    run = RunDirectory(job.parent / "run")
    keys = ["train={steps: 4, prompts_per_step: 4, lr: 0}", "cluster.rollout_workers=2"]
    train(load_recipe(job, [f"out={run.path}", *keys]))

    metrics = run.metrics()
    assert len({line["entropy"] for line in metrics}) == 4
    # Had a step's prompts shared a seed, their rollouts would have merged into one in the prefix tree.
    assert all(line["model_tokens"] > 0.75 * line["tokens"] for line in metrics)
    long = [row["completion"] for row in run.samples().to_pylist() if row["tokens"] > 8]
    assert len(set(long)) == len(long) > 24


def test_rollouts_are_sampled_ahead_but_never_staler_than_allowed(job):
    run = RunDirectory(job.parent / "run")
    ahead = "rollout.staleness=2 rollout.batch_prompts=1 checkpoints.every=7 checkpoints.state_every=1"
    train(load_recipe(job, [f"out={run.path}", "train.steps=14", *ahead.split()]))

    metrics = run.metrics()
    assert [line["staleness"] for line in metrics[:3]] == [0, 1, 2]
    assert max(line["staleness"] for line in metrics) == 2
    # The engine's log-probabilities are the learner's own just where the weights were fresh.
    assert all((line["logprob_gap"] > 1e-4) == (line["staleness"] > 0) for line in metrics)
    assert sum(line["reward"] for line in metrics[-3:]) / 3 > metrics[0]["reward"] + 0.15
    assert set(run.samples()["step"].to_pylist()) == {0, 7, 14}
    assert [path.name for path in (run.path / "state").iterdir()] == ["step-14"]


def test_a_smoke_test_runs_at_full_length_and_leaves_nothing_behind(job, s3):
    summary = smoke(load_recipe(job, [f"out={s3.url}/smoked", "rollout.max_new_tokens=40"]))
    assert f"One step of {4 * 8 * 40:,} completion tokens was trained, saved and evaluated" in summary
    assert re.search(r"learner 0: [\d.]+ [GM]B\n  rollout worker 0: [\d.]+ [GM]B", summary)
    s3.download(f"{s3.url}/smoked", left := job.parent / "left")
    assert not left.exists()


@pytest.mark.thorough
def test_a_learner_that_runs_out_of_memory_names_the_keys_to_change(job):
    greedy = "train.deepspeed={zero_optimization: {reduce_bucket_size: 1e15}}"
    with pytest.raises(UsageError, match=r"(?s)Memory ran out in the learner.*train\.micro_batch_tokens"):
        smoke(load_recipe(job, [f"out={job.parent / 'runs/first'}", "cluster.zero=3", greedy]))
    assert not (job.parent / "runs").exists()


@pytest.mark.thorough
def test_dapo_with_an_adapter_and_an_adapting_kl_goes_on_as_if_unbroken(job):
    keys = "method: dapo, prompts_per_step: 4, mini_batch_prompts: 2, lr: 1e-2, lora: {}"
    keys += ", kl: 0.01, kl_target: 1e-6"
    whole, parts = (RunDirectory(job.parent / name) for name in ("whole", "parts"))
    for run, steps in ((whole, 4), (parts, 3), (parts, 4)):
        settings = [
            f"train={{{keys}, steps: {steps}}}",
            "rollout.samples=2",
            "rollout.save_every=1",
            "eval={}",
        ]
        train(load_recipe(job, [f"out={run.path}", "checkpoints.every=3", *settings]))

    assert parts.checkpoints() == whole.checkpoints()
    *_, before, after = parts.metrics()
    assert after["kl_weight"] == 2 * before["kl_weight"]
    assert max(line["logprob_gap"] for line in parts.metrics()) < 1e-5
    for line in parts.metrics():
        rows = map(json.loads, (parts.path / f"rollouts/step-{line['step']}.jsonl").read_text().splitlines())
        pairs = list(zip(rows, rows, strict=True))
        mixed = [a["tokens"] + b["tokens"] for a, b in pairs if a["reward"] != b["reward"]]
        assert len(pairs) > 4
        assert line["tokens"] == sum(mixed[:4])
