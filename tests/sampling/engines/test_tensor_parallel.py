"""The real vLLM with a model split over two worker processes."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import psutil
import pytest

from sampling.engines.choice import EngineSpec, vllm_device
from sampling.models import ModelSource
from sampling.types import SamplingParams
from tests.sampling.engines.test_engines import PROMPTS, SEEDS, all_samples, assert_scored_by, tokens
from tests.tiny import tiny_model

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(vllm_device() != "cpu", reason="needs vLLM's CPU build"),
    pytest.mark.thorough,
]

SAMPLING = SamplingParams(4, 12, 0.7)

engines = {}


def start(folder, widths):
    from sampling.engines import buckets
    from sampling.engines.vllm_engine import VllmEngine

    # Less than a layer, so that vLLM holds tensors from one bucket to the next.
    buckets.BUCKET_BYTES["cpu"] = 40_000
    small = {"kv_cache_memory_bytes": 64 << 20}
    for width in widths:
        engines[width] = VllmEngine(
            EngineSpec("vllm", ModelSource(folder), "cpu", 128, small, (), width, True)
        )


def sample(width, seed=None):
    if seed is not None:
        engines[width].load_weights(tiny_model(seed=seed).state_dict().items())
    return all_samples(engines[width], PROMPTS, SEEDS, SAMPLING)


@pytest.fixture(scope="module")
def run(model_folder):
    """Not `tests.processes`: a pool's daemons can have no children, and it hangs once one is killed."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        process = psutil.Process(child.submit(os.getpid).result())
        try:
            child.submit(start, model_folder, (2, 1)).result(timeout=600)
            yield lambda *call: child.submit(*call).result(timeout=300)
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.mark.parametrize("seed", [None, 1, 2])
def test_a_split_engine_samples_as_a_whole_one_before_and_after_new_weights(run, seed):
    split = run(sample, 2, seed)
    assert_scored_by(tiny_model(seed=seed or 0), split, SAMPLING.temperature)
    assert tokens(split) == tokens(run(sample, 1, seed))


def break_off(width):
    def weights():
        yield from list(tiny_model(seed=4).state_dict().items())[:7]
        raise ConnectionAbortedError

    with pytest.raises(ConnectionAbortedError):
        engines[width].load_weights(weights())


@pytest.mark.parametrize("width", [1, 2])
def test_weights_that_break_off_leave_nothing_in_the_next(run, width):
    run(break_off, width)
    assert_scored_by(tiny_model(seed=3), run(sample, width, 3), SAMPLING.temperature)


def sleep_twice(width):
    engines[width].sleep()
    engines[width].sleep()
    with pytest.raises(RuntimeError, match="asleep"):
        sample(width)
    return engines[width]._llm.llm_engine.is_sleeping()


@pytest.mark.parametrize("width", [1, 2])
def test_a_sleeping_engine_samples_again_once_it_has_weights(run, width):
    """On a CPU vLLM frees nothing, but it stops its scheduler until both of its parts are awake."""
    assert run(sleep_twice, width)
    assert_scored_by(tiny_model(seed=5), run(sample, width, 5), SAMPLING.temperature)


def workers_of(engine):
    return [process for process in engine.children() if "Worker" in " ".join(process.cmdline())]


def test_a_dead_worker_is_a_failure_that_a_new_engine_mends(run, model_folder):
    workers = workers_of(psutil.Process(run(os.getpid)))
    workers[1].kill()
    psutil.wait_procs(workers, timeout=60)
    with pytest.raises(RuntimeError):
        run(sample, 2, 6)
    run(start, model_folder, [2])
    assert_scored_by(tiny_model(seed=6), run(sample, 2, 6), SAMPLING.temperature)


def test_the_workers_end_when_their_engine_is_killed(run):
    workers = workers_of(engine := psutil.Process(run(os.getpid)))
    assert len(workers) == 2
    engine.kill()
    psutil.wait_procs(workers, timeout=60)
    assert not [
        process for process in workers if process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    ]
