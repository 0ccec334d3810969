import json

import pytest

from benchmarks.data.problems import read_problems
from benchmarks.skills import catalogue
from benchmarks.skills.catalogue import SKILLS, examples, panel
from cluster.cli.data import make
from rewards.graders import grade
from sampling.prompts import PromptStyle, chat_messages
from sampling.records.errors import UsageError
from sampling.seeds import derive_seed

GENERATED = ["meridian", "oriel", "sable", "tessel", "juniper", "bracken"]


def test_the_stream_has_the_published_order_and_length():
    assert " ".join(SKILLS) == "scan meridian adyghe oriel cogs sable pcfg tessel juniper bracken"
    assert sum(skill.updates for skill in SKILLS.values()) == 63_282


@pytest.mark.parametrize("name", SKILLS)
def test_no_prompt_or_id_occurs_twice_in_a_lesson_and_its_panel(copies, name):
    held_out = panel(name, copies)
    assert len(held_out) == 225
    for seed in (0, -7):
        problems = [*examples(name, seed=seed, folder=copies), *held_out]
        assert len({p.prompt for p in problems}) == len({p.id for p in problems}) == len(problems)
        assert all(problem.group == problem.id for problem in problems)


def test_training_skips_the_panel_even_where_it_draws_the_same_inputs(monkeypatch):
    monkeypatch.setattr(catalogue, "derive_seed", lambda *parts: derive_seed(parts[0]))
    training = examples("sable", 300)
    assert len(training) == 300
    assert not set(map(repr, training)) & set(map(repr, panel("sable")))


@pytest.mark.parametrize("name", SKILLS)
def test_fewer_rows_are_the_first_of_more_and_the_seed_changes_them(copies, name):
    assert examples(name, 9, 1, copies) == examples(name, 70, 1, copies)[:9] != examples(name, 9, 2, copies)


def test_generated_panels_and_lessons_never_change():
    problems = [problem for name in GENERATED for problem in (*panel(name), *examples(name, 50))]
    assert derive_seed(*(f"{p.id} {p.prompt} {p.gold}" for p in problems)) == 276770184977030604


def test_a_full_lesson_is_as_long_as_the_files_allow(copies):
    assert len(examples("tessel")) == 2835
    assert len(examples("scan", folder=copies)) == 300 - 225
    with pytest.raises(UsageError, match=r"scan.*1 to 75.*76"):
        examples("scan", 76, folder=copies)


@pytest.mark.parametrize("name", SKILLS)
def test_a_gold_is_graded_right_and_nothing_is_added_to_a_prompt(copies, name):
    for problem in panel(name, copies):
        assert grade(problem.gold, problem.gold, problem.grader).correct
        assert [message.content for message in chat_messages(problem, PromptStyle())] == [problem.prompt]


@pytest.mark.parametrize("name", GENERATED)
def test_a_generated_prompt_is_one_instruction_and_compact_sorted_json(name):
    instructions, inputs, endings = zip(*(p.prompt.split("\n") for p in panel(name)), strict=True)
    assert len(set(instructions)) == 1
    assert name in instructions[0]
    assert set(endings) == {"Answer:"}
    for line in inputs:
        assert line == "Input: " + json.dumps(json.loads(line[7:]), sort_keys=True).replace(" ", "")


@pytest.mark.parametrize("name", GENERATED)
def test_a_generated_skill_and_its_panel_are_built_in_names(name):
    assert read_problems(name) == examples(name)
    assert read_problems(f"{name}-panel") == panel(name)


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
@pytest.mark.parametrize("name", SKILLS)
def test_what_data_make_writes_reads_back_as_it_was(tmp_path, copies, name, suffix):
    out, source = tmp_path / f"made{suffix}", None if name in GENERATED else copies
    make(name, out=out, rows=20, seed=4, source=source)
    assert read_problems(out) == examples(name, 20, 4, copies)
    make(f"{name}-panel", out=out, rows=30, seed=4, source=source)
    assert read_problems(out) == panel(name, copies)[:30]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sable", {"rows": 0}, r"1 to 100,000.* 0\b"),
        ("sable", {"rows": 100_001}, "1 to 100,000.*100,001"),
        ("sable-panel", {"rows": 226}, "sable-panel.*225"),
        ("sable", {"source": "copies"}, "--source"),
        ("cogs", {"families": ["sums"]}, "--families.*claims"),
        ("cog", {}, "'cog'.*sable-panel.*cogs-panel"),
    ],
)
def test_a_mistake_in_data_make_names_its_remedy(tmp_path, name, options, message):
    with pytest.raises(UsageError, match=message):
        make(name, out=tmp_path / "made.jsonl", **options)


def test_an_unknown_skill_is_refused():
    with pytest.raises(UsageError, match=r"'sabel'.*scan, meridian"):
        panel("sabel")
