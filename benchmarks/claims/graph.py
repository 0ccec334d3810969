"""A factor graph over the attributes of a pair, and sampling it so that all of it is covered.

A cell gives each attribute a value. Its weight is the product of its values' weights and of the weight of
every factor that matches it. Cells of weight 0 are ruled out.
"""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from ruamel.yaml import YAML, YAMLError

from sampling.records.errors import UsageError

MAX_CELLS = 100_000

Cell = tuple[str, ...]  # a value of each attribute, in the graph's order
T = TypeVar("T")

_Weight = Annotated[float, Field(ge=0, le=1e6)]
_Names = Annotated[list[str], BeforeValidator(lambda own: own if isinstance(own, list) else [own])]
_Values = Annotated[
    dict[str, _Weight],
    BeforeValidator(lambda own: dict.fromkeys(map(str, own), 1) if isinstance(own, list) else own),
]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Factor(_Strict):
    when: dict[str, _Names]
    weight: _Weight


class Graph(_Strict):
    """`keywords` has, for each field, words that mark a statement as belonging to it."""

    attributes: dict[str, _Values]
    factors: Annotated[list[Factor], BeforeValidator(lambda own: own or [])] = []
    keywords: Annotated[dict[str, _Names], BeforeValidator(lambda own: own or {})] = {}

    @model_validator(mode="after")
    def _names_are_declared(self, info: ValidationInfo) -> Self:
        usual: Mapping[str, Mapping[str, float]] = info.context or {}
        if usual and set(self.attributes) != set(usual):
            raise ValueError(f"the attributes must be {', '.join(usual)}")
        for attribute, known in usual.items():
            for value in self.attributes[attribute]:
                if value not in known and not (attribute == "field" and value in self.keywords):
                    remedy = "Give it keywords" if attribute == "field" else f"Choose from {', '.join(known)}"
                    raise ValueError(f"no pair can have the {attribute} {value!r}. {remedy}")
        if usual.get("field") and not self.keywords:
            raise ValueError("it has no keywords, so no statement has a field. Keep the built-in ones")
        for factor in self.factors:
            for attribute in factor.when.keys() - self.attributes.keys():
                raise ValueError(f"a factor names {attribute}. Choose from {', '.join(self.attributes)}")
        for named in (*(factor.when for factor in self.factors), {"field": list(self.keywords)}):
            for attribute, values in named.items():
                for value in values:
                    if value not in (*self.attributes.get(attribute, ()), *usual.get(attribute, ())):
                        raise ValueError(
                            f"{attribute}: {value} is not under attributes. Add it, or remove it"
                        )
        if math.prod(map(len, self.attributes.values())) > MAX_CELLS:
            raise ValueError(f"the attributes have more than {MAX_CELLS:,} combinations. Remove some values")
        if not self.weights:
            raise ValueError("every combination has weight 0. Raise a weight")
        return self

    @cached_property
    def weights(self) -> dict[Cell, float]:
        """Of the cells that are not ruled out."""
        weights = {}
        for cell in product(*self.attributes.values()):
            values = self.named(cell)
            weight = math.prod(self.attributes[name][value] for name, value in values.items()) * math.prod(
                factor.weight
                for factor in self.factors
                if all(values[name] in wanted for name, wanted in factor.when.items())
            )
            if weight:
                weights[cell] = weight
        return weights

    def cell(self, values: Mapping[str, str]) -> Cell:
        return tuple(values[name] for name in self.attributes)

    def named(self, cell: Cell) -> dict[str, str]:
        return dict(zip(self.attributes, cell, strict=True))


class Coverage:
    """The pairs that each cell has so far. The further a cell is below its weight, the likelier it comes."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.counts: Counter[Cell] = Counter()

    def ranked(self, options: Iterable[T], cell_of: Callable[[T], Cell], generator: random.Random) -> list[T]:
        """A weighted shuffle of the options whose cells are not ruled out. Empty cells come first."""
        cells: dict[Cell, list[T]] = {}
        for option in options:
            if (cell := cell_of(option)) in self.graph.weights:
                cells.setdefault(cell, []).append(option)

        def turn(cell: Cell) -> tuple[bool, float]:
            wait = (self.counts[cell] + generator.random()) / self.graph.weights[cell]
            return self.counts[cell] > 0, wait

        return [option for cell in sorted(cells, key=turn) for option in cells[cell]]

    def add(self, cell: Cell) -> None:
        self.counts[cell] += 1

    @property
    def share(self) -> float:
        """Of the cells that are not ruled out, those that have a pair."""
        return len(self.counts) / len(self.graph.weights)


def read_graph(path: Path, built_in: Graph | None = None) -> Graph:
    """A user's copy of a `built_in` graph may leave its values out, and may add only fields."""
    try:
        raw: Any = YAML(typ="safe", pure=True).load(path.read_bytes()) or {}
        return Graph.model_validate(raw, context=built_in and built_in.attributes)
    except OSError as error:
        raise UsageError(f"Cannot read the graph {path}: {error.strerror}.") from error
    except YAMLError as error:
        raise UsageError(
            f"{path} is not valid YAML: {error}\nIndent with spaces, and save as UTF-8."
        ) from error
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, own['loc']))}: {own['msg'].removeprefix('Value error, ')}.".removeprefix(
                ": "
            )
            for own in error.errors()
        )
        raise UsageError("\n".join([f"In the graph {path}:", *faults])) from error
