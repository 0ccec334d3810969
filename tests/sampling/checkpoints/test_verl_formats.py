import shutil
from pathlib import Path

import pytest
import torch

from sampling.checkpoints.checks import check_models
from sampling.checkpoints.compatibility import engine_key
from sampling.checkpoints.load import read_weights
from tests.foreign_checkpoints import save_adapter, save_verl_runs, tiny_adapter
from tests.sampling.checkpoints.helpers import (
    assert_names,
    assert_reads_as,
    cut_short,
    newest,
    opened,
    refusal,
    steps,
)
from tests.tiny import tiny_model

pytestmark = pytest.mark.slow

# Five rows over four ranks leave the third rank one row, and the fourth none.
UNEVEN = {"intermediate_size": 5, "vocab_size": 67, "tie_word_embeddings": False}
SHARDINGS = {
    "fsdp1": {"version": 1},
    "fsdp2": {},
    "hsdp1": {"version": 1, "replicas": 2},
    "hsdp2": {"replicas": 2},
    "uneven1": {"version": 1, **UNEVEN},
    "uneven2": UNEVEN,
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, model_folder):
    folder = tmp_path_factory.mktemp("verl")
    settings = SHARDINGS | {
        "lora": {"lora_on": model_folder},
        "lora-only": {"lora_on": model_folder, "lora_only": True},
    }
    save_verl_runs(
        {
            folder / name: ([5, 10] if name == "fsdp2" else [10], options)
            for name, options in settings.items()
        },
        4,
    )
    return folder


@pytest.fixture
def run(runs, tmp_path):
    return shutil.copytree(runs / "fsdp2", tmp_path / "run")


@pytest.fixture
def actor(run):
    return run / "global_step_10" / "actor"


@pytest.mark.parametrize("name", SHARDINGS)
def test_shards_are_joined_exactly_with_no_process_group(runs, name):
    allowed = set(torch.serialization.get_safe_globals())
    assert_reads_as(newest(runs / name), tiny_model(seed=10, **UNEVEN if "uneven" in name else {}))
    assert not torch.distributed.is_initialized()
    assert allowed <= set(torch.serialization.get_safe_globals())


def test_a_run_its_step_and_its_actor_are_all_sources(run, actor, model_folder):
    assert steps(opened(run)) == [("step-5", 5), ("step-10", 10)]
    assert newest(run) == newest(actor.parent) == newest(actor) == newest(f"{run}:step-10")
    assert len({saved.digest for saved in opened(run).checkpoints}) == 2
    assert engine_key(newest(run)) == engine_key(newest(model_folder))


def test_the_listed_files_are_enough_on_another_node(run, tmp_path):
    saved = newest(run)
    assert not [name for name in saved.files if "optim" in name]
    (tmp_path / "node" / "huggingface").mkdir(parents=True)
    for name in saved.files:
        shutil.copy(Path(saved.location, name), tmp_path / "node" / name)
    shutil.rmtree(run)
    weights = dict(read_weights(saved, tmp_path / "node", torch.bfloat16))
    torch.testing.assert_close(weights, dict(tiny_model(seed=10).bfloat16().state_dict()), atol=0, rtol=0)


def test_the_config_may_lie_beside_the_shards_and_the_shards_in_the_step(run, actor):
    for file in (*(actor / "huggingface").iterdir(), *actor.glob("*.pt")):
        file.rename(actor.parent / file.name)
    shutil.rmtree(actor)
    assert_reads_as(newest(run), tiny_model(seed=10))


def test_the_earliest_layout_has_whole_models_inside_actor(trl, tmp_path):
    shutil.copytree(trl / "checkpoint-2", tmp_path / "early" / "actor" / "global_step_2")
    assert_reads_as(newest(tmp_path / "early"), tiny_model(seed=2))


def test_a_run_on_one_gpu_saves_plain_tensors(run, actor):
    for file in actor.glob("model_*.pt"):
        file.unlink()
    torch.save(tiny_model(seed=3).state_dict(), actor / "model_world_size_1_rank_0.pt")
    assert_reads_as(newest(run), tiny_model(seed=3))


def test_stale_shards_of_another_world_size_are_passed_over(run, actor):
    torch.save({}, actor / "model_world_size_8_rank_7.pt")
    assert_reads_as(newest(run), tiny_model(seed=10))


def test_a_lora_runs_shards_are_merged(runs, model_folder):
    merged = tiny_adapter(model_folder, 10).merge_and_unload()
    assert_reads_as(newest(runs / "lora"), merged, atol=1e-6)
    assert_reads_as(newest(runs / "lora-only", base=model_folder), merged, atol=1e-6)
    assert_names(refusal(runs / "lora-only"), "lora-only", "LoRA", "--base")


def test_lora_shards_without_their_scale_are_not_guessed_at(runs, tmp_path):
    run = shutil.copytree(runs / "lora", tmp_path / "run")
    (run / "global_step_10/actor/lora_train_meta.json").unlink()
    assert "lora_train_meta.json" in refusal(run)


@pytest.mark.parametrize("place", ["lora_adapter", "huggingface/adapter"])
def test_an_exported_adapter_is_served_as_one_with_the_runs_tokenizer(run, actor, model_folder, place):
    save_adapter(actor / place, model_folder)
    saved = newest(run)
    assert saved.tokenizer == str(actor / "huggingface")
    assert (saved.name, saved.layout, saved.base.location) == ("step-10", "adapter", model_folder)


def test_the_mergers_output_for_a_lora_run_is_not_mistaken_for_its_base(tmp_path, model_folder):
    merged = shutil.copytree(model_folder, tmp_path / "merged")
    save_adapter(merged / "lora_adapter", model_folder)
    assert_reads_as(newest(merged), tiny_adapter(model_folder).merge_and_unload(), atol=1e-6)


def test_a_step_that_verl_pruned_is_left_out(run):
    shutil.rmtree(run / "global_step_5" / "actor")
    assert steps(opened(run)) == [("step-10", 10)]


@pytest.mark.parametrize(
    ("name", "damage", "said"),
    [
        ("model_world_size_4_rank_2.pt", Path.unlink, "model_world_size_4_rank_2.pt is missing"),
        ("model_world_size_4_rank_3.pt", cut_short, "model_world_size_4_rank_3.pt is cut short"),
        ("huggingface", shutil.rmtree, "huggingface/config.json is missing"),
        ("../../latest_checkpointed_iteration.txt", lambda file: file.write_text("5\n"), "only at step 5"),
    ],
)
def test_a_half_written_step_is_named(run, actor, name, damage, said):
    damage(actor / name)
    for source in (run, actor):
        assert "global_step_10" in refusal(source)
        assert said in refusal(source)
    check_models(opened(run).checkpoints[:1], {})


def test_shards_that_would_run_code_are_refused(run, actor):
    torch.save({"model.norm.weight": Path("not a tensor")}, actor / "model_world_size_4_rank_0.pt")
    assert "holds more than tensors" in refusal(run)


@pytest.mark.parametrize("shards", ["dist_ckpt", "model/dist_ckpt"])
def test_megatron_shards_get_the_command_after_which_the_same_source_works(run, actor, shards):
    for file in actor.glob("*.pt"):
        file.unlink()
    (actor / shards).mkdir(parents=True)
    command = "python -m verl.model_merger merge --backend megatron --tie-word-embedding"
    assert f"{command} --local_dir {actor} --target_dir {actor}/huggingface" in refusal(run)
    tiny_model(seed=3).save_pretrained(actor / "huggingface")
    assert_reads_as(newest(run), tiny_model(seed=3))


def test_a_megatron_lora_run_is_not_mistaken_for_its_base(run, actor):
    tiny_model().save_pretrained(actor / "model" / "huggingface")
    (actor / "ckpt_contents.json").write_text('{"backend": {"peft": true}}')
    assert "Megatron-Bridge" in refusal(run)
