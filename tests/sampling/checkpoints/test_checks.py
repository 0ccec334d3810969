import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from sampling.checkpoints.checks import check_models
from tests.foreign_checkpoints import save_adapter
from tests.sampling.checkpoints.helpers import assert_names, cut_short, edit_json, newest, opened, refusal
from tests.tiny import save_tiny_model, tiny_model, tiny_tokenizer

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


def without_a_tensor(file):
    tensors = {name: each.clone() for name, each in load_file(file).items() if "norm" not in name}
    save_file(tensors, file)


@pytest.mark.parametrize(
    ("name", "damage", "said"),
    [
        ("model.safetensors", cut_short, "model.safetensors is cut short"),
        ("model.safetensors", lambda file: file.write_bytes(b""), "model.safetensors is cut short"),
        ("model.safetensors", lambda file: file.unlink(), "no weights yet"),
        ("model.safetensors", lambda file: file.write_text(POINTER), "Git LFS pointer"),
        ("model.safetensors", without_a_tensor, "lacks some of its model's tensors"),
        ("config.json", lambda file: file.unlink(), "config.json is missing"),
        ("config.json", cut_short, "config.json is cut short"),
        ("config.json", lambda file: edit_json(file, vocab_size=65), "does not match its config.json"),
        ("config.json", lambda file: edit_json(file, hidden_size="wide"), "cannot be built"),
        ("tokenizer.json", cut_short, "tokenizer.json is cut short"),
        ("tokenizer.json", lambda file: file.unlink(), "has no tokenizer"),
        (".", lambda folder: (shutil.rmtree(folder), folder.mkdir()), "no weights yet"),
    ],
)
def test_a_damaged_checkpoint_is_named_and_blocks_only_the_jobs_that_use_it(trl, name, damage, said):
    damage(trl / "checkpoint-2" / name)
    message = refusal(trl)
    assert "checkpoint-2" in message
    assert said in message
    check_models(opened(trl).checkpoints[-2:], {})


@pytest.mark.parametrize("pattern", ["model-00002-*", "model.safetensors.index.json"])
def test_a_missing_shard_or_index_is_named(tmp_path, pattern):
    tiny_model().save_pretrained(tmp_path, max_shard_size="100kB")
    (file,) = tmp_path.glob(pattern)
    file.unlink()
    assert_names(refusal(tmp_path), file.name, "missing")


def test_every_broken_checkpoint_is_named_at_once(lora):
    cut_short(lora / "checkpoint-1/adapter_model.safetensors")
    (lora / "checkpoint-2/adapter_config.json").unlink()
    edit_json(lora / "checkpoint-3/adapter_config.json", lora_alpha=0)
    message = refusal(lora)
    assert_names(message, "checkpoint-1", "adapter_model.safetensors", "cut short")
    assert_names(message, "checkpoint-2", "adapter_config.json", "missing")
    assert "lora_alpha=0" in message


def test_a_step_without_a_tokenizer_borrows_the_bases(trl, model_folder):
    (trl / "checkpoint-100/tokenizer.json").unlink()
    assert newest(trl, base=model_folder).tokenizer == model_folder


def test_an_adapter_that_was_saved_ungathered_is_named(lora):
    file = lora / "checkpoint-3/adapter_model.safetensors"
    save_file({name: torch.empty(0) for name in load_file(file)}, file)
    assert_names(refusal(lora), "checkpoint-3", "empty")


def test_an_adapter_for_another_base_of_the_same_shape_is_named(lora, model_folder, tmp_path):
    other = save_tiny_model(tmp_path / "other", seed=9)
    stranger = save_adapter(tmp_path / "stranger", other)
    assert_names(refusal(lora, stranger), stranger, other, model_folder)
    assert_names(refusal(stranger, base=model_folder), stranger, other, model_folder)
    shutil.copytree(stranger, lora / "checkpoint-1", dirs_exist_ok=True)
    assert_names(refusal(lora), "checkpoint-1", other, model_folder)
    check_models(opened(lora).checkpoints[1:], {})


def test_a_copy_of_the_base_is_the_same_base(lora, model_folder, tmp_path):
    copy = shutil.copytree(model_folder, tmp_path / "copy")
    source = opened(lora, save_adapter(tmp_path / "more", copy))
    check_models(source.checkpoints, {})
    assert len({saved.base.digest for saved in source.checkpoints}) == 1
    (copy / "chat_template.jinja").write_text("{{ messages[0].content }}")
    check_models(opened(lora, base=copy).checkpoints, {})


def test_a_hub_base_is_matched_by_name(lora, model_folder, tmp_path):
    step = lora / "checkpoint-1"
    edit_json(step / "adapter_config.json", base_model_name_or_path="owner/Tiny")
    assert_names(refusal(step, base=model_folder), step, "owner/Tiny", model_folder)
    check_models([newest(step, base=shutil.copytree(model_folder, tmp_path / "tiny"))], {})


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"hidden_size": 32}, ("q_proj", "width", 64, 32)),
        ({"num_hidden_layers": 1}, ("model.layers.1", "lacks")),
        ({"num_hidden_layers": 3}, ("model.layers.2",)),
    ],
)
def test_an_adapter_whose_base_has_gone_is_matched_by_shape(tmp_path, model_folder, changes, said):
    adapter = tmp_path / "adapter"
    save_adapter(adapter, model_folder, target_modules=["q_proj"])
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="/gone/model")
    assert_names(refusal(adapter), "/gone/model", "--base")
    message = refusal(adapter, base=save_tiny_model(tmp_path / "other", **changes))
    assert_names(message, adapter, tmp_path / "other", *said)


@pytest.mark.parametrize("settings", [{"target_modules": ["lm_head"]}, {"modules_to_save": ["embed_tokens"]}])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_that_unties_the_head_is_refused(tmp_path, model_folder, settings):
    assert "tie_word_embeddings=False" in refusal(save_adapter(tmp_path, model_folder, **settings))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"task_type": "SEQ_CLS"}, "SEQ_CLS"),
        ({"peft_type": "lora"}, "PEFT does not accept"),
        ({"num_virtual_tokens": 4}, "num_virtual_tokens"),
    ],
)
def test_adapters_that_cannot_generate_are_named(lora, changes, said):
    edit_json(lora / "checkpoint-3/adapter_config.json", **changes)
    assert said in refusal(lora)


@pytest.mark.parametrize("kind", ["reward", "t5", "bert"])
def test_a_model_that_is_not_causal_is_named(tmp_path, kind):
    if kind == "reward":
        model = AutoModelForSequenceClassification.from_config(tiny_model().config)
    else:
        sizes = {"vocab_size": 8, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        model = AutoModel.from_config(AutoConfig.for_model(kind, **sizes))
    model.save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    assert "a causal language model" in refusal(tmp_path)
