"""The engine pool and the store, with real Ray actors that run no model."""

import asyncio
import os
import signal
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray
from ray.exceptions import RayError

from actors import store as storing
from actors.engine_pool import EnginePool, each_engine
from actors.failures import MAX_FAILURES
from actors.supervisor import NoNodeError, SupervisedActor, Supervisor, call_start
from cluster.jobs.train.actors import _ENGINE_OOM_HINT
from cluster.launch.session import ray_session
from sampling.concurrency import gather_all
from sampling.records.errors import UsageError
from sampling.run.directory import RunDirectory
from sampling.run.remote.working_copy import working_copy
from sampling.types import GenerationRequest

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def worker(s3):
    """The class is local so that Ray sends it by value: its workers cannot import this file."""

    class Worker:
        """A request's `deed` says what it does before it answers."""

        def start(self):
            self.weights = "base"

        def take(self, weights):
            self.weights = weights

        def sleep(self):
            self.weights = "asleep"

        def held(self):
            return self.weights

        def advance(self, new, cancelled, _streamed, _seconds):
            """Finishes one request a call. A request's `prompt` is its deed."""
            self.running = {k: v for k, v in getattr(self, "running", {}).items() if k not in cancelled}
            self.running |= {request.id: request.prompt for _, request in new}
            if "raise" in [request.prompt for _, request in new]:
                raise ValueError("a bad request")
            self.calls = getattr(self, "calls", 0) + 1
            if self.calls > 1 and "die soon" in self.running.values():
                os.kill(os.getpid(), signal.SIGKILL)
            finished = {id_: self.running.pop(id_) for id_ in list(self.running)[:1]}
            return SimpleNamespace(finished=finished, partial_texts={}, unfinished=len(self.running))

        def rollout(self, request, policy_version):
            if request.deed == "wait":
                while not request.file.exists():
                    time.sleep(0.01)
            if request.deed == "die" or (request.deed == "die once" and not request.file.exists()):
                request.file.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            if request.deed == "allocate":
                bytearray(1 << 60)
            return (os.getpid(), self.weights, policy_version), None

    with ray_session():
        yield ray.remote(num_cpus=0)(Worker)


@pytest.fixture
def pool_of(worker):
    """Makes a started pool of so many engines. The names in `unscheduled` find no node."""

    def pool_of(size, unscheduled=()):
        def engine(name):
            def create():
                if name in unscheduled:
                    time.sleep(0.1)
                    raise NoNodeError(f"no node for {name}")
                return [worker.remote()]

            return SupervisedActor(supervisor, name, create, call_start(), _ENGINE_OOM_HINT, 120)

        pool = EnginePool([engine(f"worker {number}") for number in range(size)], batches_per_engine=1)
        asyncio.run(pool.wait_until_started())
        return pool

    with ExitStack() as stack:
        supervisor = stack.enter_context(Supervisor(hang_seconds=150))
        yield pool_of


async def answer(pool, deed="answer", file=None):
    prompts = [SimpleNamespace(problem=SimpleNamespace(id=deed))]
    return await (await pool.rollout(SimpleNamespace(deed=deed, file=file, prompts=prompts)))


def answers(pool, file, *deeds):
    return asyncio.run(gather_all(answer(pool, deed, file) for deed in deeds))


def test_batches_go_to_whichever_engine_is_free(pool_of, tmp_path):
    async def one_slow_and_five_quick(pool):
        slow = asyncio.create_task(answer(pool, "wait", tmp_path / "go"))
        try:
            [quick] = set(await gather_all(answer(pool) for _ in range(5)))
        finally:
            (tmp_path / "go").touch()
        assert await slow != quick

    asyncio.run(one_slow_and_five_quick(pool_of(2)))


def test_a_dead_engines_batch_goes_to_its_successor_with_the_newest_weights(pool_of, tmp_path, caplog):
    asyncio.run((pool := pool_of(1)).update_weights(each_engine("take", "learned", version=3)))
    before, after = answers(pool, tmp_path / "died", "answer", "die once")
    assert before[0] != after[0]
    assert before[1:] == after[1:] == ("learned", 3)
    assert "Replacing worker 0" in caplog.text


def test_a_batch_that_kills_every_engine_ends_the_job(pool_of, tmp_path):
    with pytest.raises(UsageError, match=r"(?s)Giving up on worker 0.*rollout\.batch_prompts"):
        answers(pool_of(1), tmp_path / "died", "die")


def test_an_engine_that_runs_out_of_memory_names_the_keys_and_is_not_replaced(pool_of, tmp_path):
    before = (pool := pool_of(1)).engines[0].handles
    with pytest.raises(UsageError, match=r"(?s)Memory ran out in worker 0.*rollout\.max_new_tokens"):
        answers(pool, tmp_path, "allocate")
    assert pool.engines[0].handles == before


def test_a_pool_does_without_an_engine_that_has_no_node_but_not_without_all(pool_of, tmp_path, caplog):
    assert len(set(answers(pool_of(2, ["worker 0"]), tmp_path, "answer", "answer"))) == 1
    assert "no node for worker 0" in caplog.text
    with pytest.raises(UsageError, match="no node for"):
        answers(pool_of(2, ["worker 0", "worker 1"]), tmp_path, "answer")


def test_a_pool_that_nothing_waits_for_waits_for_a_node_until_it_is_needed(pool_of):
    unscheduled = ["worker 0"]
    returning, stranded = pool_of(1, unscheduled), pool_of(1, ["worker 0"])
    returning.is_needed = stranded.is_needed = False

    async def ask_both():
        served, refused = (asyncio.create_task(answer(pool)) for pool in (returning, stranded))
        await asyncio.sleep(0.1)
        unscheduled.clear()
        assert (await served)[1] == "base"
        assert not refused.done()
        stranded.is_needed = True
        with pytest.raises(UsageError, match="no node for"):
            await refused

    asyncio.run(ask_both())


def test_an_engine_whose_transfer_broke_off_is_still_put_to_sleep(pool_of):
    async def broken(_):
        raise RayError("a rank died")

    with pytest.raises(RayError):
        asyncio.run((pool := pool_of(1)).update_weights(broken))
    asyncio.run(pool.sleep())
    assert ray.get(pool.engines[0].handles[0].held.remote()) == "asleep"


def test_a_successor_that_is_placed_on_the_dead_node_does_not_use_up_a_try(worker):
    created = []

    def create():
        created.append(actor := worker.remote())
        if len(created) == 2:
            ray.kill(actor)
        return [actor]

    with Supervisor(hang_seconds=150) as supervisor:
        engine = SupervisedActor(supervisor, "worker", create, call_start(), "", 120)
        for _ in range(MAX_FAILURES - 1):
            asyncio.run(engine.wait_until_ready())
            engine.replace(RayError("it died"))
        assert asyncio.run(engine.call("held")) == "base"
    assert len(created) == MAX_FAILURES + 1


def requests(*deeds):
    return [GenerationRequest(0, deed, 0, 0, None) for deed in deeds]


def test_a_request_or_a_callback_that_raises_leaves_the_engine_fit_for_the_next(pool_of):
    async def three_callers(pool):
        with pytest.raises(ValueError, match="a bad request"):
            await pool.generate(requests("a", "raise", "b"))
        with pytest.raises(ZeroDivisionError):
            await pool.generate(requests("c", "d"), on_finished=lambda _: 1 / 0)
        assert await pool.generate(requests("e", "f")) == ["e", "f"]
        assert pool.unfinished() == 0

    asyncio.run(three_callers(pool_of(1)))


def test_requests_outlast_any_number_of_deaths_while_some_finish_in_between(pool_of):
    deeds = ["die soon"] * (MAX_FAILURES + 1)
    assert asyncio.run(pool_of(1).generate(requests(*deeds))) == deeds


@pytest.mark.usefixtures("worker")
def test_a_saved_folder_comes_back_whole_from_s3_and_damage_is_named(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(storing, "_CHUNK_BYTES", 7)
    contents = {"weights": bytes(range(50)), "deep/empty": b""}
    for name, data in contents.items():
        (file := tmp_path / "snapshot/checkpoints" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    with working_copy(f"{s3.url}/stored") as copy:
        run, store = RunDirectory(copy.path), ray.remote(storing.CheckpointStore).remote(copy.path, copy.url)
        files = storing.deliver(store, tmp_path / "snapshot", ["checkpoints"], 1, "")["checkpoints"]
        run.publish("checkpoints", 1, files=files, digest="a", parent=None)
        run.commit(1)
        copy.flush()
        assert not (run.folder("checkpoints", 1) / "weights").exists()

        storing.download(store, "checkpoints", 1, tmp_path / "back")
        assert {name: Path(tmp_path, "back", name).read_bytes() for name in contents} == contents
        s3.fs.pipe_file("bucket/stored/checkpoints/step-1/weights", bytes(50))
        with pytest.raises(UsageError, match="step-1/weights is missing, or is not what was saved"):
            storing.download(store, "checkpoints", 1, tmp_path / "back")
