"""`grade`, `score` and `report --regrade` read a stored completion as the run that drew it did."""

import json

import pyarrow.parquet as pq
import pytest

from benchmarks.evaluation import Benchmark
from cluster import cli
from sampling.models import ModelSource
from sampling.prompts import PromptStyle, build_prompts
from sampling.records.problem import Problem
from sampling.tokenizer import Tokenizer
from sampling.types import SamplingParams
from tests.evaluations import samples_table, saying
from tests.families import FAMILIES

FUNCTIONS = r"""
import re

def formatted(completion):
    return float(bool(re.fullmatch(r"<think>\s*hm\s*</think>\s*\\boxed\{4\}", completion)))

def compute_score(solution_str, **_):
    return formatted(solution_str)
"""


# A table with no `reply_format` is another tool's, or older than the column.
@pytest.fixture(
    params=[("opened", True), ("r1-distill", True), ("r1-distill", False), ("gpt-oss", False)], ids=str
)
def samples(request, tmp_path, monkeypatch):
    """Two samples of one problem: one cut off in its reasoning after a box, and one that is right."""
    monkeypatch.chdir(tmp_path)
    name, has_format = request.param
    family = FAMILIES[name]
    tokenizer = Tokenizer(ModelSource(family.save(tmp_path / "model")))
    [prompt] = build_prompts([Problem("1", "2+2?", "4", "math", "1")], PromptStyle(), tokenizer)
    texts = rf"{family.opening}\boxed{{4}}", rf"{family.opening}hm{family.closing}\boxed{{4}}<pad>"
    table = samples_table(Benchmark("sums", [prompt], SamplingParams(2, 8), "settings", 0), saying(*texts))
    assert table["correct"].to_pylist() == [False, True]
    pq.write_table(table if has_format else table.drop_columns("reply_format"), "samples.parquet")
    (tmp_path / "mine.py").write_text(FUNCTIONS)


@pytest.mark.parametrize(
    ("command", "column"),
    [
        ("grade samples.parquet", "correct"),
        ("grade samples.parquet --grader mine.py", "reward"),
        ("score samples.parquet --scorer mine.py:formatted", "score"),
    ],
)
def test_only_the_finished_reply_earns_anything(samples, command, column):
    cli.app(f"{command} --out out.parquet".split())
    table = pq.read_table("out.parquet")
    assert table[column].to_pylist() == [0, 1]
    assert table["completion"].to_pylist() == pq.read_table("samples.parquet")["completion"].to_pylist()


def test_regrading_accepts_no_box_in_the_reasoning(samples, tmp_path):
    cli.app(["report", "samples.parquet", "--regrade", "--out", "out"])
    [benchmark] = json.loads((tmp_path / "out/report.json").read_text())["benchmarks"].values()
    assert benchmark["checkpoints"][0]["accuracy"]["value"] == 0.5
