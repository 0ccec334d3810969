"""Running the evaluator in the test's own process."""

import asyncio
import math
from dataclasses import replace

import numpy as np
import pyarrow as pa

from cluster.jobs.evaluator import Evaluation, Evaluator
from sampling.engines.scheduler import POLICY, EngineScheduler
from sampling.run.samples import SCHEMA
from sampling.types import Completion


class KeptInMemory(Evaluation):
    def model(self, index):
        return POLICY

    async def publish(self, rows):
        self.table = pa.Table.from_pylist(
            [row | {"run": "run", "checkpoint": "step-0"} for row in rows], SCHEMA
        )


def samples_table(benchmark, complete):
    """The samples table that the evaluator makes, where `complete` turns requests into completions."""

    async def generate(requests, _, on_finished):
        on_finished(dict(enumerate(complete(requests))))

    evaluation = KeptInMemory(benchmark, 0, "digest")
    asyncio.run(Evaluator(generate, 1, 256).run([evaluation]))
    return evaluation.table


def saying(*texts):
    """A `complete` for which sample n of any prompt is the nth text."""
    token = np.zeros(1, np.int32), np.zeros(1, np.float32)
    return lambda requests: [Completion(*token, texts[r.sample % len(texts)], False) for r in requests]


def on_engine(engine):
    """A `complete` that runs the requests on an idle engine."""

    def complete(requests):
        numbered = [(POLICY, replace(request, id=id_)) for id_, request in enumerate(requests)]
        finished = EngineScheduler(engine).advance(numbered, [], [], math.inf).finished
        return [finished[id_] for id_ in range(len(requests))]

    return complete
