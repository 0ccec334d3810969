"""Dealing, replacing and storing, with real Ray actors that run no model."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray
from ray.exceptions import RayError

from actors import store as storing
from actors.teams.crew import Crew
from actors.teams.samplers import Samplers
from cluster.launch.session import ray_session
from sampling.records.errors import UsageError
from sampling.run.directory import RunDirectory
from sampling.run.remote.copy import working_copy
from sampling.types import SamplingParams

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def worker(s3):
    """The class is local so that Ray sends it by value: its workers cannot import this file."""

    class Worker:
        """It is its own grader. A prompt's `deed` says what it does before it answers."""

        def start(self, _):
            self.weights = "base"

        def grade(self):
            pass

        def take(self, weights):
            self.weights = weights

        def sleep(self):
            self.weights = "asleep"

        def held(self):
            return self.weights

        def generate(self, prompts, *_):
            [prompt] = prompts
            if prompt.deed == "wait":
                while not prompt.file.exists():
                    time.sleep(0.01)
            if prompt.deed == "die" or (prompt.deed == "die once" and not prompt.file.exists()):
                prompt.file.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            if prompt.deed == "allocate":
                bytearray(1 << 60)
            return (os.getpid(), self.weights), 0

    with ray_session():
        yield ray.remote(num_cpus=0)(Worker)


@pytest.fixture
def team(worker):
    """Makes a team of so many. The names in `homeless` find no node."""

    def push(workers):
        ray.get([own.take.remote("learned") for own in workers])
        return []

    def team(size, homeless=(), needed=True, push=push):
        def hire(name):
            if name in homeless:
                time.sleep(0.1)
                raise UsageError(f"no node for {name}")
            return (actor := worker.remote()), actor

        starting, dealing = (stack.enter_context(ThreadPoolExecutor(size)) for _ in range(2))
        hires = {f"worker {n}": lambda n=n: hire(f"worker {n}") for n in range(size)}
        crew = Crew(hires, SimpleNamespace(enable_sleep_mode=False), 1, starting)
        stack.callback(crew.close)
        crew.is_needed = needed
        crew.start()
        crew.wait_until_started()
        return Samplers(crew, dealing, "cpu", 1, push)

    with ExitStack() as stack:
        yield team


def ask(samplers, file, *deeds):
    prompts = [SimpleNamespace(deed=deed, file=file, problem=SimpleNamespace(id=deed)) for deed in deeds]
    return samplers.sample(prompts, range(len(prompts)), SamplingParams(2, 1))


def answers(shards):
    return [ray.get(shard.result(timeout=120).rollouts) for shard in shards]


def test_prompts_go_to_whichever_worker_is_free(team, tmp_path):
    slow, *rest = ask(team(2), tmp_path / "go", "wait", *["answer"] * 5)
    try:
        [quick] = set(answers(rest))
    finally:
        (tmp_path / "go").touch()
    assert answers([slow]) != [quick]


def test_a_dead_workers_prompts_go_to_its_successor_with_the_newest_weights(team, tmp_path, caplog):
    (samplers := team(1)).load_weights()
    before, after = answers(ask(samplers, tmp_path / "died", "answer", "die once"))
    assert before[0] != after[0]
    assert before[1] == after[1] == "learned"
    assert "Replacing worker 0" in caplog.text


def test_a_prompt_that_kills_every_worker_ends_the_job(team, tmp_path):
    with pytest.raises(UsageError, match=r"(?s)Giving up on worker 0.*rollout\.batch_prompts"):
        answers(ask(team(1), tmp_path / "died", "die"))


def test_an_engine_that_runs_out_of_memory_names_the_keys_and_is_not_replaced(team, tmp_path, caplog):
    with pytest.raises(UsageError, match=r"(?s)Memory ran out in worker 0.*rollout\.max_new_tokens"):
        answers(ask(team(1), tmp_path, "allocate"))
    assert "Replacing" not in caplog.text


def test_a_team_does_without_a_worker_that_has_no_node_but_not_without_all(team, tmp_path, caplog):
    assert len(set(answers(ask(team(2, homeless=["worker 0"]), tmp_path, "answer", "answer")))) == 1
    assert "goes on without worker 0" in caplog.text
    with pytest.raises(UsageError, match="no node for"):
        team(2, homeless=["worker 0", "worker 1"])


def test_a_team_that_nothing_waits_for_waits_for_a_node_until_it_is_needed(team, tmp_path):
    homeless = ["worker 0"]
    returning, stranded = team(1, homeless, needed=False), team(1, ["worker 0"], needed=False)
    shards = ask(returning, tmp_path, "answer")
    homeless.clear()
    assert answers(shards)[0][1] == "base"
    stranded.crew.is_needed = True
    with pytest.raises(UsageError, match="no node for"):
        answers(ask(stranded, tmp_path, "answer"))


def test_an_engine_whose_push_broke_off_is_still_put_to_rest(team):
    def push(_):
        raise RayError("a rank died")

    with pytest.raises(RayError):
        (samplers := team(1, push=push)).load_weights()
    samplers.sleep()
    assert ray.get(samplers.crew.members[0].worker.held.remote()) == "asleep"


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
