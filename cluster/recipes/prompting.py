"""The recipe's `prompt` section, and a benchmark's."""

import re
from typing import Annotated, ClassVar

from pydantic import AfterValidator

from cluster.recipes.fields import OptionalText, Section, Table, Text


def _stop_text(text: str) -> str:
    if re.search(r"\\n(?![a-z])", text):
        raise ValueError(r'\n is a line break only in double quotes, as in ["\n\n"]')
    return text


class Example(Section):
    prompt: Text
    """What the user says."""
    reply: Text
    """What the model should say to it."""


class PromptKeys(Section):
    system: OptionalText = None
    """A system message for prompts that have none."""
    examples: list[Example] = []
    """Worked examples, as earlier turns of the chat. Each is a table of the keys below."""
    instruction: OptionalText = "auto"
    """Added after a prompt that lacks it. `auto` asks for what the built-in grader reads, if one does."""
    chat_template: Text | None = "auto"
    """`auto` is the model's own, if it has one. Or a Jinja file, or `null` for plain text."""
    chat_template_kwargs: Table = {}
    """Passed to the chat template, such as `enable_thinking`."""
    stop: list[Annotated[Text, AfterValidator(_stop_text)]] = []
    """Texts that end a completion, besides the model's stop tokens."""


class Prompting(PromptKeys):
    VERSION: ClassVar[int] = 2

    prove: OptionalText = None
    """Comes before the statement in [BrokenArXiv's](brokenarxiv.md) prove variant. `null` is our wording."""
    disprove: OptionalText = None
    """The same for its disprove variant."""


class PromptingVersion1(Prompting):
    """The section of a run that retainrl 0.1.0 began, which goes on under that version's rules.

    A row gives its prompt no further parts, every benchmark inherits the section, `auto` adds its
    instruction whatever the reward, and a template gets the messages even if it has no place for them.
    """

    VERSION: ClassVar[int] = 1
