"""Runs at a URL: on a real S3 server and, for cutting uploads off at every point, in fsspec's memory."""

import tempfile
import threading
import uuid
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from sampling.records.errors import UsageError
from sampling.run.directory import RUN_ENTRIES, RunDirectory
from sampling.run.guard_log import GuardCheck, GuardLog
from sampling.run.manifest import check_files, file_names, read_manifest
from sampling.run.remote.folder import RemoteFolder
from sampling.run.remote.mirror import Mirror
from sampling.run.remote.working_copy import working_copy
from tests.saving import save


@pytest.fixture(params=["memory", pytest.param("s3", marks=pytest.mark.slow)])
def url(request):
    root = "memory://bucket" if request.param == "memory" else request.getfixturevalue("s3").url
    return f"{root}/{uuid.uuid4().hex} 1/first"


@pytest.fixture(autouse=True)
def quick_beats_and_own_temporary_folder(monkeypatch, tmp_path_factory):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path_factory.mktemp("node")))
    monkeypatch.setattr("sampling.run.remote.working_copy.HEARTBEAT_SECONDS", 0.2)


def train(run, steps, attempt="a"):
    """A checkpoint at even steps, and state at all."""
    for step in steps:
        run.append_metrics({"step": step, "attempt": attempt})
        if step % 2 == 0:
            run.samples_file("b", step).parent.mkdir(exist_ok=True)
            run.samples_file("b", step).write_text(f"{attempt}{step}")
        save(run, step, step % 2 == 0, GuardLog(run).last_good_step(), text=f"{attempt}{step}")


def downloaded(url, folder):
    remote = RemoteFolder(url)
    for name in remote.sizes():
        remote.get(name, folder / name)
    return RunDirectory(folder)


def test_a_run_is_uploaded_as_it_would_lie_on_a_disk_and_goes_on_from_there(url, tmp_path):
    for steps in (range(1, 4), range(4, 7)):
        with working_copy(url) as copy:
            run = RunDirectory(copy.path)
            assert (run.saved_step(), run.name()) == (steps[0] - 1, "first")
            train(run, steps)
            copy.flush()
            assert not list(run.path.glob("checkpoints/*/weights"))
    assert not copy.path.exists()
    train(RunDirectory(tmp_path), range(1, 7))
    files = {name: (tmp_path / name).read_bytes() for name in file_names(tmp_path)}
    assert {name: RemoteFolder(url).read(name) for name in RemoteFolder(url).sizes()} == files


def test_wherever_an_upload_is_cut_off_the_run_can_go_on(tmp_path, monkeypatch):
    """Through saves, a deleted checkpoint and a rollback whose steps are then taken again."""
    monkeypatch.setattr("os.fsync", lambda _: None)  # most of the time, and no power is cut here

    def story(run, push):
        train(run, [1, 2])
        push()
        GuardLog(run).add(GuardCheck(2, 0, "pass", 2, 0.01, {}))
        train(run, [3, 4, 5, 6, 7])
        push()
        GuardLog(run).add(GuardCheck(8, 0, "rollback", 2, 0.01, {}))
        GuardLog(run).rewind()
        train(run, [3, 4, 5], "b")
        push()
        train(run, [6], "b")
        run.discard("checkpoints", 4)
        push()

    for cut in count():
        remote, changes = RemoteFolder(f"memory://cut/{uuid.uuid4().hex}"), count()

        def permit(changes=changes, cut=cut):
            if next(changes) >= cut:
                raise UsageError("killed")

        remote.before_change, ended = permit, False
        (folder := tmp_path / str(cut) / "run").mkdir(parents=True)
        with suppress(UsageError):
            story(RunDirectory(folder), Mirror(remote, folder, RUN_ENTRIES, folder.with_name("outbox")).push)
            ended = True
        with working_copy(remote.url) as copy:
            RunDirectory(copy.path).update_info()
            GuardLog(RunDirectory(copy.path)).rewind()
        run = downloaded(remote.url, folder.with_name("resumed"))
        step, rolled_back = run.saved_step(), GuardLog(run).rollbacks()
        lines = [f"{line['attempt']}{line['step']}" for line in run.metrics()]
        assert lines == [f"{'b' if rolled_back and n > 2 else 'a'}{n}" for n in range(1, step + 1)]
        assert not step or (run.folder("state", step) / "weights").read_text() == lines[-1]
        assert [file.read_text() for file in run.sample_files()] == lines[1::2]
        assert [checkpoint.digest for checkpoint in run.checkpoints()] in (lines[1::2], ["a2", "b6"])
        for saved in run.path.rglob("step-*"):
            check_files(saved, read_manifest(saved)["files"], saved)
        if rolled_back:
            abandoned = RunDirectory(run.path / "rolled-back/1")
            assert [checkpoint.digest for checkpoint in abandoned.checkpoints()] == ["a4", "a6"]
            assert len(abandoned.metrics()) == 5
        if ended:
            break
    assert (cut > 40, step) == (True, 6)


def test_a_second_writer_is_refused_on_this_node_and_on_another(url, tmp_path, monkeypatch):
    with working_copy(url):
        for node in (tempfile.gettempdir(), str(tmp_path)):
            monkeypatch.setattr("tempfile.tempdir", node)
            with pytest.raises(UsageError, match="Another job is writing to"), working_copy(url):
                pass
    with working_copy(url):
        assert list(RemoteFolder(url).sizes()) == [".lock"]


def test_a_dead_writers_lease_is_taken_over_and_a_writer_that_lost_its_lease_writes_nothing(url):
    RemoteFolder(url).write(".lock", b"a job that was killed")

    def lose_it():
        with working_copy(url) as copy:
            for _ in range(3):  # a beat that is under way may win once
                RemoteFolder(url).write(".lock", b"a newer job")
                threading.Event().wait(0.15)
            RunDirectory(copy.path).update_info()

    with pytest.raises(UsageError, match="taken over"):
        lose_it()
    assert list(RemoteFolder(url).sizes()) == [".lock"]


def test_work_that_cannot_be_uploaded_is_kept(monkeypatch, caplog):
    def refuse(_):
        raise UsageError("The storage is gone")

    monkeypatch.setattr(Mirror, "push", refuse)
    with pytest.raises(UsageError, match="is gone"), working_copy(f"memory://{uuid.uuid4().hex}/a") as copy:
        train(RunDirectory(copy.path), [1, 2])
    [kept] = Path(tempfile.gettempdir()).glob("retainrl-unsent-*/a")
    assert (kept / "checkpoints/step-2/weights").read_text() == "a2"
    assert str(kept) in caplog.text


def test_a_strangers_files_are_left_alone(url):
    RemoteFolder(url).write("checkpoints/step-1/weights", b"theirs")
    with pytest.raises(UsageError, match="is not a run"), working_copy(url):
        pass
    assert RemoteFolder(url).sizes() == {"checkpoints/step-1/weights": 6}


def test_messages_name_the_url(url):
    with pytest.raises(UsageError) as caught, working_copy(url) as copy:
        raise UsageError(f"{copy.path}/state is gone")
    assert str(caught.value) == f"{url}/state is gone"


@pytest.mark.slow
def test_a_wrong_url_or_secret_is_named(s3, monkeypatch):
    with pytest.raises(UsageError, match="Cannot open s4://bucket/run"), working_copy("s4://bucket/run"):
        pass
    monkeypatch.setattr("s3fs.S3FileSystem.cachable", False)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(UsageError, match="credentials"), working_copy(f"{s3.url}/run"):
        pass
