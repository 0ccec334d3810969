import logging
import math
from itertools import count
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from cluster.recipes.files import load_recipe
from sampling.records.errors import UsageError
from sampling.run import directory as run_module
from sampling.run.directory import RunDirectory
from sampling.run.guard_log import GuardLog
from tests.saving import save


def test_checkpoints_are_in_numeric_order_and_only_the_newest_state_is_kept(tmp_path):
    run = RunDirectory(tmp_path)
    for step in (3, 20, 100):
        save(run, step)
    assert [checkpoint.step for checkpoint in run.checkpoints()] == [3, 20, 100]
    assert [folder.name for folder in (tmp_path / "state").iterdir()] == ["step-100"]


@pytest.mark.parametrize("failing_call", range(11))
def test_wherever_a_commit_fails_the_newest_checkpoint_has_its_state(tmp_path, failing_call):
    run, calls = RunDirectory(tmp_path), count()
    save(run, 1)

    def failing(function):
        def call(*arguments):
            if next(calls) == failing_call:
                raise OSError("no space left")
            return function(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in ((Path, "rename"), (run_module.os, "fsync"), (run_module.shutil, "rmtree")):
            patch.setattr(owner, name, failing(getattr(owner, name)))
        with pytest.raises(OSError, match="no space"):
            save(run, 2)
    run.rewind()
    step = run.last_step()
    assert [(run.folder(part, step) / "weights").read_text() for part in ("checkpoints", "state")] == [
        str(step)
    ] * 2
    save(run, step + 1)
    assert run.last_step() == step + 1


def test_rewinding_drops_the_metrics_after_the_checkpoint_and_a_line_cut_short(tmp_path):
    run = RunDirectory(tmp_path)
    save(run, 2)
    for step in (1, 2, 3):
        run.append_metrics({"step": step, "loss": math.nan})
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 4, "lo')
    run.rewind()
    assert (
        tmp_path / "metrics.jsonl"
    ).read_text() == '{"step": 1, "loss": null}\n{"step": 2, "loss": null}\n'


def test_state_alone_is_where_the_run_goes_on_from_and_a_rollback_keeps_its_own(tmp_path):
    run = RunDirectory(tmp_path)
    for step in range(1, 7):
        save(run, step, checkpoint=step in (2, 4), keep_state=2)
    run.rewind(keep_state=2)
    assert (run.last_step(), run.saved_step()) == (4, 6)
    assert sorted(folder.name for folder in (tmp_path / "state").iterdir()) == ["step-2", "step-4", "step-6"]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 99}')
    with pytest.raises(UsageError, match="Upgrade retainrl"):
        RunDirectory(tmp_path).info()


def test_a_run_of_format_1_opens_whole():
    """A real run of a tiny model, less its weights and with relative paths. Never regenerate it."""
    run = RunDirectory(Path(__file__).parents[1] / "records" / "format-1")
    assert (run.name(), run.info()["status"]) == ("format-1", "finished")
    assert [(c.step, c.parent == run.info()["base_digest"]) for c in run.checkpoints()] == [
        (2, True),
        (4, False),
    ]
    assert [line["step"] for line in run.metrics()] == [1, 2, 3, 4]
    assert run.saved_step() == 4
    written = pq.read_table(run.sample_files())
    assert written.shape == (3 * 8 * 4, 21)
    assert run.samples().select(written.column_names).equals(written)
    assert load_recipe(run.recipe_file).train.steps == 4


@pytest.mark.parametrize(
    "damage",
    [
        b'{"step": 2, "lo',
        b"\xff\x00\x00",
        b"[2]",
        b'{"loss": 1}',
        b'{"step": "2"}',
        b'{"step": 2, "loss": "x"}',
    ],
)
def test_a_damaged_line_of_metrics_is_named_and_left_out(tmp_path, caplog, monkeypatch, damage):
    monkeypatch.setattr(logging.getLogger("sampling"), "propagate", True)
    (tmp_path / "metrics.jsonl").write_bytes(b'\xef\xbb\xbf{"step": 1}\r\n' + damage + b'\n\n{"step": 3}')
    assert RunDirectory(tmp_path).metrics() == [{"step": 1}, {"step": 3}]
    assert f"Line 2 of {tmp_path / 'metrics.jsonl'} is damaged" in caplog.text
    RunDirectory(tmp_path).keep_metrics(lambda line: line["step"] < 3)
    assert (tmp_path / "metrics.jsonl").read_text() == '{"step": 1}\n'
    assert damage in next(tmp_path.glob("earlier/*")).read_bytes()


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("guard.jsonl", '{"step": 2, "att', "Line 1 of .*guard.jsonl is damaged"),
        ("guard.jsonl", '{"step": 2}\n', "Line 1 of .*guard.jsonl is damaged"),
        ("run.json", '{"format": 1, "state_step": "2"}', "run.json is damaged: its state_step"),
        ("checkpoints/step-2/manifest.json", '{"step": 2}', "manifest.json is missing, or is not what"),
    ],
)
def test_a_damaged_record_that_says_where_the_run_is_stops_it_before_it_deletes(tmp_path, name, text, said):
    save(run := RunDirectory(tmp_path), 2)
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=said):
        GuardLog(run).rewind()
    assert run.state_steps() == [2]


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("heldout-step-20.parquet", ("heldout", 20, None)),
        ("a-step-9-step-2.parquet", ("a-step-9", 2, None)),
        ("heldout-step-3-12345678.parquet", ("heldout", 3, "12345678")),
        ("heldout-step-last.parquet", None),
        (".heldout-step-2.parquet.partial", None),
        ("mine.parquet", None),
    ],
)
def test_a_samples_files_name_gives_its_benchmark_step_and_label(name, parts):
    parsed = RunDirectory.parse_samples_name(Path("samples", name))
    assert parsed == parts
    assert parsed is None or str(parsed) == name


def test_samples_are_listed_and_dropped_by_benchmark_and_step(tmp_path):
    run = RunDirectory(tmp_path)
    (tmp_path / "samples").mkdir()
    for name in ("a-step-1", "a-step-2", "a-step-2-0123abcd", "a-step-2-step-2", "mine"):
        (tmp_path / "samples" / f"{name}.parquet").touch()
    assert [file.stem for file in run.sample_files("a")] == ["a-step-1", "a-step-2-0123abcd", "a-step-2"]
    run.drop_samples(lambda benchmark, step: (benchmark, step) == ("a", 2))
    assert {file.stem for file in run.sample_files()} == {
        "a-step-1",
        "a-step-2-0123abcd",
        "a-step-2-step-2",
        "mine",
    }
