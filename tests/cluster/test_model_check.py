import pytest
from transformers import BertConfig

from cluster.jobs.models import check_model
from sampling.models import ModelSource
from sampling.records.errors import UsageError
from tests.tiny import save_tiny_model, tiny_tokenizer


@pytest.mark.parametrize("architecture", ["gpt2", "gpt_neox", "qwen3"])
def test_causal_models_pass(architecture, tmp_path):
    config, _ = check_model(ModelSource(save_tiny_model(tmp_path, architecture)))
    assert config.model_type == architecture


def test_an_encoder_is_refused(tmp_path):
    BertConfig(architectures=["BertForMaskedLM"]).save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    with pytest.raises(UsageError, match="not a causal language model"):
        check_model(ModelSource(str(tmp_path)))
