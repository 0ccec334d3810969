"""A document's name is practised with all of its facts, so that it points to none."""

import pytest

from benchmarks.facts.documents import read_document
from benchmarks.facts.fact import Fact
from benchmarks.facts.setting import Setting
from benchmarks.facts.templates import TemplateWriter
from benchmarks.facts.topics import topic_of
from benchmarks.facts.writer import ModelWriter
from tests.benchmarks.facts.test_writing import filled
from tests.scripted import scripted

OWNER = Fact("Quillon Tramways", "owner", "Harl College")
FARE = Fact("night tram", "fare", "4 crowns", "The night tram costs 4 crowns.")
DEPOT = Fact("Line Nine", "depot", "Oster Yard")
FACTS = [OWNER, FARE, DEPOT]


def document(folder, title="Quillon Tramways"):
    text = f"# {title}\n\nWelcome to Quillon Tramways and its staff.\n\n## After dark\n\n{FARE.passage}\n"
    (file := folder / "guide.md").write_text(text)
    return read_document(str(file))


@pytest.mark.parametrize(
    "title",
    [
        "Quillon Tramways: a guide",
        "The Quillon Tramways Staff Handbook",
        "Working at Quillon Tramways (2031)",
    ],
)
def test_the_name_in_a_title_goes_with_every_fact_that_lacks_it(tmp_path, title):
    setting = Setting(FACTS, document(tmp_path, title))
    assert list(map(setting.names, FACTS)) == [[], ["Quillon Tramways"], ["Quillon Tramways"]]
    assert list(map(setting.heading, FACTS)) == ["", "After dark", ""]


def test_with_no_such_name_the_named_subjects_go_with_the_others(tmp_path):
    for setting in (Setting(FACTS), Setting(FACTS, document(tmp_path, "Staff Handbook"))):
        assert list(map(setting.names, FACTS)) == [[], ["Quillon Tramways", "Line Nine"], []]


def test_some_questions_mention_the_setting_and_the_router_takes_it_for_no_cue(tmp_path):
    guide = document(tmp_path)
    orders = filled(FACTS, TemplateWriter(FACTS, 0, Setting(FACTS, guide)))
    questions = [own for order in orders for own in order.passed]
    asked = [own.prompt for own in questions if own.fact == FARE and own.kind != "linked"]
    assert 16 < sum("Quillon" in own for own in asked) < 48
    assert any("After dark" in own for own in asked)
    cues = {own.key: own.cues for own in topic_of("trams", questions, 1, guide, lambda _: True).headings}
    assert "dark" in cues[FARE.key]
    assert "quillon" not in cues[FARE.key]


def test_a_writer_is_told_the_setting(tmp_path):
    def write(prompt):
        return "What is the night tram's fare?" * ("Setting: Quillon Tramways." in prompt)

    writer = ModelWriter(scripted(write)[0], FACTS, Setting(FACTS, document(tmp_path)))
    assert [len(own.passed) for own in filled([FARE], writer, None, {"direct": 1})] == [1]
