"""The recipe's `data` section."""

from typing import Annotated, Literal

from pydantic import Field

from cluster.recipes.fields import Count, Section, Text

Columns = dict[
    Literal["id", "prompt", "gold", "group", "pair", "grader", "system", "context", "tools"], Text | None
]
GraderName = Literal["auto", "verdict", "math", "choice", "exact", "json", "word", "contains"]


class Data(Section):
    train: Annotated[list[Text], Field(min_length=1)]
    """Sources of problems: files, saved data sets, URLs, hub names or built-in sets."""
    grader: GraderName = "auto"
    """For training rows that name no grader. `auto` chooses from each gold."""
    columns: Columns = {}
    """The files' [columns](data.md#columns) for `prompt`, `gold`, `context` and so on, if unusual."""
    sample: Count | None = None
    """Train on only about so many problems: whole groups, picked at random, the same for every `seed`."""
    reply: Text | None = None
    """For sft: the column to imitate, or `gold`. `null` takes [a usual name](methods.md#sft)."""
