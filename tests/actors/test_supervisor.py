"""Telling a hang from slow work, with real Ray actors that run no model."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import psutil
import pytest

from actors.heartbeat import ProgressProbe, waiting_for_others
from actors.supervisor import call_start
from cluster.launch.launcher import reserve_for_engines
from cluster.launch.session import ray_session
from cluster.recipes.schema import ClusterConfig
from sampling.concurrency import gather_all

HANG_SECONDS = 5
LONG = 2.5 * HANG_SECONDS


def stand_in():
    """The class is local so that Ray sends it by value: its workers cannot import this file."""

    class StandIn:
        def start(self, seconds):
            time.sleep(seconds)

        def act(self, deed, mark=None):
            """A deed with a `mark` is done only by the first actor that is asked."""
            if mark and mark.exists():
                return "successor"
            if mark:
                mark.write_text(str(os.getpid()))
            end = time.monotonic() + LONG
            if deed == "block":
                threading.Event().wait()
            if deed == "freeze":
                os.kill(os.getpid(), signal.SIGSTOP)
            if deed == "wait":
                time.sleep(LONG)
            with waiting_for_others() if deed == "wait for others" else ExitStack():
                while deed in ("compute", "wait for others") and time.monotonic() < end:
                    sum(range(300_000 if deed == "compute" else 0))
                    time.sleep(0.01)
            return "first"

    return StandIn


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """Every case at once, since each takes a while. Gives what each call returned, and what was reported."""
    marks, problems = tmp_path_factory.mktemp("marks"), {}

    async def cases(launcher):
        def actor(name, start_seconds=0, count=1):
            def create():
                return [launcher.beside_driver(stand_in()) for _ in range(count)]

            return launcher.supervised(name, create, call_start(start_seconds), "")

        async def follow(name, deed, start_seconds=0):
            supervised = actor(name, start_seconds)
            await supervised.wait_until_ready()
            call = asyncio.ensure_future(supervised.call_with_retry("act", deed, marks / name))
            while not (await asyncio.wait([call], timeout=0.5))[0]:
                if supervised.is_ready() and (problem := supervised.problem()):
                    problems[name] = problem
            return call.result()

        async def idle():
            await (supervised := actor("idle")).call("act", "nothing")
            await asyncio.sleep(LONG)
            return await supervised.call("act", "nothing")

        async def ranks():
            await (group := actor("ranks", count=2)).wait_until_ready()
            deeds = zip(group.handles, ("compute", "wait"), strict=True)
            return (await gather_all(rank.act.remote(deed) for rank, deed in deeds))[1]

        named = {deed: follow(deed, deed) for deed in ("block", "freeze", "compute", "wait for others")}
        named |= {"slow start": follow("slow start", "nothing", LONG), "idle": idle(), "ranks": ranks()}
        named["stateless"] = launcher.stateless("store", stand_in(), threads=4).act.remote(
            "block", marks / "stateless"
        )
        return dict(zip(named, await gather_all(named.values()), strict=True))

    with ray_session(), ExitStack() as cleanup:
        launcher = reserve_for_engines("cpu", 1, ClusterConfig(hang_seconds=HANG_SECONDS), cleanup)
        results = asyncio.run(asyncio.wait_for(cases(launcher), 300))
        hung = [int((marks / name).read_text()) for name in ("block", "freeze", "stateless")]
        return results, problems, list(filter(psutil.pid_exists, hung))


@pytest.mark.slow
def test_an_actor_that_blocks_or_freezes_is_reported_ended_and_replaced(outcomes):
    results, problems, survivors = outcomes
    assert [results[name] for name in ("block", "freeze", "stateless")] == ["successor"] * 3
    assert all(problems[name].startswith(name) for name in ("block", "freeze"))
    assert survivors == []


@pytest.mark.slow
@pytest.mark.parametrize("case", ["compute", "wait for others", "slow start", "idle", "ranks"])
def test_slow_work_and_waiting_are_not_taken_for_a_hang(outcomes, case):
    assert outcomes[0][case] == "first"


class Work:
    """Uses a core as a process on a GPU does, in one call that never returns or in many, or only waits."""

    is_done = False

    def stuck(self):
        while not self.is_done:
            pass

    def launching_kernels(self):
        while not self.is_done:
            kernel()

    def polling_a_spinning_child(self):
        with subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) as child:
            while not self.is_done:
                threading.Event().wait(0.05)
            child.kill()

    def asking_a_remote_judge(self):
        while not self.is_done:
            self.ask()

    def ask(self):
        time.sleep(0.05)


def kernel():
    sum(range(1_000_000))


@pytest.mark.parametrize(
    ("method", "on_gpu", "expected"),
    [
        ("stuck", True, False),
        ("stuck", False, True),
        ("launching_kernels", True, True),
        ("polling_a_spinning_child", True, False),
        ("asking_a_remote_judge", False, True),
    ],
)
def test_on_a_gpu_a_spinning_core_is_not_progress_and_anywhere_a_new_call_is(method, on_gpu, expected):
    work = Work()
    (thread := threading.Thread(target=getattr(work, method))).start()
    probe, samples, spins = ProgressProbe(Work), [], method in ("stuck", "launching_kernels")
    try:
        for _ in range(6):
            used = time.process_time()
            time.sleep(0.2)
            while spins and time.process_time() < used + 0.15:
                time.sleep(0.02)
            samples.append(probe.sample(on_gpu))
    finally:
        work.is_done = True
        thread.join()
    assert all(is_in_call for is_in_call, _ in samples)
    assert any(has_progressed for _, has_progressed in samples[2:]) == expected
    assert probe.sample(on_gpu) == (False, False)
