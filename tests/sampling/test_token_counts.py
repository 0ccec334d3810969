"""Counting word by word gives the lengths that tokenising does, whatever the tokenizer."""

import random

import pytest
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors, trainers
from tokenizers import Tokenizer as Backend
from transformers import LlamaConfig, PreTrainedTokenizerFast

from sampling.models import ModelSource
from sampling.token_counts import TokenCounter
from sampling.tokenizer import Tokenizer

WORDS = [
    "the",
    "of",
    "Sum",
    "it's",
    "12345",
    "7",
    "x^2",
    r"\frac{1}{2}",
    "...",
    "é",
    "e\u0301",
    "中文",
    "<b>",
    "</b>",
]
RARE = ["<s>", "[INST]", "¨", "ﷺ", "▁", "🙂", "\u0301", "\x1c", "\0"]
GAPS = [" "] * 8 + ["", "  ", "    ", "\n", " \n", "\n ", "\t ", "\xa0 ", "\r\n"]
# Digits in threes, and a word with the one character before it, as in the GPT-4 family.
PIECES = r"'s|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


def texts(count, seed, words=WORDS + RARE):
    generator = random.Random(seed)
    return [
        "".join(
            generator.choice(part) for _ in range(generator.randrange(12)) for part in (GAPS, words, GAPS)
        )
        for _ in range(count)
    ]


def as_bytes(*steps):
    return pre_tokenizers.Sequence(
        [*steps, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
    )


SPLIT = pre_tokenizers.Split(Regex(PIECES), "isolated")
SPACES = normalizers.Replace(" ", "▁")
# Each kind's normalizer and pre-tokenizer, and whether it should be counted word by word.
KINDS = {
    "gpt-2": (None, pre_tokenizers.ByteLevel(add_prefix_space=False), True),
    "prefix space": (None, pre_tokenizers.ByteLevel(add_prefix_space=True), True),
    "qwen": (normalizers.NFC(), as_bytes(SPLIT), True),
    "metaspace": (None, pre_tokenizers.Metaspace(prepend_scheme="first"), True),
    "llama 2": (normalizers.Sequence([normalizers.Prepend("▁"), SPACES]), None, True),
    "tokens across words": (None, as_bytes(), None),
    "expanding normalizer": (normalizers.NFKC(), as_bytes(SPLIT), False),
    "pieces of fixed length": (None, as_bytes(pre_tokenizers.Split(Regex(r"[\s\S]{1,3}"), "isolated")), None),
}


def trained_tokenizer(kind, folder):
    normalizer, pre_tokenizer, _ = KINDS[kind]
    is_sentencepiece = kind in ("metaspace", "llama 2")
    backend = Backend(models.BPE(unk_token="<unk>"))
    backend.normalizer = normalizer
    backend.pre_tokenizer = pre_tokenizer or pre_tokenizers.Metaspace()  # Llama 2 was trained with one
    backend.decoder = decoders.Metaspace() if is_sentencepiece else decoders.ByteLevel()
    alphabet = [] if is_sentencepiece else pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=["<s>", "<unk>"], initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(texts(300, seed=0, words=WORDS), trainer)
    backend.pre_tokenizer = pre_tokenizer
    backend.add_special_tokens([AddedToken("[INST]", lstrip=True, rstrip=True)])
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<s>").save_pretrained(folder)
    LlamaConfig().save_pretrained(folder)
    return Tokenizer(ModelSource(str(folder)))


@pytest.mark.parametrize("templated", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_counts_equal_the_tokenizers(kind, templated, tmp_path, monkeypatch):
    tokenizer, awkward = trained_tokenizer(kind, tmp_path), texts(1000, seed=1)
    expected = [len(token_ids) for token_ids in tokenizer.encode(awkward, templated=templated)]
    counter = TokenCounter(tokenizer, templated=templated)
    for _ in range(2):  # it chooses its way on texts that show none of the difficulties
        counter.count(["a"])

    monkeypatch.setattr("sampling.token_counts._CACHE_BYTES", 1000)
    tokenised, encode = [], tokenizer.encode
    monkeypatch.setattr(
        tokenizer, "encode", lambda batch, **how: tokenised.extend(batch) or encode(batch, **how)
    )
    assert counter.count(awkward[:500]) + counter.count(awkward[500:]) == expected
    assert KINDS[kind][2] in (None, not tokenised)
