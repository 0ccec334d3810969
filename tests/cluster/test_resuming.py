import json
import shutil

import pytest

from cluster import train
from cluster.jobs.inputs import read_inputs
from cluster.jobs.resuming import check_resume, differences, on_its_device, on_its_ranks
from cluster.jobs.run import open_run
from cluster.recipes.files import dump_recipe, load_recipe
from sampling.records.errors import UsageError
from sampling.run.directory import RunDirectory
from sampling.run.guard_log import GuardCheck, GuardLog
from sampling.run.manifest import file_names
from sampling.run.recovery import catch_up
from tests.saving import save


@pytest.fixture
def run(job):
    """A run of `job`, under a constant schedule, that has got to step 2."""
    job.write_text(job.read_text().replace("cosine", "constant"))
    recipe, run = load_recipe(job), RunDirectory(job.parent / "run")
    run.update_info(data=read_inputs(recipe).digests())
    run.recipe_file.write_bytes(dump_recipe(recipe))
    save(run, 2)
    return run


def changes(run, job, *overrides):
    recipe = load_recipe(job, overrides)
    return differences(run, recipe, read_inputs(recipe).digests())


def test_what_leaves_the_experiment_as_it_is_may_change(run, job):
    moved = job.with_name("moved.jsonl")
    moved.write_text(job.with_name("train.jsonl").read_text(), encoding="utf-8-sig")
    free = [f"data.train={moved}", "train.steps=50", "rollout.engine=auto", "train.micro_batch_tokens=9"]
    assert changes(run, job, *free, "checkpoints.count=3", "rollout.vllm.seed=1") == []
    assert changes(run, job, "cluster={learners: 4, zero: 3, tensor_parallel: 2}") == []


def test_saved_state_binds_a_run_to_its_recipe_as_a_checkpoint_does(run, job):
    run.discard("checkpoints", 2)
    save(run, 3, checkpoint=False)
    assert changes(run, job, "train.steps=2") == ["train.steps was 9 and is now 2"]
    with pytest.raises(UsageError, match="another recipe"):
        check_resume(run, load_recipe(job), changes(run, job, "seed=1"))


def test_a_run_that_saved_on_gpus_does_not_go_on_with_cpus(run, job):
    recipe, unsaved = load_recipe(job, ["cluster.device=auto"]), RunDirectory(job.parent / "unsaved")
    for own in (run, unsaved):
        own.update_info(device="cuda")
    assert [on_its_device(recipe, own).cluster.device for own in (run, unsaved)] == ["cuda", "auto"]


def test_only_a_state_in_deepspeeds_format_keeps_its_number_of_ranks(run, job):
    run.recipe_file.write_bytes(dump_recipe(load_recipe(job, ["cluster.learners=3"])))
    assert on_its_ranks(load_recipe(job), run).cluster.learners is None
    (run.folder("state", 2) / "deepspeed").mkdir()
    assert on_its_ranks(load_recipe(job), run).cluster.learners == 3
    assert on_its_ranks(load_recipe(job, ["cluster.learners=2"]), run).cluster.learners == 2


def test_another_experiment_is_refused_with_the_difference(run, job):
    job.with_name("heldout.jsonl").write_text('{"prompt": "new", "gold": true}')
    found = changes(run, job, "train.lr=0.5", "train.steps=1")
    assert found == [
        "train.steps was 9 and is now 1",
        "train.lr was 0.003 and is now 0.5",
        "eval.benchmarks.heldout has other contents",
    ]
    with pytest.raises(UsageError, match=r"(?s)train\.lr was 0\.003.*Choose another out"):
        check_resume(run, load_recipe(job), found)


def test_a_run_whose_state_was_deleted_is_refused_and_keeps_its_checkpoints(run, job):
    shutil.rmtree(run.folder("state", 2))
    with pytest.raises(UsageError, match="cannot go on without"):
        check_resume(run, load_recipe(job), [])
    assert run.last_step() == 2


def test_a_run_whose_checkpoints_were_moved_away_is_not_started_again(run, job):
    shutil.rmtree(run.path / "checkpoints")
    with pytest.raises(UsageError, match="got to step 2"):
        check_resume(run, load_recipe(job), [])


def contents(run):
    return {name: (run.path / name).read_bytes() for name in file_names(run.path) if name != ".lock"}


@pytest.mark.parametrize("is_local", [True, False])
@pytest.mark.parametrize(("recorded", "newest_has_checkpoint"), [(0, True), (2, True), (2, False)])
def test_a_run_goes_on_from_its_newest_save_whatever_an_old_run_json_says(
    run, job, recorded, newest_has_checkpoint, is_local
):
    save(run, 4)
    save(run, 6, checkpoint=newest_has_checkpoint)
    before = run.info()
    run.update_info(step=recorded, state_step=recorded)
    catch_up(run, is_local)
    check_resume(run, load_recipe(job), [])
    GuardLog(run).rewind()
    assert (run.saved_step(), run.state_steps(), run.info()["step"]) == (6, [6], before["step"])
    assert [checkpoint.step for checkpoint in run.checkpoints()] == [2, 4, 6][: 2 + newest_has_checkpoint]


def test_a_taught_runs_lineage_is_restored_with_its_step(run):
    run.update_info(kind="teach", trainable=5, lineage=[{"step": 2}])
    save(run, 4)
    (run.folder("checkpoints", 4) / "router.json").write_text(json.dumps({"adapters": {"adapter-1": "a"}}))
    run.update_info(step=2, state_step=2)
    catch_up(run, is_local=True)
    assert run.lineage() == [
        {"step": 2},
        {"step": 4, "digest": "digest-4", "parent": None, "trainable": 5, "adapters": {"adapter-1": "a"}},
    ]


def test_what_a_rollback_abandoned_is_not_taken_for_the_newest_save(run):
    save(run, 4, keep_state=2)
    GuardLog(run).add(GuardCheck(5, 0, "rollback", 2, 0.01, {}))
    run.update_info(step=2, state_step=2)  # and then the job was killed
    catch_up(run, is_local=True)
    assert (run.saved_step(), GuardLog(run).unfinished_rollback().good) == (2, 2)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("no state", "cannot go on without"),
        ("damaged state", "not what was saved"),
        ("seed=1", "another recipe"),
    ],
)
def test_a_run_with_an_old_run_json_that_cannot_go_on_loses_nothing(run, job, fault, said):
    save(run, 4)
    run.update_info(step=0, state_step=0)
    if fault == "no state":
        shutil.rmtree(run.path / "state")
    if fault == "damaged state":
        (run.folder("state", 4) / "weights").write_text("damaged")
    before = contents(run)
    with pytest.raises(UsageError, match=said):
        train(load_recipe(job, [f"out={run.path}", *[fault] * ("=" in fault)]))
    assert contents(run) | {"run.json": b""} == before | {"run.json": b""}


def test_a_second_job_is_turned_away_before_it_reads_or_changes_the_run(run, job):
    before = contents(run)
    with open_run(run.path, "train"), pytest.raises(UsageError, match="Another job is writing"):
        train(load_recipe(job, [f"out={run.path}", "seed=1", "data.train=missing.jsonl"]))
    assert contents(run) == before
