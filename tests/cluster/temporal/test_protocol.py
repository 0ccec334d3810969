"""`eval --protocol brokenarxiv`, from the command line to the report."""

import json
import re

import pyarrow.parquet as pq
import pytest

from cluster import cli
from cluster.launch import session as runtime
from sampling.records.errors import UsageError
from tests.stand_in import fails, in_turn, reasoning_model, says, stand_in
from tests.tiny import save_byte_model

KEY = "made-up-for-this-test"
PAIRS = "".join(
    json.dumps({"problem": f"{n} is 0", "original_problem": f"{n} is {n}"}) + "\n" for n in range(1, 14)
)


@pytest.fixture
def evaluate(tmp_path, model_folder, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KEY", KEY)
    (tmp_path / "pairs.jsonl").write_text(PAIRS)

    def run(words, protocol="--protocol brokenarxiv"):
        keys = "rollout.engine=transformers eval.max_new_tokens=4 eval.temperature=1 prompt.instruction=judge"
        cli.app(f"eval {model_folder} {keys} {words} {protocol} -n 1 --data pairs.jsonl --out out".split())
        return capsys.readouterr().out

    return run


def proofs():
    return [row for row in pq.read_table("out/samples").to_pylist() if row["grader"] == "brokenarxiv"]


def no_ray(monkeypatch):
    monkeypatch.setattr(runtime, "_connected", lambda: pytest.fail("Ray was started"))


@pytest.mark.slow
def test_a_hosted_judge_is_asked_again_only_for_what_it_has_not_marked(
    evaluate, tmp_path, monkeypatch, caplog
):
    def judge(request):
        claim = re.search(r"(\d+) is 0", request["messages"][0]["content"])[1]
        if claim == "1":
            return says("<points>1</points>" if request["temperature"] else "Hmm.")
        others = {"2": says("Hmm."), "3": says("", "length"), "4": fails(503), "5": fails(503)}
        return others.get(claim, says(None, refusal="No."))

    with stand_in(in_turn(fails(401, KEY))) as server:
        hosted = (
            f"judge.model=big judge.url={server.url} judge.api_key_env=KEY judge.at_once=1 judge.retries=0"
        )
        with pytest.raises(UsageError, match="401"):
            evaluate(hosted)
        no_ray(monkeypatch)
        server.answer = judge
        summary, first = evaluate(hosted), proofs()
        asked = [row for row in first if not row["judgement"].startswith("Not put")]
        marks = {(row["pair"] == "1", row["reward"], row["status"]) for row in asked}
        assert marks == {(True, 0.5, "ok"), (False, None, "error")}
        assert {row["judgement"] for row in asked if row["pair"] in ("2", "3")} == {
            "The judge gave no one mark from 0 to 2.\n\nHmm.",
            "The judge was cut off. Raise judge.max_new_tokens.",
        }
        assert "commonest reason: The judge gave no reply: the model or its filter refused" in caplog.text
        assert {row["benchmark"] for row in first} == {"pairs-prove", "pairs-disprove"}
        assert not any("judge" in row["prompt"] for row in first)
        assert all(
            words in summary for words in ("unofficial", "missing from the score", "balanced accuracy")
        )

        server.answer = in_turn(says(None, refusal="No."))
        server.requests.clear()
        assert "missing from the score" in evaluate(hosted)
        greedy = [own["messages"][0]["content"] for own in server.requests if not own["temperature"]]
        assert {re.search(r"(\d+) is 0", own)[1] for own in greedy} == {"4", "5"}  # an outage is no try

        seeds, server.answer = {own["seed"] for own in server.requests}, in_turn(says("<points>2</points>"))
        server.requests.clear()
        assert "missing from the score" not in evaluate(hosted)
        assert 0 < len(server.requests) <= sum(row["reward"] is None for row in first)
        assert not seeds & {own["seed"] for own in server.requests}
        assert {row["reward"] for row in proofs() if row["pair"] == "1"} <= {0, 0.5}

        (tmp_path / "own.txt").write_text("<points> {problem_statement} {student_answer}")
        server.answer = in_turn(says("<points>0</points>"))
        assert "nofficial" not in evaluate(f"{hosted} judge.prompt=own.txt")
        assert [(row["completion"], 0) for row in first] == [(r["completion"], r["reward"]) for r in proofs()]

        server.answer = reasoning_model(lambda _: says("<points>2</points>"), reasoning_tokens=3000)
        evaluate(f"judge.model=reasoner judge.url={server.url}")
        assert [row["reward"] for row in proofs() if not row["judgement"].startswith("Not put")] == [1] * len(
            asked
        )
    assert not any(KEY.encode() in own.read_bytes() for own in (tmp_path / "out").rglob("*") if own.is_file())


@pytest.mark.slow
@pytest.mark.thorough
def test_a_local_judge_that_babbles_marks_nothing(evaluate, tmp_path):
    save_byte_model(tmp_path / "judge")
    evaluate("judge=judge judge.max_new_tokens=4 eval.limit=6 --variant prove")
    asked = [row for row in proofs() if not row["judgement"].startswith("Not put")]
    assert {(row["benchmark"], row["reward"], row["status"]) for row in asked} == {
        ("pairs-prove", None, "error")
    }


def test_mistakes_are_refused_before_ray_starts(evaluate, tmp_path, model_folder, monkeypatch):
    no_ray(monkeypatch)
    hosted = "judge.model=big judge.url=http://127.0.0.1/v1"
    for arguments, message in [
        ([""], "needs a judge"),
        ([hosted, ""], "Add --protocol"),
        (["--variant prove", ""], "Add --protocol"),
        ([f"{hosted} judge.api_key_env=UNSET_KEY"], "In judge: .* not set"),
        ([f"{hosted} judge.prompt=nowhere.txt"], "Cannot read judge.prompt"),
        (["judge.model=./nowhere"], "In judge: There is no folder"),
        ([f"judge.model={model_folder}"], "In judge: .* Lower max_new_tokens"),
    ]:
        with pytest.raises(UsageError, match=message):
            evaluate(*arguments)
    (tmp_path / "pairs.jsonl").write_text(json.dumps({"prompt": "1 is 0", "gold": False}))
    with pytest.raises(UsageError, match="has no pairs"):
        evaluate(hosted)
