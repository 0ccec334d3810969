import contextlib
from pathlib import Path

import pytest

from sampling.run.directory import RunDirectory
from sampling.run.guard_log import GuardCheck, GuardLog
from tests.saving import save


def regressed_run(folder):
    """Checkpoints at steps 2, 4 and 6, a check that passed at 3, and one at 7 that calls for a rollback."""
    run = RunDirectory(folder)
    run.update_info()
    for step in range(1, 8):
        run.append_metrics({"step": step})
        if step in (3, 7):
            GuardLog(run).add(GuardCheck(step, 0, "pass" if step == 3 else "rollback", 2, 0.01, {}))
        if step % 2 == 0:
            save(run, step, keep_state=GuardLog(run).last_good_step())
            run.samples_file("a-step-9", step).parent.mkdir(exist_ok=True)
            run.samples_file("a-step-9", step).touch()
    return run


def contents(run):
    files = (file for file in run.path.rglob("[!.]*") if file.is_file() and file.name != "weights")
    return {str(file.relative_to(run.path)): file.read_bytes() for file in files}


def test_a_rollback_moves_what_it_abandons_out_of_the_pool(tmp_path):
    run = regressed_run(tmp_path)
    GuardLog(run).rewind()
    assert sorted(contents(run)) == [
        *("checkpoints/step-2/manifest.json", "guard.jsonl", "metrics.jsonl"),
        *(f"rolled-back/1/checkpoints/step-{step}/manifest.json" for step in (4, 6)),
        "rolled-back/1/metrics.jsonl",
        *(f"rolled-back/1/samples/a-step-9-step-{step}.parquet" for step in (4, 6)),
        *("run.json", "samples/a-step-9-step-2.parquet", "state/step-2/manifest.json"),
    ]
    assert [line["step"] for line in run.metrics()] == [1, 2]
    assert [line["step"] for line in RunDirectory(tmp_path / "rolled-back/1").metrics()] == [3, 4, 5, 6, 7]
    assert (len(GuardLog(run).checks()), run.info()["step"]) == (2, 2)


@pytest.mark.parametrize("moves", range(9))
def test_a_rollback_that_is_killed_at_any_point_can_be_resumed(tmp_path, moves):
    whole, killed = regressed_run(tmp_path / "whole"), regressed_run(tmp_path / "killed")
    GuardLog(whole).rewind()
    allowed = list(range(moves))

    def until_killed(move):
        return lambda *paths: (allowed.pop(), move(*paths))[1]

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(IndexError):
        for name in ("rename", "replace"):
            patch.setattr(Path, name, until_killed(getattr(Path, name)))
        GuardLog(killed).rewind()
        pytest.fail("it was not killed")
    assert killed.folder("state", killed.saved_step()).is_dir()
    assert killed.last_step() >= killed.info()["step"]
    GuardLog(killed).rewind()
    assert contents(killed) == contents(whole)


def test_a_check_after_the_last_checkpoint_is_taken_again(tmp_path):
    run = regressed_run(tmp_path)
    GuardLog(run).rewind()
    GuardLog(run).add(GuardCheck(3, 1, "stop", 2, 0.01, {}))
    GuardLog(run).rewind()
    assert [(check.step, check.attempt) for check in GuardLog(run).checks()] == [(3, 0), (7, 0)]
