"""Byte-level tokenizers with chat templates in the manner of the families of reasoning models."""

from dataclasses import dataclass

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, PreTrainedTokenizerFast


@dataclass(frozen=True)
class Family:
    """The model writes `opening`, its reasoning, `closing` and its answer. `special` begins with its EOS."""

    template: str
    special: tuple[str, ...]
    opening: str
    closing: str
    response_template: dict | None = None

    def save(self, folder):
        """Write the tokenizer and a configuration, with no weights."""
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        backend = Tokenizer(models.BPE({token: i for i, token in enumerate(alphabet)}, []))
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        backend.add_special_tokens([*self.special, "<pad>"])
        tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=backend,
            eos_token=self.special[0],
            chat_template=self.template,
            response_template=self.response_template,
        )
        tokenizer.save_pretrained(folder)
        LlamaConfig(eos_token_id=tokenizer.eos_token_id).save_pretrained(folder)
        return str(folder)


def _chatml(opening="", closing="", invitation=""):
    reasoning = (
        "{% if m.reasoning_content %}" + opening + "{{ m.reasoning_content }}" + closing + "{% endif %}"
    )
    return (
        "{% for m in messages %}<|im_start|>{{ m.role + '\n' }}"
        + reasoning * bool(opening)
        + "{{ m.content }}<|im_end|>\n{% endfor %}"
        + "{% if add_generation_prompt %}<|im_start|>assistant\n"
        + invitation
        + "{% endif %}"
    )


def _cutting(opening, closing):
    return (
        "{% for m in messages %}<｜{{ m.role }}｜>{{ m.content.split('" + closing + "')[-1] }}"
        "{% if m.role == 'assistant' %}<｜end｜>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<｜assistant｜>" + opening + "{% endif %}"
    )


_HARMONY = (
    "{% for m in messages %}<|start|>{{ m.role }}"
    "{% if m.role != 'assistant' %}<|message|>{{ m.content }}<|end|>"
    "{% else %}{% if m.thinking %}<|channel|>analysis<|message|>{{ m.thinking }}<|end|><|start|>assistant"
    "{% endif %}<|channel|>final<|message|>{{ m.content }}{{ '<|return|>' if loop.last else '<|end|>' }}"
    "{% endif %}{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
_MAGISTRAL = (
    "[SYSTEM]Draft in [THINK] first.[/SYSTEM]{% for m in messages %}"
    "{% if m.role == 'user' %}[INST]{{ m.content }}[/INST]{% elif m.content is string %}{{ m.content }}</s>"
    "{% else %}{% for part in m.content %}"
    "{{ '[THINK]' + part.thinking + '[/THINK]' if part.type == 'thinking' else part.text }}"
    "{% endfor %}</s>{% endif %}{% endfor %}"
)
_CHATML = ("<|im_end|>", "<|im_start|>")
_THINK = ("<think>\n", "\n</think>\n\n")
_DECLARED = {
    "start_anchor": "<|im_start|>assistant\n",
    "fields": {"thinking": {"open": "BEGIN:", "close": ":END"}, "content": {"close": "<|im_end|>"}},
}

FAMILIES = {
    "qwen2.5": Family(_chatml(), _CHATML, *_THINK),
    "qwen3": Family(_chatml(*_THINK), _CHATML, *_THINK),
    "qwen3.5": Family(_chatml(*_THINK, "<think>\n"), _CHATML, "", _THINK[1]),
    "r1-distill": Family(_cutting("<think>\n", "</think>"), ("<｜end｜>", "<｜assistant｜>"), "", _THINK[1]),
    "gpt-oss": Family(
        _HARMONY,
        ("<|return|>", "<|start|>", "<|end|>", "<|channel|>", "<|message|>", "<|constrain|>"),
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
    ),
    "magistral": Family(
        _MAGISTRAL, ("</s>", "[INST]", "[/INST]", "[THINK]", "[/THINK]"), "[THINK]", "[/THINK]"
    ),
    "seed": Family(_chatml("<seed:think>", "</seed:think>"), _CHATML, "<seed:think>", "</seed:think>"),
    # No list of families has the markers of these.
    "written": Family(
        _chatml("<|muse|>", "<|say|>"), (*_CHATML, "<|muse|>", "<|say|>"), "<|muse|>", "<|say|>"
    ),
    "opened": Family(
        _chatml("<|muse|>", "<|say|>", "<|muse|>"), (*_CHATML, "<|muse|>", "<|say|>"), "", "<|say|>"
    ),
    "cut": Family(_cutting("<draft>", "</draft>"), ("<｜end｜>",), "", "</draft>"),
    "declared": Family(_chatml(), _CHATML, "BEGIN:", ":END", _DECLARED),
}
