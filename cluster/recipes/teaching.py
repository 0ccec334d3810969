"""A recipe for `teach`, which has `lessons` in place of training data."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from benchmarks.data.cells import AS_TAUGHT
from cluster.recipes.data import Columns, Data, GraderName
from cluster.recipes.evaluation import BenchmarkName
from cluster.recipes.fields import Amount, Count, Section, Text
from cluster.recipes.schema import Recipe
from cluster.recipes.training import Lora

# A taught model is asked as it was taught, and its whole reply is its answer.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "data": {"grader": "exact"},
    "prompt": {"instruction": None},
    "eval": {"samples": 1, "temperature": 0},
}


class Lesson(Section):
    name: BenchmarkName
    """Its panel's name in the report. Alone, a built-in skill. A skill's name may come again."""
    examples: Text | None = None
    """A source of prompts and golds, which are taught in its order."""
    facts: Text | None = None
    """A [table of facts](facts.md), with `subject`, `attribute` and `value`."""
    document: Text | None = None
    """Text, Markdown or PDF. Its facts are extracted, unless `facts` has them."""
    panel: Text | None = None
    """Rows to measure on. `null` is a built-in skill's own, or else rows that are held out."""
    rows: Count | None = None
    """Teach only so many. A built-in skill that comes again goes on with its next rows."""
    shuffle: bool = False
    """Teach `examples` in random order. In a sorted or grouped file, each stretch looks like a skill."""
    grader: GraderName = "auto"
    """For rows that name none. `auto` is `word` for facts, `json` for JSON, and otherwise `exact`."""
    columns: Columns = {}
    """As `data.columns`, for this lesson's files."""
    setting: Annotated[Text, Field(max_length=60)] | None = "auto"
    """The firm or place that the facts are about, which [some questions name](facts.md#the-setting)."""
    passes: Annotated[Count, Field(le=100)] = 2
    """Over a lesson of facts' questions."""
    word_dropout: Annotated[float, Field(ge=0, le=0.5)] = 0.15
    """The chance that an update leaves out each word of a fact's question."""
    templates: bool = False
    """Write its questions from templates, with no review, even if there is a `writer`."""

    @property
    def is_facts(self) -> bool:
        return bool(self.facts or self.document)


class Teach(Section):
    method: Literal["bank", "lora", "finetune"] = "bank"
    """A [bank of adapters](teaching.md), or a baseline: one adapter for everything, or all the weights."""
    adapters: Annotated[Count, Field(le=256)] = 16
    """The size of the bank, which is fixed before the first example."""
    lora: Lora = Lora()
    lr: Annotated[Amount, Field(gt=0)] | None = None
    """The learning rate. `null` is 5e-5 for `finetune`, else 2e-4. An adapter's B matrices get 8 times it."""
    max_tokens: Count = 2048
    """An example with more, prompt and answer together, is refused."""
    loss_every: Count = 25
    """Updates between measurements of the held-out loss."""
    read: Literal["all", "ends"] = "all"
    """`ends` reads a panel and its loss only before teaching, for its own lesson and last of all."""
    sentinel: Text | None = "sentinel"
    """`sentinel` downloads [its four sets](likelihood.md). Or a folder of copies, or `null` for none."""
    cross_panel: Text | None = None
    """[Questions across lessons](facts.md#questions-across-lessons), which are read at the end."""
    skills_folder: Text | None = None
    """Copies of [the public skills' files](skills.md#the-public-skills). `null` downloads them."""


class _NoData(Data):
    train: list[Text] = []


class TeachRecipe(Recipe):
    UNUSED: ClassVar[frozenset[str]] = frozenset(("rewards", "train", "guard", "teacher", "judge", "track"))

    data: _NoData = _NoData()
    lessons: Annotated[list[Lesson], Field(min_length=1)]
    """For [`teach`](teaching.md): built-in skills' names, or tables of the keys below."""
    teach: Teach = Teach()

    def grader(self, own: str) -> str:
        return AS_TAUGHT if own == "auto" else own

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, raw: Any) -> Any:
        tables = {name: own for name in _DEFAULTS if isinstance(own := raw.get(name, {}), dict)}
        return raw | {name: _DEFAULTS[name] | own for name, own in tables.items()}
