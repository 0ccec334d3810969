import pytest

from sampling.records.errors import UsageError
from sampling.run.caches import SampleCache, sample_key
from sampling.run.directory import RunDirectory

ROW = {
    **{"run": "a", "digest": "d1", "step": 1, "benchmark": "b", "settings": "greedy", "sampling_seed": 0},
    **{"problem_id": "1", "prompt": "p", "sample": 0, "completion": "first"},
}


def completion(cache, row):
    return cache.find(row).get(sample_key(row), {}).get("completion")


@pytest.mark.parametrize(
    "change",
    [
        {"digest": "d2"},
        {"step": 2},
        {"settings": "T=1"},
        {"sampling_seed": 1},
        {"prompt": "q"},
        {"sample": 1},
    ],
)
def test_a_sample_is_reused_only_where_nothing_that_it_depends_on_has_changed(tmp_path, change):
    SampleCache(tmp_path).publish([ROW])
    cache = SampleCache(tmp_path)
    assert (completion(cache, ROW | {"run": "renamed"}), completion(cache, ROW | change)) == ("first", None)


def test_unfinished_and_displaced_samples_are_kept_but_stay_out_of_the_table(tmp_path):
    cache, extra, newer = (
        SampleCache(tmp_path),
        ROW | {"sample": 1},
        ROW | {"digest": "d2", "completion": "new"},
    )
    cache.add([ROW, extra])
    assert completion(SampleCache(tmp_path), extra) == "first"
    cache.publish([ROW])
    cache.publish([newer])
    assert RunDirectory(tmp_path).samples()["completion"].to_pylist() == ["new"]
    assert [completion(SampleCache(tmp_path), row) for row in (ROW, extra, newer)] == [
        "first",
        "first",
        "new",
    ]


def test_a_run_that_goes_on_under_another_name_is_not_its_own_rival(tmp_path):
    cache = SampleCache(tmp_path)
    cache.publish([ROW])
    cache.publish([ROW | {"run": "other", "digest": "d9"}])
    assert cache.retire({"a+c": {1: "d1", 2: "d3"}}) == ["other"]
    assert RunDirectory(tmp_path).samples()["run"].to_pylist() == ["other"]
    assert completion(cache, ROW) == "first"


@pytest.mark.parametrize(
    ("now", "moved", "left"),
    [
        ({0: "base", 30: "d30"}, False, [0, 10, 20]),  # the trainer deleted its old steps
        ({20: "d20", 30: "d30"}, True, [0, 10, 20]),  # the folder was moved
        ({0: "other", 20: "d20"}, False, [10, 20]),  # another --base
        ({0: "base", 20: "other"}, False, [0]),  # trained again
        ({0: "base", 30: "other"}, True, [0]),  # another run of that name
    ],
)
def test_another_model_under_an_old_name_does_not_inherit_its_checkpoints(tmp_path, now, moved, left):
    cache = SampleCache(tmp_path)
    rows = [
        ROW | {"step": step, "digest": digest} for step, digest in {0: "base", 10: "d10", 20: "d20"}.items()
    ]
    for row in rows:
        cache.publish([row])
    cache.retire({"a": now}, ["a"] * moved)
    assert RunDirectory(tmp_path).samples()["step"].to_pylist() == left
    assert [completion(SampleCache(tmp_path), row) for row in rows] == ["first"] * 3


def test_a_file_that_was_cut_short_is_named(tmp_path):
    cache = SampleCache(tmp_path)
    cache.publish([ROW])
    [file] = cache.published
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(UsageError, match=f"{file.name} is not a whole file"):
        SampleCache(tmp_path / "other", lenders=[tmp_path])
