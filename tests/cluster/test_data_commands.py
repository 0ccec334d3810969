import json
import subprocess
import sys

import pytest

from benchmarks.data.writers import write_rows
from cluster import cli
from cluster.jobs.inputs import read_inputs
from cluster.jobs.train.setup import prepare
from cluster.recipes.files import load_recipe
from cluster.recipes.rewards import load_rewards
from sampling.records.errors import UsageError

ROWS = [{"text": f"Halve {2 * n}.", "result": n} for n in range(6)]
COLUMNS = ["--columns.prompt=text", "--columns.gold", "result"]


@pytest.fixture
def data(tmp_path, monkeypatch, capsys):
    """Runs `retainrl data` beside sums.csv, and gives its status and what it printed."""
    write_rows(ROWS, tmp_path / "sums.csv")
    monkeypatch.chdir(tmp_path)

    def data(*arguments):
        monkeypatch.setattr(sys, "argv", ["retainrl", "data", *map(str, arguments)])
        try:
            cli.main()
        except SystemExit as stopped:
            return stopped.code, capsys.readouterr()
        return 0, capsys.readouterr()

    return data


def test_the_remedy_that_a_message_names_works_in_that_command(data):
    status, printed = data("show", "sums.csv")
    assert (status, "--columns.prompt=NAME" in printed.err) == (2, True)
    status, printed = data("show", "sums.csv", *COLUMNS, "--limit", 1)
    fields = {"id": "1", "prompt": "Halve 0.", "gold": "0", "grader": "math", "group": "1", "pair": None}
    assert (status, json.loads(printed.out)) == (0, fields | {"meta": {"result": "0"}})


def test_the_shown_prompts_are_those_that_training_builds(data, job, model_folder):
    recipe = load_recipe(job, ["prompt.system=Hi"])
    prepared = prepare(recipe, read_inputs(recipe), load_rewards(recipe.rewards, []))
    built = [(p.text, len(p.token_ids)) for p in prepared.prompts]
    shown = map(
        json.loads,
        data("show", recipe.data.train[0], "--recipe", job, "prompt.system=Hi")[1].out.splitlines(),
    )
    assert [(row["text"], row["tokens"]) for row in shown] == built
    printed = data("show", "sums.csv", *COLUMNS, "--model", model_folder, "--limit", 1)[1]
    assert "Halve 0.\nWork step by step" in json.loads(printed.out)["text"]
    assert data("check", "sums.csv", *COLUMNS, "--model", model_folder, "--max-prompt-tokens", 9)[0] == 1


def test_a_split_is_clean_against_its_other_half_and_not_against_its_source(data):
    assert data("split", "sums.csv", *COLUMNS, "--groups", 2, "--out", "parts")[0] == 0
    assert data("check", "parts/train.csv", *COLUMNS, "--against", "parts/heldout.csv")[0] == 0
    status, printed = data(
        "check", "parts/train.csv", *COLUMNS, "--against", "comparisons", "sums.csv", "--json"
    )
    document = json.loads(printed.out)
    assert (status, document["ok"], document["against"]) == (1, False, {"comparisons": 4000, "sums.csv": 6})
    assert [overlap["by"] for overlap in document["overlap"]] == [["text"]] * 4


def test_local_files_need_no_heavy_library_and_a_closed_pipe_is_no_error(data):
    heavy = "{'torch', 'ray', 'vllm', 'transformers', 'datasets'} & set(sys.modules)"
    script = (
        "import sys; from cluster.cli import data as d; d.check('claims-heldout'); "
        f"d.show('comparisons'); sys.exit(str({heavy}))"
    )
    child = subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert b"200 problems" in child.stdout.readline()
    child.stdout.close()
    assert child.stderr.read() == b"set()\n"


def test_names_and_urls_in_a_recipe_are_not_taken_for_paths(job):
    sources = ["gsm8k", "owner/name:config:test", "s3://bucket/a.parquet"]
    recipe = load_recipe(job, [f"data.train={sources}", f"eval.benchmarks={sources}"])
    assert recipe.data.train == sources
    assert {name: benchmark.data for name, benchmark in recipe.eval.benchmarks.items()} == dict(
        zip(["gsm8k", "name", "a"], sources, strict=True)
    )


def test_training_refuses_questions_as_claims_and_warns_of_the_rest(job, tmp_path):
    def inputs(rows):
        write_rows(rows, tmp_path / "mine.jsonl")
        return read_inputs(load_recipe(job, [f"data.train={tmp_path / 'mine.jsonl'}"]))

    with pytest.raises(UsageError, match="1 of the 1 originals are questions, not claims"):
        inputs([{"original_problem": "Let x = 2. Find 2x.", "problem": "Show that 2x = 5."}])
    rows = [{"prompt": f"{'Surely' if n < 20 else 'Maybe'} {n}", "gold": n < 20} for n in range(80)]
    duplicate, imbalance, cue = inputs([*rows, rows[0]]).notes(load_recipe(job))
    assert "1 duplicate prompt" in duplicate
    assert "60 of its 81 verdict golds are 'False'" in imbalance
    assert "surface cue" in cue
