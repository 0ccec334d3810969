"""Two-layer models built on the spot, with a vocabulary so small that chance earns some reward."""

import string

import numpy as np
import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from rewards.graders import Grade
from sampling.records.problem import Problem
from sampling.types import Completion, Prompt, TrajectoryGroup

# Padding is the EOS token, there are two stop tokens, and the model has more ids than the tokenizer.
BOS, EOS, END_OF_TURN = 0, 1, 2
WORDS = ["<think>", "</think>", r"\boxed{True}", r"\boxed{False}"]
TOKENS = ["<s>", "</s>", "<end>", "?", *WORDS, *string.digits, *string.ascii_lowercase, *" .:\n"]
VOCABULARY = 64

# Like the templates of reasoning models, it strips the reasoning from past replies.
CHAT_TEMPLATE = (
    "<s>{% for m in messages %}{{ m.role }}:{{ m.content.split('</think>')[-1] }}<end>{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% if thinking %}<think>{% endif %}{% endif %}"
)


def tiny_tokenizer(chat_template=CHAT_TEMPLATE):
    backend = Tokenizer(models.WordLevel({token: i for i, token in enumerate(TOKENS)}, unk_token="?"))
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", BOS)])
    backend.decoder = decoders.Fuse()
    backend.add_special_tokens(["<end>", *WORDS])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        chat_template=chat_template,
    )


SETTINGS = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 1024,
    "initializer_range": 0.1,
    "bos_token_id": BOS,
    "eos_token_id": EOS,
    "pad_token_id": EOS,
}


def tiny_model(architecture="llama", seed=0, **changes):
    settings = SETTINGS | {"tie_word_embeddings": True, "attention_dropout": 0.5}
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **settings | changes))
    model.generation_config.eos_token_id = [EOS, END_OF_TURN]
    return model.eval()


def save_tiny_model(folder, architecture="llama", **changes):
    tiny_model(architecture, **changes).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return str(folder)


def save_byte_model(folder):
    """One whose tokens are bytes, so that it can read and write any text."""
    tokens = [*TOKENS[:3], *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(TOKENS[:3])
    tiny_model(vocab_size=288, max_position_embeddings=8192).save_pretrained(folder)
    PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=CHAT_TEMPLATE
    ).save_pretrained(folder)
    return str(folder)


def plain_scores(model, prompt, completion, temperature=1.0):
    """Log-probabilities and entropies of a completion, from the model's own forward pass on it alone."""
    token_ids = torch.tensor([*prompt, *completion], dtype=torch.long, device=model.device)
    logits = model(token_ids[None], use_cache=False).logits[0, len(prompt) - 1 : -1].float()
    distribution = torch.distributions.Categorical(logits=logits / temperature)
    return distribution.log_prob(token_ids[len(prompt) :]), distribution.entropy()


def rollout(prompt, completions, rewards):
    return TrajectoryGroup.single_turn(
        Prompt(Problem("1", "", "True", "verdict", "1"), "", np.array(prompt, dtype=np.int32)),
        tuple(
            Completion(np.array(c, dtype=np.int32), np.zeros(len(c), np.float32), "", False)
            for c in completions
        ),
        tuple(Grade("True", reward == 1, reward, "ok") for reward in rewards),
    )


def random_rollouts(seed, prompts=3, samples=4):
    """Prompts with a common opening and unequal lengths. Completions often share prefixes, or coincide."""
    random = np.random.default_rng(seed)
    return [
        rollout(
            [BOS, 20, 21, 22, *random.integers(8, 40, random.integers(1, 9))],
            [[*random.integers(8, 11, random.integers(0, 7)), EOS] for _ in range(samples)],
            [1.0, 0.0, *random.integers(0, 2, samples - 2).astype(float)],
        )
        for _ in range(prompts)
    ]
