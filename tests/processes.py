"""Long-lived child processes, for libraries that set up a process group and cannot be started twice."""

import multiprocessing
from contextlib import contextmanager


@contextmanager
def children(count):
    """Gives `run(function, *arguments)`, which calls it in every child at once and lists the results."""
    pools = [multiprocessing.get_context("spawn").Pool(1) for _ in range(count)]

    def run(function, *arguments, numbered=False):
        calls = [pool.apply_async(function, (i,) * numbered + arguments) for i, pool in enumerate(pools)]
        return [call.get(timeout=300) for call in calls]

    try:
        yield run
    finally:
        for pool in pools:
            pool.terminate()
