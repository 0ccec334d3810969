import random

import pytest

from benchmarks.claims.graph import FactorGraph, GraphCoverage, read_graph
from sampling.records.errors import UsageError

GRAPH = FactorGraph(
    attributes={"form": ["sum", "bound"], "edit": {"flip": 2, "shift": 1, "swap": 0}},
    factors=[
        {"when": {"form": "sum", "edit": "flip"}, "weight": 0},
        {"when": {"form": ["bound"]}, "weight": 3},
        {"when": {"edit": ["shift", "swap"]}, "weight": 0.5},
    ],
)


def drawn(count, seed=0):
    coverage, generator = GraphCoverage(GRAPH), random.Random(seed)
    for _ in range(count):
        coverage.add(coverage.ranked(GRAPH.weights, lambda cell: cell, generator)[0])
    return coverage


def test_a_cells_weight_is_the_product_of_its_values_and_of_the_factors_that_match():
    assert GRAPH.weights == {("sum", "shift"): 0.5, ("bound", "flip"): 6, ("bound", "shift"): 1.5}
    assert GRAPH.named(GRAPH.cell({"edit": "flip", "form": "sum"})) == {"form": "sum", "edit": "flip"}


@pytest.mark.parametrize("seed", range(3))
def test_every_cell_comes_once_before_any_comes_twice(seed):
    assert [drawn(count, seed).share for count in range(4)] == [0, 1 / 3, 2 / 3, 1]


def test_counts_follow_the_weights():
    assert drawn(160).counts == pytest.approx(
        {cell: 20 * weight for cell, weight in GRAPH.weights.items()}, abs=2
    )


def test_ranking_drops_what_is_ruled_out_and_keeps_the_order_within_a_cell():
    options = ["bound flip 2", "sum flip 1", "bound flip 1", "bound unknown 1"]
    ranked = GraphCoverage(GRAPH).ranked(options, lambda option: tuple(option.split()[:2]), random.Random(0))
    assert ranked == ["bound flip 2", "bound flip 1"]


def test_a_file_may_have_numbers_for_values_and_empty_sections(tmp_path):
    (tmp_path / "graph.yaml").write_text("attributes: {level: [1, 2], size: {3: 2}}\nfactors:\nkeywords:\n")
    assert read_graph(tmp_path / "graph.yaml").weights == {("1", "3"): 2, ("2", "3"): 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "Cannot read the graph"),
        ("attributes: [", "is not valid YAML"),
        ("", "In the graph"),
        ("attributes: {a: [x]}\nfactor: []", "factor: Extra inputs"),
        ("attributes: {a: {x: -1}}", r"attributes\.a\.x: Input should be greater"),
        ("attributes: {a: {x: 0}}", "every combination has weight 0"),
        ("attributes: {a: [x]}\nfactors: [{when: {a: y}, weight: 0}]", "a: y is not under attributes"),
        ("attributes: {a: [x]}\nkeywords: {algebra: ring}", "field: algebra is not under attributes"),
        (f"attributes: { ({name: list(range(50)) for name in 'abc'}) }", "more than 100,000 combinations"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(tmp_path, text, message):
    if text is not None:
        (tmp_path / "graph.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_graph(tmp_path / "graph.yaml")
