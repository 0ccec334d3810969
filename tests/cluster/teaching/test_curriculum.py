"""All that is checked before Ray starts."""

import re

import pytest

from benchmarks.skills.catalogue import SKILLS
from cluster import load_recipe, teach, train
from cluster.jobs.teach.curriculum import build_curriculum
from cluster.jobs.teach.lessons import example_of, read_lessons
from cluster.recipes.files import dump_recipe
from sampling.records.errors import UsageError
from tests.cluster.teaching.lessons import lessons, rows, write, write_lessons


@pytest.fixture
def recipe(tmp_path, model_folder):
    file = write_lessons(tmp_path, model_folder)
    return lambda *overrides: load_recipe(file, [f"out={tmp_path}/run", *overrides])


def curriculum(recipe):
    return build_curriculum(recipe, read_lessons(recipe), {})


def test_sound_lessons_raise_no_notes_and_their_recipe_reads_back(recipe, tmp_path):
    assert curriculum(recipe()).notes == []
    (file := tmp_path / "recipe.yaml").write_bytes(dump_recipe(recipe()))
    assert load_recipe(file, [f"out={tmp_path}/run"]) == recipe()


def test_a_missing_panel_is_held_out_whatever_the_order_and_shares_no_prompt_with_training(recipe, tmp_path):
    found = []
    for lines in (twice := rows("up", range(50)) * 2, twice[::-1]):
        write(file := tmp_path / "mine.jsonl", lines)
        [lesson] = read_lessons(recipe(f"lessons=[{{name: mine, examples: {file}}}]"))
        found.append(held := {row.prompt for row in lesson.panel})
        assert [row.prompt for row in lesson.rows] == [r["prompt"] for r in lines if r["prompt"] not in held]
    assert found[0] == found[1]
    assert len(found[0]) == 10


def test_a_group_too_large_to_hold_out_is_taught(recipe, tmp_path):
    write(
        file := tmp_path / "mine.jsonl", [r | {"group": n < 17} for n, r in enumerate(rows("up", range(20)))]
    )
    [lesson] = read_lessons(recipe(f"lessons=[{{name: mine, examples: {file}}}]"))
    assert (len(lesson.rows), len(lesson.panel)) == (17, 3)


def test_later_commands_inherit_room_for_the_longest_gold(recipe, tmp_path):
    write(tmp_path / "up-panel.jsonl", [{"prompt": "name the way up: 1000", "gold": "u" * 600}])
    assert curriculum(recipe()).recipe.rollout.max_new_tokens == 608


def test_a_lesson_that_takes_over_an_earlier_panel_is_pointed_out(recipe, tmp_path):
    ways = [
        row | {"prompt": f"{row['prompt']}{' now quickly' * (n % 3 == 0)}"}
        for n, row in enumerate(rows("up", range(60)))
    ]
    write(tmp_path / "up.jsonl", ways[:48])
    write(tmp_path / "up-panel.jsonl", ways[48:])
    write(
        tmp_path / "down.jsonl",
        [row | {"prompt": f"{row['prompt']} now quickly"} for row in rows("up", range(200, 260))],
    )
    assert any(re.match(r"up: .*[Ll]ater.* 4 ", note) for note in curriculum(recipe()).notes)


def test_a_built_in_skill_that_returns_has_new_rows_and_the_same_panel(recipe):
    first, _, again = read_lessons(recipe("lessons=[{name: sable, rows: 5}, {name: oriel, rows: 5}, sable]"))
    assert not {row.prompt for row in first.rows} & {row.prompt for row in again.rows}
    assert first.panel == again.panel


def test_golds_are_taught_as_written_and_graded_as_text_or_json(recipe, tmp_path):
    golds = ["007", 12, "a #### b", [1, 2], {"a": True}, "[3,4]", "[not json", "True"]
    lines = [{"prompt": f"p{n}", "gold": gold} for n, gold in enumerate(golds)]
    write(tmp_path / "up.jsonl", [*lines, {"prompt": "q", "gold": "5", "grader": "math"}])
    taught = read_lessons(recipe())[0].rows
    replies = ["007", "12", "a #### b", "[1, 2]", '{"a": true}', "[3,4]", "[not json", "True", r"\boxed{5}"]
    assert [example_of(row).reply for row in taught] == replies
    assert [row.grader for row in taught] == [*["exact"] * 3, *["json"] * 3, "exact", "exact", "math"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            {"prompt": "name the way up: 1", "gold": " "},
            r"lesson up: .*up.jsonl, line 49: .*gold",
        ),
        (
            {"prompt": "up " * 400, "gold": "up"},
            r"lesson up: 1 .*1,024.*id 49",
        ),
    ],
)
def test_an_empty_gold_or_an_overlong_example_is_named(recipe, tmp_path, row, message):
    write(tmp_path / "up.jsonl", [*rows("up", range(48)), row])
    with pytest.raises(UsageError, match=message):
        teach(recipe())
    assert not (tmp_path / "run").exists()


def test_one_overlong_example_among_many_is_named_and_left_out(recipe, tmp_path):
    write(tmp_path / "up.jsonl", [*rows("up", range(200, 500)), {"prompt": "up " * 400, "gold": "up"}])
    ready = curriculum(recipe())
    [note] = ready.notes
    assert re.match(r"up: 1 .*1,024.*id 301\b", note)
    assert ready.spans[0][1:] == (0, 300)


def test_panel_rows_that_any_lesson_trains_on_are_named(recipe, tmp_path):
    write(tmp_path / "up-panel.jsonl", [*rows("up", range(100, 120)), *rows("up", [3]), *rows("down", [4])])
    note = curriculum(recipe()).notes[0]
    assert re.match(r"up: 2 .*training.*id 21, 22\.", note)


def test_a_bank_that_would_fill_is_refused_before_teaching(recipe, tmp_path):
    with pytest.raises(UsageError, match=r"2 adapters.*lesson far .* teach.adapters"):
        teach(recipe(lessons(tmp_path, "up", "down", "far"), "teach.adapters=2"))
    assert not (tmp_path / "run").exists()


def test_a_sorted_file_is_pointed_out_and_shuffling_mends_it(recipe, tmp_path):
    lines = [{"prompt": f"add {a} and {b}", "gold": a + b} for a in (10, 20, 30) for b in range(100, 150)]
    lesson = f"name: sums, examples: {write(tmp_path / 'sums.jsonl', lines)}"
    assert "shuffle: true" in curriculum(recipe(f"lessons=[{{{lesson}}}]")).notes[0]
    assert curriculum(recipe(f"lessons=[{{{lesson}, shuffle: true}}]")).notes == []


def test_a_lesson_too_short_to_tell_apart_is_pointed_out(recipe, tmp_path):
    write(tmp_path / "down.jsonl", rows("down", range(2)))
    assert re.match(r"down: 2 .*adapter.* up\b", curriculum(recipe()).notes[0])


def test_an_absent_sentinel_is_skipped_with_a_notice(recipe, tmp_path):
    ready = curriculum(recipe(f"teach.sentinel={tmp_path}/nowhere"))
    assert "teach.sentinel" in ready.notes[0]
    assert ready.panels.keys() == {"up", "down"}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("lessons=[sabel]", r"mean sable\?"),
        ("lessons=[{name: a, example: b.jsonl}]", "lessons.0.examples"),
        ("teach.lora.targets=[qproj]", "teach.lora.targets.*qproj"),
        ("lessons=[{rows: 3}]", "Lesson 1 .*name"),
        ("lr=1e-3", "teach.lr"),
        ("train.lr=1e-3", r"teach .* train\."),
        ("cluster.learners=2", "teach .* cluster.learners"),
        ("eval.temperature=0.6", "greedy.*retainrl eval"),
        ("eval.benchmarks.Up=basics", "are called up"),
    ],
)
def test_mistakes_name_their_remedy(recipe, override, message):
    with pytest.raises(UsageError, match=message):
        teach(recipe(override))


def test_each_job_refuses_the_others_recipe(recipe):
    with pytest.raises(UsageError, match="retainrl teach"):
        train(recipe())
    with pytest.raises(UsageError, match="no lessons"):
        teach(load_recipe("demo"))


def test_the_shipped_recipes_teach_the_ten_skills_in_their_order():
    full, small = load_recipe("ten-skills"), load_recipe("ten-skills-small")
    assert (
        [lesson.name for lesson in full.lessons] == [lesson.name for lesson in small.lessons] == list(SKILLS)
    )
    assert {lesson.rows for lesson in full.lessons} == {None}
