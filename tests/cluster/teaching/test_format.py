"""A real run of a tiny model that was taught a skill and a fact, less its weights. Never regenerate it."""

import json
import shutil

import pytest

from benchmarks.facts.fact import HELD_OUT, HELD_OUT_QUOTA, QUOTAS
from benchmarks.facts.setting import Setting
from cluster import load_recipe
from cluster.cli import app
from cluster.jobs.teach.worksheet import Worksheet
from sampling.routing.router import ROUTER_FILE, Router
from sampling.run.directory import RunDirectory
from tests.cluster.jobs import FORMAT_1


@pytest.fixture
def run(tmp_path):
    return RunDirectory(shutil.copytree(FORMAT_1.with_name("format-1-taught"), tmp_path / "run"))


def test_a_taught_run_of_format_1_is_reported_whole(run):
    app(["report", str(run.path)])
    report = json.loads((run.path / "report.json").read_text())
    counts = {name: (own["before"], own["final"]) for name, own in report["retention"].items()}
    assert counts == {"up": (0, 3), "tram": (0, 4)}
    assert set(report["teaching"]["cross_lesson"]) == {"direct", "multi-call"}
    assert [line["step"] for line in run.metrics()] == list(range(1, 129))
    assert [own.name for own in load_recipe(run.recipe_file).lessons] == ["up", "tram"]


def test_its_router_routes_as_it_did(run):
    router = Router.restored(json.loads((run.folder("checkpoints", 128) / ROUTER_FILE).read_text()))
    prompts = ["name the way up: 5", "what does the zed tram cost", "who wrote hamlet"]
    assert list(map(router.route, prompts)) == [0, 1, None]


def test_its_questions_need_no_rewriting(run):
    sheet = Worksheet(run.lesson_folder("tram"))
    questions = sheet.questions(facts := sheet.facts(), Setting(facts))
    assert len(questions.kept) == 84
    assert not questions.unfilled_quotas(QUOTAS | {HELD_OUT: HELD_OUT_QUOTA})
    assert not questions.has_changed
