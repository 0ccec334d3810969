import shutil

import pytest

from cluster.inputs import read_inputs
from cluster.recipes.files import dump_recipe, load_recipe
from cluster.resuming import check_resume, differences, on_its_device, on_its_ranks
from sampling.records.errors import UsageError
from sampling.records.run import RunDirectory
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
