"""Whether a run directory is whole, and the same as an unbroken run's, by none of our own readers."""

import hashlib
import json

import pyarrow.parquet as pq

_KEY = ("benchmark", "problem_id", "run", "checkpoint", "settings", "sample")


def saved_step(run):
    return _json(run / "run.json").get("state_step", 0) if (run / "run.json").exists() else 0


def check_whole(run):
    """What must hold at any moment: the files match each manifest, and the state that counts is there."""
    for manifest in run.glob("*/step-*/manifest.json"):
        folder = manifest.parent
        found = {name: _described(folder / name) for name in _files(folder) - {manifest.name}}
        assert found == _json(manifest)["files"], f"{folder} does not match its manifest"
    if step := saved_step(run):
        assert (run / f"state/step-{step}/manifest.json").exists(), f"{run} has lost its state"
        logged = [line["step"] for line in _lines(run / "metrics.jsonl")]
        assert logged[:step] == list(range(1, step + 1)), f"{run} has metrics for steps {logged}"


def check_finished(run, steps):
    check_whole(run)
    assert _json(run / "run.json")["status"] == "finished", f"{run} is not finished"
    assert [own.name for own in run.glob("state/*")] == [f"step-{steps}"], f"{run} has other states"
    assert len(_lines(run / "metrics.jsonl")) == steps, f"{run} has too many lines of metrics"
    assert not list(run.rglob("*.partial")), f"{run} has partial files"
    for shelf in ("samples", "guard"):
        keys = [tuple(map(row.get, _KEY)) for file in run.glob(f"{shelf}/*") for row in _rows(file)]
        assert len(keys) == len(set(keys)), f"{run / shelf} has a sample twice"


def check_same(run, unbroken):
    check_finished(run, saved_step(unbroken))
    # A local run's lock is an empty file that stays.
    names, expected = _files(run) - {".lock"}, _files(unbroken)
    assert names == expected, f"{run} lacks {sorted(expected - names)} and adds {sorted(names - expected)}"
    readers = {
        "metrics.jsonl": _untimed,
        "checkpoints/*/manifest.json": _json,
        "samples/*": _rows,
        "guard/*": _rows,
        "guard.jsonl": _lines,
        "rollouts/*": _lines,
    }
    for pattern, read in readers.items():
        files = sorted(unbroken.glob(pattern))
        assert files, f"{unbroken} has no {pattern}"
        for file in files:
            own = run / file.relative_to(unbroken)
            assert read(own) == read(file), f"{own} differs from {file}"
    reported = [_json(own / "report.json")["benchmarks"] for own in (run, unbroken)]
    assert reported[0] == reported[1], f"{run} has another report than {unbroken}"


def _files(folder):
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}


def _described(file):
    return {"bytes": file.stat().st_size, "sha256": hashlib.sha256(file.read_bytes()).hexdigest()}


def _json(file):
    return json.loads(file.read_text())


def _lines(file):
    """But for a last one that is being written."""
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]]


def _untimed(file):
    return [{key: own[key] for key in own if not key.endswith("seconds")} for own in _lines(file)]


def _rows(file):
    return pq.read_table(file).to_pylist()
