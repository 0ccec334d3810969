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

GraphCell = tuple[str, ...]  # a value of each attribute, in the graph's order
T = TypeVar("T")

_Weight = Annotated[float, Field(ge=0, le=1e6)]
_Names = Annotated[list[str], BeforeValidator(lambda names: names if isinstance(names, list) else [names])]
_Values = Annotated[
    dict[str, _Weight],
    BeforeValidator(
        lambda values: dict.fromkeys(map(str, values), 1) if isinstance(values, list) else values
    ),
]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Factor(_StrictModel):
    """A weight for the cells in which each attribute in `when` has one of the listed values."""

    when: dict[str, _Names]
    weight: _Weight


class FactorGraph(_StrictModel):
    """The attributes of a pair, a weight for each of their values, and factors on their combinations.

    `keywords` has, for each field of mathematics, words that mark a statement as belonging to it.
    """

    attributes: dict[str, _Values]
    factors: Annotated[list[Factor], BeforeValidator(lambda given: given or [])] = []
    keywords: Annotated[dict[str, _Names], BeforeValidator(lambda given: given or {})] = {}

    @model_validator(mode="after")
    def _names_are_declared(self, info: ValidationInfo) -> Self:
        built_in: Mapping[str, Mapping[str, float]] = info.context or {}
        if built_in and set(self.attributes) != set(built_in):
            raise ValueError(f"the attributes must be {', '.join(built_in)}")
        for attribute, known in built_in.items():
            for value in self.attributes[attribute]:
                if value not in known and not (attribute == "field" and value in self.keywords):
                    remedy = "Give it keywords" if attribute == "field" else f"Choose from {', '.join(known)}"
                    raise ValueError(f"no pair can have the {attribute} {value!r}. {remedy}")
        if built_in.get("field") and not self.keywords:
            raise ValueError("it has no keywords, so no statement has a field. Keep the built-in ones")
        for factor in self.factors:
            for attribute in factor.when.keys() - self.attributes.keys():
                raise ValueError(f"a factor names {attribute}. Choose from {', '.join(self.attributes)}")
        for named in (*(factor.when for factor in self.factors), {"field": list(self.keywords)}):
            for attribute, values in named.items():
                for value in values:
                    if value not in (*self.attributes.get(attribute, ()), *built_in.get(attribute, ())):
                        raise ValueError(
                            f"{attribute}: {value} is not under attributes. Add it, or remove it"
                        )
        if math.prod(map(len, self.attributes.values())) > MAX_CELLS:
            raise ValueError(f"the attributes have more than {MAX_CELLS:,} combinations. Remove some values")
        if not self.weights:
            raise ValueError("every combination has weight 0. Raise a weight")
        return self

    @cached_property
    def weights(self) -> dict[GraphCell, float]:
        """The weight of each cell that is not ruled out."""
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

    def cell(self, values: Mapping[str, str]) -> GraphCell:
        """Return the cell with these values, which are given by attribute."""
        return tuple(values[name] for name in self.attributes)

    def named(self, cell: GraphCell) -> dict[str, str]:
        """Return a cell's values by attribute."""
        return dict(zip(self.attributes, cell, strict=True))


class GraphCoverage:
    """Counts the pairs in each cell, to favour the cells that are furthest below their weights."""

    def __init__(self, graph: FactorGraph) -> None:
        self.graph = graph
        self.counts: Counter[GraphCell] = Counter()

    def ranked(
        self, options: Iterable[T], cell_of: Callable[[T], GraphCell], generator: random.Random
    ) -> list[T]:
        """Return the options in a weighted random order, empty cells first, without those ruled out."""
        cells: dict[GraphCell, list[T]] = {}
        for option in options:
            if (cell := cell_of(option)) in self.graph.weights:
                cells.setdefault(cell, []).append(option)

        def priority(cell: GraphCell) -> tuple[bool, float]:
            wait = (self.counts[cell] + generator.random()) / self.graph.weights[cell]
            return self.counts[cell] > 0, wait

        return [option for cell in sorted(cells, key=priority) for option in cells[cell]]

    def add(self, cell: GraphCell) -> None:
        """Count one more pair in the cell."""
        self.counts[cell] += 1

    @property
    def share(self) -> float:
        """The fraction of the allowed cells that have a pair."""
        return len(self.counts) / len(self.graph.weights)


def read_graph(path: Path, built_in: FactorGraph | None = None) -> FactorGraph:
    """Read a graph from YAML. A copy of a `built_in` graph may drop values, and may add only fields."""
    try:
        raw: Any = YAML(typ="safe", pure=True).load(path.read_bytes()) or {}
        return FactorGraph.model_validate(raw, context=built_in and built_in.attributes)
    except OSError as error:
        raise UsageError(f"Cannot read the graph {path}: {error.strerror}.") from error
    except YAMLError as error:
        raise UsageError(
            f"{path} is not valid YAML: {error}\nIndent with spaces, and save as UTF-8."
        ) from error
    except ValidationError as error:
        lines = [f"In the graph {path}:"]
        for fault in error.errors():
            key, message = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
            lines.append(f"{key}: {message}." if key else f"{message}.")
        raise UsageError("\n".join(lines)) from error
