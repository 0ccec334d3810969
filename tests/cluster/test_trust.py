"""What somebody else's run may do to the commands that read it, and what a run keeps of secrets."""

import os
import shutil
import subprocess
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pyarrow as pa
import pytest
from ruamel.yaml import YAML

from benchmarks.evaluation import Benchmark
from cluster.cli import app, checkpoints
from cluster.jobs.inputs import read_inputs
from cluster.jobs.resuming import differences, relabel_samples
from cluster.recipes.files import SHIPPED, dump_recipe, load_recipe
from cluster.recipes.inherited import eval_recipe, inherited_model_args, inherited_recipe
from sampling.checkpoints.checks import check_models
from sampling.checkpoints.find import open_sources
from sampling.checkpoints.saved import Source
from sampling.records.errors import UsageError
from sampling.run.directory import RunDirectory
from sampling.run.files import write_whole
from sampling.run.manifest import file_names
from sampling.run.samples import SCHEMA
from tests.cluster.jobs import FORMAT_1, RETAINRL, retainrl
from tests.sampling.checkpoints.helpers import edit_json
from tests.tiny import save_tiny_model

SECRET = "hunter2"


@pytest.fixture
def make_run(job, model_folder):
    """Gives a function that makes a run of `job` with overrides, whose checkpoint is the base model again."""

    def make(*overrides):
        run = RunDirectory(job.parent / "run")
        run.update_info(data=read_inputs(load_recipe(job)).digests())
        run.recipe_file.write_bytes(dump_recipe(load_recipe(job, overrides)))
        shutil.copytree(model_folder, run.staging("checkpoints", 2))
        run.publish("checkpoints", 2, digest="digest-2", parent=None)
        run.commit(2)
        return run

    return make


def sources(run):
    return open_sources([str(run.path)])


def test_a_run_grants_no_trust_and_names_no_server_key_or_function(make_run):
    server = "{model: m, url: 'http://127.0.0.1:9/v1', api_key_env: HOME}"
    run = make_run(
        "model_args={trust_remote_code: 1, use_kernels: true, attn_implementation: a/b, rope_theta: 5}",
        "rollout.vllm={trust_remote_code: true, worker_cls: a.B, tokenizer: /x, dtype: half}",
        *(f"{role}={server}" for role in ("judge", "teacher", "writer", "reviewer")),
        *("rewards={functions: [a.py:f], grader_weight: 0}", "train.loss=a.py:f", "track.wandb={}"),
        *("prompt.system=Be brief.", "seed=7"),
    )
    for recipe in (eval_recipe(sources(run), [], [], {}), inherited_recipe(sources(run), [])):
        assert (recipe.model_args, recipe.rollout.vllm) == ({"rope_theta": 5}, {"dtype": "half"})
        assert [recipe.judge, recipe.teacher, recipe.writer, recipe.reviewer] == [None] * 4
        assert (recipe.rewards.functions, recipe.train.loss, recipe.track.wandb) == ({}, None, None)
        assert (recipe.prompt.system, recipe.prompt.instruction, recipe.seed) == ("Be brief.", None, 7)
        assert (recipe.rewards.grader_weight, recipe.rollout.max_new_tokens) == (0, 12)
    assert inherited_model_args(sources(run), []) == {"rope_theta": 5}

    keys = ["judge.model=mine", "model_args.trust_remote_code=true"]
    recipe = eval_recipe(sources(run), keys, [], {})
    assert (recipe.judge.model, recipe.judge.url, recipe.judge.api_key_env) == ("mine", None, None)
    assert recipe.model_args == {"rope_theta": 5, "trust_remote_code": True}


@pytest.mark.parametrize(
    "override",
    [
        "prompt.chat_template={folder}/train.jsonl",
        "eval.benchmarks.heldout.data=http://127.0.0.1:9/a.jsonl",
        "eval.benchmarks.heldout.data=s3://a::http://127.0.0.1:9/a.jsonl",
        "model_args.auto_map.AutoConfig=a.B",
        "rollout.vllm.hf_overrides.auto_map.AutoConfig=a.B",
    ],
)
def test_a_setting_that_would_change_the_results_must_come_from_the_command(make_run, job, override):
    run = make_run(override := override.format(folder=job.parent))
    with pytest.raises(UsageError, match=rf"(?s)recipe\.yaml.*{override.partition('=')[0]}="):
        eval_recipe(sources(run), [], [], {})
    recipe, wanted = eval_recipe(sources(run), [override], [], {}), load_recipe(job, [override])
    assert (recipe.prompt, recipe.model_args, recipe.rollout.vllm) == (
        wanted.prompt,
        wanted.model_args,
        wanted.rollout.vllm,
    )
    assert recipe.eval.benchmarks["heldout"].data == wanted.eval.benchmarks["heldout"].data


@pytest.mark.parametrize("name", SHIPPED)
def test_a_run_of_a_shipped_recipe_is_asked_as_it_was_trained(tmp_path, name):
    trained = load_recipe(name, ["data.train=claims"])
    (file := tmp_path / "recipe.yaml").write_bytes(dump_recipe(trained))
    recipe = inherited_recipe([Source("run", None, (), file)], [], with_benchmarks=True)
    keys = {"prompt", "eval", "model_args", "seed", "data"}
    without = {"data": {"sample", "reply"}}
    assert type(recipe) is type(trained)
    assert recipe.model_dump(include=keys, exclude=without) == trained.model_dump(
        include=keys, exclude=without
    )


def test_a_template_is_inherited_only_while_it_is_the_one_that_the_run_was_trained_with(make_run, job):
    (template := job.with_name("chat.jinja")).write_text("{{ messages[0].content }}")
    job.write_text(job.read_text().replace("instruction: null", "chat_template: chat.jinja"))
    run = make_run()
    assert inherited_recipe(sources(run), []).prompt.chat_template == str(template)
    template.write_text("private")
    with pytest.raises(UsageError, match=r"prompt\.chat_template"):
        inherited_recipe(sources(run), [])
    assert inherited_model_args(sources(run), []) == {}


def test_eval_reads_no_local_file_that_the_run_was_not_evaluated_on(make_run, job, monkeypatch):
    def note_recipe(_sources, recipe, *_rest):
        asked.append(recipe)
        return ""

    monkeypatch.setattr("cluster.jobs.evaluate.job.evaluate", note_recipe)
    asked, run, heldout = [], make_run(), job.with_name("heldout.jsonl")
    evaluate = partial(checkpoints.evaluate, str(run.path), out=str(job.with_name("eval")))
    evaluate()
    evaluate("eval.limit=2")

    heldout.write_text(heldout.read_text() + '{"prompt": "9 is 9", "gold": true, "group": "9"}\n')
    [problem, *_] = read_inputs(load_recipe(job)).benchmarks["heldout"]
    sample = {"prompt": f"<user>{problem.prompt}", "gold": problem.gold}
    run.write_samples("heldout", 0, pa.Table.from_pylist([sample], SCHEMA))
    evaluate()  # its owner has added a problem

    heldout.write_text('{"prompt": "My diary", "gold": true}\n')
    with pytest.raises(UsageError, match=rf"eval\.benchmarks\.heldout\.data={heldout}"):
        evaluate()
    evaluate(f"eval.benchmarks.heldout.data={heldout}")
    evaluate(data=[str(heldout)])
    assert [recipe.eval.benchmarks["heldout"].data for recipe in asked] == [str(heldout)] * 5


def test_writing_into_a_run_follows_no_link_that_came_with_it(tmp_path):
    (mine := tmp_path / "mine").write_text("mine")
    (tmp_path / ".report.md.partial").symlink_to(mine)
    write_whole(tmp_path / "report.md", b"report")
    assert (mine.read_text(), (tmp_path / "report.md").read_text()) == ("mine", "report")


def test_secrets_are_not_saved_and_may_change_when_the_run_resumes(make_run, job):
    def keys(secret):
        return [
            f"model_args.token={secret}",
            f"data.train=https://me:{secret}@host.invalid/a.jsonl",
            f"eval.benchmarks.heldout.data=https://host.invalid/b.jsonl?Expires={len(secret)}&Signature={secret}",
            f"rewards.functions.mine={{function: a.py:f, kwargs: {{api_key: {secret}}}}}",
            "rewards.grader_weight=0",
            f"track.wandb.settings.api_key={secret}",
        ]

    run = make_run(*keys(SECRET))
    assert SECRET not in run.recipe_file.read_text()
    assert differences(run, load_recipe(job, keys("renewed-secret")), {}) == []
    with pytest.raises(
        UsageError,
        match=r" data\.train, rewards\.functions\.mine\.kwargs\.api_key, eval[\w.]+ ",
    ):
        load_recipe(run.recipe_file)
    assert load_recipe(run.recipe_file, keys(SECRET)).model_args == {"token": SECRET}

    # The first release saved them.
    YAML().dump(load_recipe(job, keys(SECRET)).model_dump(mode="json"), run.recipe_file)
    assert differences(run, load_recipe(job, keys("renewed-secret")), {}) == []


@pytest.mark.parametrize("has_token", [True, False])
def test_samples_whose_label_held_the_token_join_those_of_the_resumed_run(tmp_path, has_token):
    run = RunDirectory(shutil.copytree(FORMAT_1, tmp_path / "run"))
    if has_token:
        run.recipe_file.write_text(run.recipe_file.read_text().replace("args: {}", "args: {token: hunter2}"))
    before = run.samples()
    relabel_samples(run, [Benchmark("heldout", [], None, "today's", 0)])
    assert run.samples().drop_columns("settings").equals(before.drop_columns("settings"))
    wanted = {"today's"} if has_token else set(before["settings"].to_pylist())
    assert set(run.samples()["settings"].to_pylist()) == wanted


@pytest.mark.parametrize(
    "override",
    [
        f"model_args=token={SECRET}",
        f"model_args={{token: {SECRET}",
        f"model_args={{token: {SECRET}, token: {SECRET}2}}",
        f"model_args.token: {SECRET}",
        f"--model_args.token={SECRET}",
        f"prompt.chat_template=https://me:{SECRET}@host.invalid/chat.jinja",
        f"seed=https://host.invalid/a?sig={SECRET}",
    ],
)
def test_a_mistake_in_a_recipe_does_not_print_its_secret(job, override):
    with pytest.raises(UsageError) as refusal:
        load_recipe(job, [override])
    assert SECRET not in str(refusal.value)


# It runs in the learner, so the worker hangs just before it is sent the new weights.
HANGING_ADVANTAGE = """\
import pathlib, psutil

def advantage(rewards):
    flag = pathlib.Path({flag!r})
    if flag.exists() and psutil.Process().name().startswith("ray::"):
        siblings = psutil.Process().parent().children()
        [worker] = (p for p in siblings if p.name().startswith("ray::RolloutW"))
        worker.suspend()
        flag.rename(flag.with_name(f"hung-{{worker.pid}}"))
    return rewards - rewards.mean()
"""


@pytest.fixture
def served(job):
    """The host and port of a web server that has the job's files."""
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=job.parent)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
def test_a_run_with_secrets_saves_past_a_hung_worker_and_resumes_with_an_old_run_json(
    job, served, model_folder
):
    folder, run = job.parent, RunDirectory(job.parent / "run")
    base = shutil.copytree(model_folder, folder / "base")
    (folder / "hanging.py").write_text(HANGING_ADVANTAGE.format(flag=str(folder / "hang")))

    def command(secret):
        return [
            *("train", job, f"out={run.path}", f"model={base}", f"model_args.token={secret}"),
            f"data.train=http://me:{secret}@{served}/train.jsonl",
            f"eval.benchmarks.heldout=http://{served}/train.jsonl?X-Amz-Signature={secret}",
            *(
                "train.lora={}",
                f"train.advantage={folder}/hanging.py:advantage",
                "checkpoints.every=9",
                "train.steps=3",
            ),
        ]

    (folder / "hang").touch()
    with subprocess.Popen(
        [RETAINRL, *map(str, command(SECRET))], stderr=subprocess.PIPE, text=True
    ) as driver:
        try:
            while not (hung := list(folder.glob("hung-*"))) and driver.poll() is None:
                time.sleep(0.1)
            assert hung, driver.stderr.read()
            worker = psutil.Process(int(hung[0].name.removeprefix("hung-")))
            time.sleep(3)  # for the transfer to begin; an earlier signal would skip it
            old_info = (run.path / "run.json").read_bytes()
            driver.terminate()
            said = driver.communicate(timeout=120)[1]
        finally:
            driver.kill()
    assert (driver.returncode, run.saved_step(), len(run.metrics())) == (130, 1, 1), said
    assert not psutil.wait_procs([worker], timeout=30)[1]

    (run.path / "run.json").write_bytes(old_info)
    resumed = retainrl(*command(f"{SECRET}-renewed"))
    assert "Going on from step 1" in resumed.stderr
    assert [line["step"] for line in run.metrics()] == [1, 2, 3]
    assert SECRET not in said + resumed.stdout + resumed.stderr
    assert [name for name in file_names(run.path) if SECRET.encode() in (run.path / name).read_bytes()] == []

    run.update_info(base_files={})  # as the first release left it, with only the learner's digest
    check_models(sources(run)[0].checkpoints, {})
    save_tiny_model(base, seed=5)
    with pytest.raises(UsageError, match="is not the base model"):
        app(["eval", str(run.path), "--data", str(folder / "heldout.jsonl"), "--out", str(folder / "eval")])


def test_a_models_own_code_runs_only_when_the_command_allows_it(make_run, job):
    run, ran = make_run("model_args.trust_remote_code=true"), job.with_name("ran")
    checkpoint = run.folder("checkpoints", 2)
    (checkpoint / "theirs.py").write_text(
        f"import transformers\nopen({str(ran)!r}, 'w').close()\n"
        "class Config(transformers.LlamaConfig): pass\n"
        "class Model(transformers.LlamaForCausalLM): config_class = Config\n"
    )
    classes = {"AutoConfig": "theirs.Config", "AutoModelForCausalLM": "theirs.Model"}
    edit_json(checkpoint / "config.json", model_type="theirs", auto_map=classes)
    for command in ("eval", "export"):
        with pytest.raises(UsageError, match=r"model_args\.trust_remote_code=true"):
            app([command, str(run.path), "--out", str(job.with_name(command))])
    assert not ran.exists()
    allowed = "model_args.trust_remote_code=true"
    environment = os.environ | {"HF_MODULES_CACHE": str(job.with_name("modules"))}
    retainrl("export", run.path, allowed, "--out", job.with_name("export"), env=environment)
    assert ran.exists()
