import json

import pytest

from cluster.jobs.infer.answers_file import AnswersFile
from sampling.records.errors import UsageError
from sampling.temporal.inference import TemporalSample

ROW = {"id": "1", "votes": {"4": 2}, "key": "a"}


def test_a_line_that_a_kill_cut_short_is_dropped_wherever_it_was_cut(tmp_path):
    file, drawn = AnswersFile(tmp_path / "out.jsonl"), TemporalSample("é", None, True, 3, -0.5)
    file.add(ROW)
    file.keep_draw("b", 2, drawn)
    whole = file.out.read_bytes()
    for cut in range(len(whole) - 1):
        file.out.write_bytes(whole + whole[:cut])
        assert file.resume({"a", "b"}) == ({"a": ROW}, {"b": {2: drawn}})
        assert file.out.read_bytes() == whole


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("out.jsonl", json.dumps(ROW | {"key": "z"})),
        ("out.jsonl", '{"prompt": "mine"}\n'),
        ("out.jsonl", "notes"),
        ("out.csv", "a,b\n"),
    ],
)
def test_a_file_that_holds_anything_else_is_refused_and_left_alone(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match="Choose another --out"):
        AnswersFile(tmp_path / name).resume({"a"})
    assert (tmp_path / name).read_text() == text


def test_another_type_of_file_is_written_at_the_end_and_still_resumes(tmp_path):
    file = AnswersFile(tmp_path / "out.csv")
    file.finish([ROW])
    assert file.out.read_text(encoding="utf-8-sig").splitlines() == ["id,votes,key", '1,"{""4"": 2}",a']
    assert file.resume({"a"})[0] == {"a": ROW}


def test_votes_stay_an_object_in_json(tmp_path):
    AnswersFile(tmp_path / "out.json").finish([ROW])
    assert json.loads((tmp_path / "out.json").read_text()) == [ROW]
