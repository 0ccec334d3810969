"""How the evaluator cuts its work into batches, and what it generates."""

import asyncio

import numpy as np
import pytest

from benchmarks.evaluation import Benchmark
from cluster.jobs.evaluator import Evaluator
from sampling.records.problem import Problem
from sampling.types import Prompt, SamplingParams
from tests.evaluations import KeptInMemory, saying


def evaluation(name, problems, samples=2, temperature=1.0):
    prompts = [
        Prompt(Problem(str(n), "?", "True", "verdict", str(n)), "?", np.full(3, n, np.int32))
        for n in range(problems)
    ]
    return KeptInMemory(Benchmark(name, prompts, SamplingParams(samples, 5, temperature), "", 0), 0, "digest")


def batches_of(evaluations, at_once=1, **limits):
    batches, complete = [], saying(r"\boxed{True}", r"\boxed{False}")

    async def generate(requests, _, on_finished):
        batches.append(requests)
        for index, completion in reversed(list(enumerate(complete(requests)))):
            await asyncio.sleep(0)
            on_finished({index: completion})

    asyncio.run(Evaluator(generate, at_once, **{"max_samples": 100} | limits).run(evaluations))
    return batches


@pytest.mark.parametrize(
    ("limits", "sizes"),
    [({}, [16]), ({"at_once": 2}, [8, 8]), ({"max_samples": 6}, [6, 6, 4]), ({"max_prompts": 5}, [10, 6]),
     ({"max_tokens": 23}, [4] * 4), ({"max_tokens": 1}, [2] * 8)],
)  # fmt: skip
def test_small_benchmarks_share_batches_within_the_limits_and_each_gets_its_own_rows(limits, sizes):
    evaluations = [evaluation("a", 3), evaluation("b", 5)]
    assert list(map(len, batches_of(evaluations, **limits))) == sizes
    for each, problems in zip(evaluations, (3, 5), strict=True):
        rows = [(row["problem_id"], row["sample"], row["correct"]) for row in each.table.to_pylist()]
        assert rows == [(str(n), sample, sample == 0) for n in range(problems) for sample in (0, 1)]


def test_greedy_samples_are_generated_once():
    greedy = evaluation("a", 3, samples=4, temperature=0)
    assert list(map(len, batches_of([greedy]))) == [3]
    assert greedy.table["correct"].to_pylist() == [True] * 12


def test_stored_samples_are_graded_afresh_and_not_generated():
    partial = evaluation("a", 2)
    stored = {"completion": r"\boxed{True}", "truncated": False, "tokens": 1, "correct": False}
    partial.stored = lambda: {(0, 0): stored, (0, 1): stored, (1, 1): stored}
    [[request]] = batches_of([partial])
    assert (request.prompt[0], request.sample) == (1, 0)
    assert partial.table["correct"].to_pylist() == [True] * 4


def test_a_benchmark_with_settings_of_its_own_is_spread_over_all_the_engines():
    evaluations = [evaluation("long", 4, samples=8), evaluation("short", 40)]
    assert list(map(len, batches_of(evaluations, at_once=4))) == [8] * 4 + [20] * 4
