"""The recipe's `data` and `prompt` sections: the training problems, and how each becomes a prompt."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from cluster.recipes.fields import Columns, ConfigSection, GraderName, OptionalText, PositiveInt, Table, Text


class DataConfig(ConfigSection):
    """The `data` section: where the training problems come from, and how their rows are read."""

    train: Annotated[list[Text], Field(min_length=1)]
    """The problems to train on: files, saved data sets, URLs, hub names or built-in sets."""
    grader: GraderName = "auto"
    """The grader for training rows that do not name one. `auto` chooses it from each row's gold answer, and
    `file.py:function` is a reward function of your own."""
    columns: Columns = {}
    """Which [column](data.md#columns) holds `prompt`, `gold`, `context` and so on, if it has an unusual
    name."""
    sample: PositiveInt | None = None
    """Train on a random subset of about this many problems. Groups of related problems stay whole, and the
    subset is the same for every `seed`."""
    reply: Text | None = None
    """For `sft`: the column with the reply to imitate, or `gold`. `null` looks for
    [a usual name](training.md#sft)."""


def _refuse_literal_backslash_n(text: str) -> str:
    if re.search(r"\\n(?![a-z])", text):
        raise ValueError(r'\n is a line break only in double quotes, as in ["\n\n"]')
    return text


class ExampleConfig(ConfigSection):
    """One few-shot example in `prompt.examples`."""

    prompt: Text
    """The user's message in this example."""
    reply: Text
    """The reply that the example shows the model giving."""


class BenchmarkPromptConfig(ConfigSection):
    """The keys of `prompt` that a benchmark can also set for itself."""

    system: OptionalText = None
    """A system message for prompts that have none."""
    examples: list[ExampleConfig] = []
    """Few-shot examples, given as earlier turns of the chat. Each is a table of the keys below."""
    instruction: OptionalText = "auto"
    """Text to add after each prompt that lacks it. `auto` asks for the answer in the format that the
    built-in grader reads, and adds nothing if no built-in grader reads the reply."""
    chat_template: Text | None = "auto"
    """A Jinja file, `auto` for the model's own template if it has one, or `null` for plain text."""
    chat_template_kwargs: Table = {}
    """Arguments for the chat template, such as `enable_thinking`."""
    stop: list[Annotated[Text, AfterValidator(_refuse_literal_backslash_n)]] = []
    """Strings that end a completion, in addition to the model's stop tokens."""


class PromptConfig(BenchmarkPromptConfig):
    """The `prompt` section: the keys that a benchmark can set, and the instructions of BrokenArXiv."""

    prove: OptionalText = None
    """The instruction before the statement in [BrokenArXiv's](evaluation.md#brokenarxiv) prove variant.
    `null` uses retainrl's wording."""
    disprove: OptionalText = None
    """The instruction before the statement in its disprove variant. `null` uses retainrl's wording."""
