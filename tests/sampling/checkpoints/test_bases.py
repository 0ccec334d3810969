"""A run's base model must still be the one that it was trained from."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from cluster.cli.checkpoints import export
from rl.config import LoraSettings
from rl.learner.lora import LoraAdapter
from sampling.checkpoints.bases import changed_settings, describe_base
from sampling.checkpoints.checks import check_models
from sampling.checkpoints.files import tensors_digest
from sampling.records.errors import UsageError
from sampling.run.directory import RunDirectory
from tests.foreign_checkpoints import save_adapter, tiny_adapter
from tests.sampling.checkpoints.helpers import (
    assert_names,
    assert_reads_as,
    edit_json,
    newest,
    opened,
    refusal,
)
from tests.tiny import save_tiny_model, tiny_model


@pytest.fixture
def base(tmp_path, model_folder):
    """It has negative zeros, as a model in half precision does, and a new adapter changes their bytes."""
    folder = shutil.copytree(model_folder, tmp_path / "base")
    weights = load_file(folder / "model.safetensors")
    for tensor in weights.values():
        tensor.view(-1)[0] = -0.0
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.fixture(params=["with file digests", "of the first release"])
def run(request, tmp_path, base):
    run = RunDirectory(tmp_path / "run")
    learner = LoraAdapter(AutoModelForCausalLM.from_pretrained(base), LoraSettings(4, 8, (), 0))
    run.update_info(base_digest=tensors_digest(learner.merged()))
    if request.param == "with file digests":
        run.update_info(**describe_base(newest(base)))
    run.recipe_file.write_text(f"model: {base}\n")
    save_adapter(run.staging("checkpoints", 1), base)
    run.publish("checkpoints", 1, digest="digest-1", parent=None)
    return run


def test_the_same_weights_pass_even_in_other_files(run, base):
    check_models(opened(run.path).checkpoints, {})
    torch.save(load_file(base / "model.safetensors"), base / "pytorch_model.bin")
    (base / "model.safetensors").unlink()
    check_models(opened(run.path).checkpoints, {})


def test_other_weights_are_refused_until_base_gives_the_right_ones(run, base, tmp_path):
    copy = shutil.copytree(base, tmp_path / "copy")
    save_tiny_model(base, seed=5)
    for given in (None, base, save_tiny_model(tmp_path / "other", seed=6)):
        assert_names(refusal(run.path, base=given), given or base, run.path, "weights", "--base")
    assert "other weights" in refusal(f"{run.path}:step-0")
    with pytest.raises(UsageError, match="other weights"):
        export(str(run.path), out=str(tmp_path / "merged"))
    assert not (tmp_path / "merged").exists()
    assert_reads_as(newest(run.path, base=copy), tiny_adapter(copy).merge_and_unload(), atol=1e-6)


def test_an_adapter_that_is_opened_alone_still_knows_its_base(run, base, tmp_path):
    checkpoint, copy = run.folder("checkpoints", 1), shutil.copytree(base, tmp_path / "copy")
    adapters = [save_adapter(checkpoint / "adapters/adapter-1", base)]
    if "base_files" in run.info():
        adapters.append(shutil.copytree(checkpoint, tmp_path / "alone"))
    check_models([newest(adapter) for adapter in adapters], {})
    save_tiny_model(base, seed=5)
    for adapter in adapters:
        assert "other weights" in refusal(adapter)
        check_models([newest(adapter, base=copy)], {})


def test_another_configuration_is_refused_by_name(run, base):
    run.update_info(**describe_base(newest(base)))
    edit_json(base / "config.json", rms_norm_eps=0.5)
    assert_names(refusal(run.path), base, "config.json", "changed")


def test_changes_that_leave_the_model_as_it_was_are_accepted(run, base):
    edit_json(base / "config.json", transformers_version="9.9.9", _name_or_path="elsewhere")
    edit_json(base / "generation_config.json", temperature=0.3, do_sample=True)
    edit_json(base / "tokenizer_config.json")  # saved again, with other spaces
    (base / "convert.py").write_text("print(1)")
    check_models(opened(run.path).checkpoints, {})


def test_other_stop_tokens_or_other_code_of_the_model_are_changes(base):
    edit_json(base / "tokenizer_config.json", auto_map={"AutoTokenizer": ["mine.Tokenizer", None]})
    (base / "mine.py").write_text("a = 1")
    recorded = describe_base(newest(base))["base_files"]
    (base / "mine.py").write_text("a = 2")
    edit_json(base / "generation_config.json", eos_token_id=[1, 2, 3])
    assert changed_settings(newest(base), recorded) == ["generation_config.json", "mine.py"]


def test_a_hub_base_is_read_at_the_commit_that_the_run_used(run, base, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository, used, newer = tmp_path / "hub/models--me--base", "a" * 40, "b" * 40
    shutil.copytree(base, repository / "snapshots" / used)
    save_tiny_model(repository / "snapshots" / newer, seed=5)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(used)
    run.recipe_file.write_text("model: me/base\n")
    run.update_info(**describe_base(newest("me/base")))
    (repository / "refs/main").write_text(newer)

    export(str(run.path), out=str(tmp_path / "merged"))
    assert_reads_as(newest(tmp_path / "merged"), tiny_adapter(base).merge_and_unload(), atol=1e-6)
    run.update_info(base_commit=None)  # as the first release left it
    assert "other weights" in refusal(run.path)


def test_a_run_cannot_have_a_server_of_its_choice_contacted_for_its_base(run, monkeypatch):
    monkeypatch.setattr(
        "sampling.checkpoints.bases.placeholder_copy", lambda url: pytest.fail(f"{url} was contacted")
    )
    run.recipe_file.write_text("model: http://127.0.0.1:9/model\n")
    edit_json(
        run.folder("checkpoints", 1) / "adapter_config.json", base_model_name_or_path="ftp://127.0.0.1:9/a"
    )
    assert "--base" in refusal(run.path)


def test_a_link_in_a_checkpoint_does_not_make_the_users_file_a_template(run, tmp_path):
    (tmp_path / "private").write_text("private")
    (run.folder("checkpoints", 1) / "chat_template.jinja").symlink_to(tmp_path / "private")
    assert_names(refusal(run.path), "chat_template.jinja", "manifest")


@pytest.mark.parametrize(("final_step", "seed"), [(None, 7), (100, 7), (130, 7), (50, 100)])
def test_export_takes_a_trainers_final_model_unless_a_step_is_newer(trl, tmp_path, final_step, seed):
    save_tiny_model(trl, seed=7)
    if final_step:
        (trl / "trainer_state.json").write_text(f'{{"global_step": {final_step}}}')
    export(str(trl), out=str(tmp_path / "plain"))
    for source, wanted in ((tmp_path / "plain", seed), (f"{trl}:final", seed), (f"{trl}:step-10", 10)):
        assert_reads_as(newest(source), tiny_model(seed=wanted))
    assert newest(trl).step == max(100, final_step or 0)
