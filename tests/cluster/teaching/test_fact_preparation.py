"""`teach --prepare`, and all that is checked of facts before Ray starts."""

import json
import re
from collections import Counter
from itertools import count

import pytest

from cluster import load_recipe, teach
from cluster.jobs.teach.curriculum import build_curriculum
from cluster.jobs.teach.fact_preparation import prepare_facts
from cluster.jobs.teach.lessons import leaked_panel_rows, lesson_warnings, read_lessons
from sampling.records.errors import UsageError
from sampling.run.directory import RunDirectory
from tests.cluster.teaching.lessons import write
from tests.stand_in import says, stand_in

TABLE = "subject,attribute,value\nQuillon tram,fare,4 crowns\nQuillon tram,colour,ochre\n"


class Desk:
    def __init__(self, folder, model):
        self.folder, self.model, self.run = folder, model, RunDirectory(folder / "run")
        self.table, self.lessons = folder / "tram.csv", f"{{name: tram, facts: {folder}/tram.csv}}"
        self.facts, self.questions = (
            folder / f"run/lessons/tram/{name}.jsonl" for name in ("facts", "questions")
        )
        self.table.write_text(TABLE)

    def recipe(self, *overrides):
        text = f"model: {self.model}\nout: run\nlessons: [{self.lessons}]\nteach: {{sentinel: null}}"
        (self.folder / "r.yaml").write_text(text)
        return load_recipe(self.folder / "r.yaml", overrides)

    def prepare(self, *overrides):
        teach(self.recipe(*overrides), prepare=True)
        return [json.loads(line) for line in self.questions.read_text().splitlines()]

    def read(self):
        return read_lessons(recipe := self.recipe(), prepare_facts(recipe, self.run))


@pytest.fixture
def desk(tmp_path, model_folder):
    return Desk(tmp_path, model_folder)


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def test_each_question_is_taught_once_in_each_of_two_passes_and_the_panel_is_held_out(desk):
    kinds = {"direct": 80, "situation": 32, "linked": 32, "description": 16, "panel": 8}
    assert Counter(row["kind"] for row in desk.prepare()) == kinds
    [lesson] = desk.read()
    first, second = ([row.prompt for row in rows] for rows in (lesson.rows[:160], lesson.rows[160:]))
    assert first != second
    assert sorted(second) == sorted({*first} - {row.prompt for row in lesson.panel})
    assert Counter(row.gold for row in lesson.panel) == {"4 crowns": 4, "ochre": 4}
    assert not any(prompt in row.prompt for prompt in first for row in lesson.panel)


def test_an_update_leaves_out_a_few_words_of_its_question_and_the_same_ones_on_resuming(desk):
    [lesson], [again] = desk.read(), desk.read()
    assert lesson.examples == again.examples
    pairs = [
        (row.prompt.split(), example.prompt.split())
        for row, example in zip(lesson.rows, lesson.examples, strict=True)
    ]
    assert all(kept and Counter(kept) <= Counter(whole) for whole, kept in pairs)
    assert 0.82 < sum(len(kept) for _, kept in pairs) / sum(len(whole) for whole, _ in pairs) < 0.88
    assert [example.reply for example in lesson.examples] == [row.gold for row in lesson.rows]

    desk.lessons = desk.lessons[:-1] + ", word_dropout: 0}"
    [whole] = desk.read()
    assert [example.prompt for example in whole.examples] == [row.prompt for row in lesson.rows]
    assert whole.digest != lesson.digest


def test_a_second_prepare_keeps_what_was_changed_added_and_deleted(desk):
    rows = desk.prepare()
    edited = [
        rows[0] | {"prompt": "Tram fare?", "note": "mine"},
        {"question": "Its paint?", "answer": "ochre"},
    ]
    text = write(desk.questions, [*edited, *rows[5:]]).read_text().replace('": "', '":"')
    desk.questions.write_text(text)
    desk.prepare()
    assert desk.questions.read_text() == text
    assert {"Tram fare?", "Its paint?"} < {row.prompt for row in desk.read()[0].rows}

    desk.facts.write_text(
        facts := desk.facts.read_text() + '{"subject":"Oster","attribute":"tide","value":"low"}'
    )
    after = desk.prepare()
    assert desk.facts.read_text() == facts
    assert sorted(map(str, after[:-84])) == sorted(map(str, [*edited, *rows[5:]]))
    assert {row["gold"] for row in after[-84:]} == {"low"}


@pytest.mark.parametrize("file", ["facts", "table"])
def test_our_questions_follow_a_changed_value(desk, file):
    desk.prepare()
    edit(getattr(desk, file), "ochre", "teal")
    assert Counter(row["gold"] for row in desk.prepare()) == {"4 crowns": 84, "teal": 84}
    assert "ochre" not in desk.questions.read_text()


def test_edits_that_disagree_are_named_and_kept(desk):
    rows = desk.prepare()
    text = write(desk.questions, [*rows[:2], rows[2] | {"gold": "5 crowns"}]).read_text()
    with pytest.raises(UsageError, match=r"line 3: .*'5 crowns'.*'4 crowns'"):
        desk.prepare()
    edit(desk.facts, "ochre", "teal")
    edit(desk.table, "ochre", "plum")
    with pytest.raises(UsageError, match=r"tram\.csv .*facts\.jsonl .*edits"):
        desk.prepare()
    assert (desk.questions.read_text(), "teal" in desk.facts.read_text()) == (text, True)


@pytest.mark.parametrize("file", ["facts", "table"])
def test_the_questions_of_a_lesson_that_has_begun_are_not_rewritten(desk, file):
    rows = desk.prepare()
    desk.run.update_info(lessons=[{"name": "tram", "start": 0}], state_step=80)
    edit(getattr(desk, file), "ochre", "teal")
    with pytest.raises(UsageError, match="later lesson"):
        desk.prepare()
    edit(getattr(desk, file), "teal", "ochre")
    assert desk.prepare() == rows


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Welcome. We hope that you enjoy it.", "tram.txt .*no facts.*writer.model"),
        (
            "The fare of the tram is 4. The fare of the tram is 5.",
            r"two values:\s+the fare of tram: '4' \(line 1",
        ),
    ],
)
def test_a_document_that_cannot_be_taught_gets_its_cause(desk, text, cause):
    (desk.folder / "tram.txt").write_text(text)
    desk.lessons = "{name: tram, document: tram.txt}"
    with pytest.raises(UsageError, match=cause):
        desk.prepare()


def test_hosted_models_extract_write_and_review_and_a_shortfall_stops_teaching_until_it_is_made_up(desk):
    (desk.folder / "tram.md").write_text("# Quillon\n\nRiders of the tram pay 4 crowns.")
    desk.lessons, numbers = "{name: tram, document: tram.md}", count()

    def answer(request):
        asked = request["messages"][-1]["content"]
        if request["model"] == "critic":
            return says("No" if "vague" in asked else "Yes")
        if asked.startswith("Context"):
            return says("tram | fare | 4 crowns")
        how = "vague" if "describes what kind" in asked else "clear"
        return says("\n".join(f"A {how} tram question {next(numbers)}?" for _ in range(8)))

    with stand_in(answer) as server:
        keys = [
            f"writer={{model: scribe, url: '{server.url}'}}",
            f"reviewer={{model: critic, url: '{server.url}'}}",
        ]
        with pytest.raises(
            UsageError,
            match=r"3 rounds.*\n  the fare of tram lacks 8 of the kind description \(\d+ failed review\)",
        ):
            teach(desk.recipe(*keys))
        assert not desk.run.recipe_file.exists()
        with desk.questions.open("a") as file:
            file.writelines(
                json.dumps({"prompt": f"Sum {n}?", "gold": "4 crowns", "kind": "description"}) + "\n"
                for n in range(8)
            )
        asked = len(server.requests)
        assert (len(desk.prepare(*keys)), len(server.requests)) == (84, asked)
    assert json.loads(desk.facts.read_text())["passage"] == "Riders of the tram pay 4 crowns."


@pytest.mark.parametrize(
    ("lessons", "keys", "cause"),
    [
        ("{name: a, facts: tram.csv}, {name: a, facts: tram.csv}", [], "needs its own name"),
        ("{name: a, facts: tram.csv, examples: tram.csv}", [], "lesson a .*examples.*facts"),
        ("{name: a, facts: tram.csv}", ["writer=big"], "reviewer.model"),
        ("{name: sable, word_dropout: 0, setting: null}", [], "sable.*setting, word_dropout"),
        ("sable", [], "--prepare"),
        ("{name: a, facts: absent.csv}", [], "In the lesson a: .*absent.csv does not exist"),
    ],
)
def test_a_mistaken_recipe_writes_nothing(desk, lessons, keys, cause):
    desk.lessons = lessons
    with pytest.raises(UsageError, match=cause):
        desk.prepare(*keys)
    assert not desk.run.path.exists()


def test_the_run_is_told_which_rows_are_in_training_and_which_are_corrected(desk):
    (desk.folder / "new.csv").write_text("subject,attribute,value\nQuillon tram,fare,5 crowns\n")
    desk.table.write_text(TABLE + "Quillon tram,deposit,4 crowns\n")
    golds = {desk.prepare()[0]["prompt"].upper() + "!": "4 crowns", "Quillon tram deposit, now?": "4 crowns"}
    write(
        desk.folder / "p.jsonl",
        [{"prompt": prompt, "gold": gold, "kind": "quiz"} for prompt, gold in golds.items()],
    )
    desk.lessons = "{name: tram, facts: tram.csv, panel: p.jsonl}, {name: new, facts: new.csv}"
    curriculum = build_curriculum(desk.recipe(), desk.read(), {})
    tram, new = (entry["facts"] for entry in curriculum.lesson_records())
    assert (tram["in_training"], tram["kinds"]) == (["1"], {"quiz": ["1", "2"]})
    assert new["corrects"] == [{"panel": "tram", "problem_id": "1", "value": "5 crowns"}]
    assert [note.split(":")[0] for note in curriculum.notes] == ["tram"]


def test_a_correction_in_other_words_is_pointed_out_and_edited_facts_can_be_the_source(desk):
    desk.prepare()
    edit(desk.facts, "ochre", "teal")
    (desk.folder / "new.csv").write_text("subject,attribute,value\nQuillon tram,price,5\nQuillon tram,age,5")
    desk.lessons = f"{{name: tram, facts: {desk.facts}}}, {{name: new, facts: new.csv}}"
    [warning] = lesson_warnings(desk.read())
    assert re.match("new: .*price of Quillon tram.*fare of Quillon tram in tram", warning)


def test_our_questions_follow_a_changed_setting(desk, caplog):
    caplog.set_level("INFO")
    desk.table.write_text(TABLE.replace("Quillon tram,fare", "Harl Transit,fare").replace("Quillon ", ""))
    plain = desk.lessons
    for key, names in [("", {"Harl"}), (", setting: Oster", {"Oster"}), (", setting: null", set())]:
        desk.lessons = f"{plain[:-1]}{key}}}"
        asked = " ".join(
            row["prompt"] for row in desk.prepare() if row["gold"] == "ochre" and row["kind"] != "linked"
        )
        assert {name for name in ("Harl", "Oster") if name in asked} == names
    assert len(re.findall("setting.*Harl Transit", caplog.text)) == 1


def test_a_fact_that_replaces_one_of_another_setting_is_pointed_out(desk):
    (desk.folder / "new.csv").write_text(TABLE.replace("ochre", "teal"))
    both = "{name: tram, facts: tram.csv, setting: Harl Transit}, {name: new, facts: new.csv, setting: %s}"
    desk.lessons = both % "Harl"
    assert lesson_warnings(desk.read()) == []
    desk.lessons = both % "Oster"
    [warning] = lesson_warnings(desk.read())
    assert re.match("new: .*colour of Quillon tram in tram.*Oster", warning)


def test_the_shipped_handbook_has_its_facts_and_none_of_its_questions_is_taught(tmp_path):
    recipe = load_recipe("facts", [f"out={tmp_path}"])
    *short, handbook = read_lessons(recipe, prepare_facts(recipe, RunDirectory(tmp_path)))
    assert len(short) == 4
    assert all(
        fact.value in fact.passage in handbook.prepared.document.text for fact in handbook.prepared.facts
    )
    assert Counter(row.meta["kind"] for row in handbook.panel) == {"plain": 8, "reworded": 8}
    assert leaked_panel_rows([*short, handbook])["handbook"] == []
