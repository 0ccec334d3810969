import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess

import openai
import pytest

from cluster import load_recipe, teach
from cluster.cli.checkpoints import evaluate, export, infer
from cluster.cli.train import ask
from cluster.jobs.evaluator import Evaluator
from cluster.jobs.teach.fact_preparation import prepare_facts
from cluster.jobs.teach.lessons import read_lessons
from cluster.jobs.teach.loop import TeachingLoop
from cluster.launch.session import ray_session
from sampling.checkpoints.checks import check_models
from sampling.checkpoints.find import open_sources
from sampling.records.errors import UsageError
from sampling.run.directory import RunDirectory
from tests.cluster.jobs import RETAINRL
from tests.cluster.teaching.lessons import ROWS, lessons, rows, write, write_lessons
from tests.tiny import save_byte_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory, model_folder):
    write_lessons(folder := tmp_path_factory.mktemp("lessons"), model_folder)
    with ray_session():
        yield folder


def taught(folder, out, *overrides):
    teach(load_recipe(folder / "taught.yaml", [f"out={folder / out}", *overrides]))
    return RunDirectory(folder / out)


def retention(run):
    return json.loads((run.path / "report.json").read_text())["retention"]


@pytest.fixture(scope="module")
def generated():
    """The step and benchmark of each reading, with how many answers the learner was asked for."""
    return {}


@pytest.fixture(scope="module")
def run(folder, generated):
    """Two lessons, and then one more."""
    run_evaluator = Evaluator.run

    async def counting(self, evaluations, on_progress):
        [panel] = evaluations

        def count(samples):
            generated[panel.step, panel.benchmark.name] += samples

        generated[panel.step, panel.benchmark.name] = 0
        await run_evaluator(self, evaluations, count)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Evaluator, "run", counting)
        taught(folder, "run")
        return taught(folder, "run", lessons(folder, "up", "down", "far"))


def test_every_lesson_is_learned_and_kept(run):
    kept = {"problems": 10, "before": 0, "own_end": 10, "final": 10, "lost_count": 0, "gained_count": 0}
    assert retention(run) == dict.fromkeys(["up", "down", "far"], kept)
    assert [own.step for own in run.checkpoints()] == list(range(ROWS // 4, 3 * ROWS + 1, ROWS // 4))
    assert [own.parent for own in run.checkpoints()[1:]] == [own.digest for own in run.checkpoints()[:-1]]
    assert [line["step"] for line in run.metrics()] == list(range(1, 3 * ROWS + 1))
    assert len({own["trainable"] for own in run.info()["lineage"]}) == 1
    first, last = (run.folder("checkpoints", s) / "adapters/adapter-1" for s in (ROWS, 3 * ROWS))
    assert (first / "adapter_model.safetensors").samefile(last / "adapter_model.safetensors")


def test_answers_are_reused_only_from_the_same_weights_and_never_at_the_end(run, generated):
    assert generated == {
        **{(0, name): 10 for name in ("up", "down", "far")},
        (ROWS, "up"): 10,
        (ROWS, "down"): 0,
        **{(2 * ROWS, name): 10 for name in ("up", "down")},
        (2 * ROWS, "far"): 0,
        **{(3 * ROWS, name): 10 for name in ("up", "down", "far")},
    }


def test_one_unmarked_file_gives_the_same_weights_even_if_the_learner_dies(run, folder, monkeypatch):
    import ray

    write(folder / "all.jsonl", [row for name in ("up", "down", "far") for row in rows(name, range(ROWS))])
    shutil.copy(folder / "up-panel.jsonl", folder / "all-panel.jsonl")
    watch, deaths = TeachingLoop._log_panel_loss, [50]

    async def dying(self, step, name):
        if step in deaths:
            deaths.clear()
            ray.kill(self._learner.ranks.handles[0])
        await watch(self, step, name)

    monkeypatch.setattr(TeachingLoop, "_log_panel_loss", dying)
    whole = taught(folder, "whole", lessons(folder, "all"))
    assert not deaths
    assert whole.checkpoints()[-1].digest == run.checkpoints()[-1].digest
    assert [line["loss"] for line in whole.metrics()] == [line["loss"] for line in run.metrics()]


def test_a_finished_run_is_left_alone_and_refuses_other_lessons(run, folder):
    before = run.info()
    assert taught(folder, "run", lessons(folder, "up", "down", "far")).info() == before
    with pytest.raises(UsageError, match="lesson 2 was down; new lessons go after"):
        taught(folder, "run", lessons(folder, "up", "far", "down"))
    with pytest.raises(UsageError, match=r"teach\.adapters was 3 and is now 4"):
        taught(folder, "run", lessons(folder, "up", "down", "far"), "teach.adapters=4")


def test_an_old_run_json_loses_no_lesson_and_the_base_is_known_by_the_learners_digest(run, folder):
    copy, info = RunDirectory(shutil.copytree(run.path, folder / "stale")), run.info()
    before_far = {"step": 2 * ROWS, "state_step": 2 * ROWS, "lessons": info["lessons"][:2]}
    copy.update_info(**before_far, lineage=info["lineage"][:8], base_files={})
    with pytest.raises(UsageError, match="lessons after down are not those"):
        taught(folder, "stale", lessons(folder, "up", "down", "up"))
    assert (copy.saved_step(), copy.lineage(), copy.checkpoints()) == (
        3 * ROWS,
        run.lineage(),
        run.checkpoints(),
    )
    check_models(open_sources([str(copy.path)])[0].checkpoints, {})


def test_infer_answers_from_the_last_checkpoint_in_free_text(run, folder):
    asked = [*rows("far", [200]), {"prompt": "name the way up: 5"}, {"prompt": "who wrote hamlet"}]
    infer(str(run.path), data=str(write(folder / "asked.jsonl", asked)), out=str(out := folder / "out.jsonl"))
    far, up, other = map(json.loads, out.read_text().splitlines())
    assert (far["answer"], far["adapter"], far["correct"], far["draws"]) == ("far", "adapter-3", True, 1)
    assert (up["answer"], up["adapter"], other["adapter"]) == ("up", "adapter-1", None)
    with pytest.raises(UsageError, match=r"is a bank.*adapters/adapter-1"):
        export(str(run.path), out=str(folder / "plain"))


@pytest.mark.parametrize("engine", ["transformers", pytest.param("vllm", marks=pytest.mark.thorough)])
def test_eval_routes_each_prompt(run, folder, engine):
    file = write(folder / "mixed.jsonl", [*rows("down", [200]), *rows("up", [200])])
    evaluate(str(run.path), f"rollout.engine={engine}", data=[str(file)], out=str(folder / engine))
    samples = RunDirectory(folder / engine).samples().select(["step", "adapter", "correct"]).to_pylist()
    assert [tuple(row.values()) for row in samples] == [
        *[(0, None, False)] * 2,
        (3 * ROWS, "adapter-2", True),
        (3 * ROWS, "adapter-1", True),
    ]


def test_facts_are_taught_corrected_and_asked(folder, capsys, caplog):
    """A lesson of one fact teaches even this model its value."""
    facts = {"tram": ("zed tram", "fare", "47"), "tide": ("orm tide", "depth", "low")}
    facts["amendment"] = ("zed tram", "fare", "58")
    for name, own in facts.items():
        write(folder / f"{name}.jsonl", [dict(zip(("subject", "attribute", "value"), own, strict=True))])
    tables = [{"name": name, "facts": f"{folder / name}.jsonl", "passes": 1} for name in facts]
    both = {"prompt": "What do the zed tram cost and the orm tide reach?", "values": ["58", "low"]}
    keys = [f"lessons={json.dumps(tables)}", f"teach.cross_panel={write(folder / 'cross.jsonl', [both])}"]
    model = save_byte_model(folder / "bytes")
    run = taught(folder, "facts", f"model={model}", *keys, "eval.max_new_tokens=4")
    counts = [[own[key] for key in ("own_end", "final", "lost_count")] for own in retention(run).values()]
    assert counts == [[4, 0, 0], [4, 4, 0], [4, 4, 0]]
    # A token is a byte, and so shows which words were left out.
    recipe = load_recipe(folder / "taught.yaml", keys)
    tram = read_lessons(recipe, prepare_facts(recipe, run))[0]
    read = [own["model_tokens"] for own in run.metrics()[:80]]
    assert len({count - len(own.prompt) for count, own in zip(read, tram.examples, strict=True)}) == 1
    teaching = json.loads((run.path / "report.json").read_text())["teaching"]
    assert teaching["facts"]["tram"]["corrected"]["new_value"] == 4
    alone, in_steps = run.metrics("cross-lesson")
    assert (alone["answer"] in both["values"], alone["values_right"], alone["correct"]) == (True, 1, False)
    assert [in_steps["steps"][place]["role"] for place in (0, -1)] == ["split", "combine"]
    assert teaching["cross_lesson"]["multi-call"]["most_calls"] in range(3, 9)
    taught(folder, "facts", f"model={model}", keys[0], "eval.max_new_tokens=4")
    assert run.metrics("cross-lesson") == [alone, in_steps]

    capsys.readouterr()
    ask(f"{run.path}:step-160", "what does the zed tram cost")
    ask(str(run.path), "what does the zed tram cost", steps=True)
    assert capsys.readouterr().out == "47\n[recall, amendment] what does the zed tram cost → 58\n58\n"
    assert "No lesson matched" not in caplog.text
    ask(str(run.path), "who wrote hamlet")
    assert "No lesson matched" in caplog.text


@pytest.mark.thorough
@pytest.mark.parametrize(("method", "engine"), [("lora", "vllm"), ("finetune", "transformers")])
def test_a_baseline_forgets_and_resumes_after_an_interruption(folder, monkeypatch, method, engine):
    watch = TeachingLoop._log_panel_loss

    async def interrupted(self, step, name):
        await watch(self, step, name)
        if step == 20:
            os.kill(os.getpid(), signal.SIGINT)
            await asyncio.sleep(0.1)

    keys = [f"teach.method={method}", f"rollout.engine={engine}", "teach.read=ends", "checkpoints.keep=1"]
    monkeypatch.setattr(TeachingLoop, "_log_panel_loss", interrupted)
    with pytest.raises(KeyboardInterrupt):
        taught(folder, method, *keys)
    assert RunDirectory(folder / method).saved_step() == 20
    run = taught(folder, method, *keys)
    assert retention(run)["up"]["lost_count"] == retention(run)["down"]["final"] == 10
    assert len(run.checkpoints()) == 1
    watched = {name: [] for name in ("up", "down")}
    for line in run.metrics("panel-losses"):
        watched[line["lesson"]].append(line["step"])
    assert [step for step in watched["up"] if step >= ROWS] == [ROWS, 2 * ROWS]
    assert [step for step in watched["down"] if step <= ROWS] == [0, ROWS]


@pytest.mark.thorough
def test_serve_routes_each_chat(run):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [RETAINRL, "serve", run.path, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
        try:
            client = openai.OpenAI(base_url=job.stdout.readline().split()[-1], api_key="none")
            down, other = (
                client.chat.completions.create(model="run", messages=[{"role": "user", "content": text}])
                for text in ("name the way down: 7", "who wrote hamlet")
            )
        finally:
            job.terminate()
    assert (down.choices[0].message.content, down.choices[0].adapter) == ("down", "adapter-2")
    assert other.choices[0].adapter is None
