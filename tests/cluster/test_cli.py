import os
import subprocess
import sys

import pytest

from benchmarks.data.problems import read_problems
from benchmarks.generated import generate
from cluster.recipes.files import load_recipe
from tests.cluster.jobs import FORMAT_1, RETAINRL, retainrl

WATCHFUL = """
import atexit, sys
atexit.register(lambda: print(sorted({"torch", "ray", "vllm", "transformers"} & set(sys.modules))))
from cluster.cli import main
main()
"""


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["recipes"],
        ["data", "make", "claims", "--out", "claims.jsonl", "--rows", "20"],
        ["report", FORMAT_1, "--out", "."],
        ["compare", f"{FORMAT_1}:base", FORMAT_1, "--out", "."],
    ],
)
def test_commands_that_run_no_model_import_no_model_library(arguments, tmp_path):
    assert retainrl(*arguments, program=[sys.executable, "-c", WATCHFUL], cwd=tmp_path).stdout.endswith(
        "[]\n"
    )


def test_made_claims_read_back_as_they_were_made(tmp_path):
    retainrl("data", "make", "claims", "--out", tmp_path / "made.jsonl", "--rows", 10, "--seed", 3)
    assert read_problems(tmp_path / "made.jsonl") == generate("claims", 10, seed=3)


def test_a_printed_recipe_is_the_shipped_one(tmp_path):
    printed = retainrl("recipes", "demo", program=[sys.executable, "-m", "cluster"]).stdout
    (tmp_path / "demo.yaml").write_text(printed)
    assert load_recipe(tmp_path / "demo.yaml") == load_recipe("demo")


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["recipes"], 0),
        (["report", FORMAT_1, "--out", "."], 0),
        (["data", "check", "claims-heldout", "--against", "claims-heldout"], 1),
    ],
)
def test_a_closed_pipe_leaves_no_traceback_and_keeps_the_exit_status(arguments, status, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        result = subprocess.run([RETAINRL, *arguments], stdout=pipe, stderr=subprocess.PIPE, cwd=tmp_path)
    assert result.returncode == status
    assert b"BrokenPipe" not in result.stderr
