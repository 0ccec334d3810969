"""The prompts of a lesson of facts, and the tokens that teaching it saves."""

from cluster import load_recipe
from cluster.jobs.teach.fact_lessons import token_savings
from cluster.jobs.teach.fact_preparation import prepare_facts
from cluster.jobs.teach.lessons import read_lessons
from sampling.run.directory import RunDirectory
from tests.cluster.teaching.lessons import write


def test_a_skill_is_taught_with_its_passage_and_a_fact_is_asked_without(tmp_path, model_folder):
    rows = [{"question": f"What is fare {n}?", "passage": "All are 4 crowns.", "answer": 4} for n in range(9)]
    write(tmp_path / "rows.jsonl", rows)
    (tmp_path / "tram.csv").write_text("subject,attribute,value\nQuillon tram,fare,4 crowns\n")
    (tmp_path / "taught.yaml").write_text(
        f"model: {model_folder}\nout: run\nlessons:\n"
        "  - {name: reading, examples: rows.jsonl, panel: rows.jsonl}\n"
        "  - {name: tram, facts: tram.csv, panel: rows.jsonl}\n"
    )
    recipe = load_recipe(tmp_path / "taught.yaml")
    skill, facts = read_lessons(recipe, prepare_facts(recipe, RunDirectory(tmp_path / "run")))
    assert skill.rows[0].prompt == skill.panel[0].prompt == "All are 4 crowns.\n\nWhat is fare 0?"
    assert facts.panel[0].prompt == "What is fare 0?"


def test_savings_are_medians_of_each_questions_ratio():
    passages = [
        "the ferry costs 4 crowns",
        "trams are red",
        "buses are blue",
        "boats are slow",
        "cabs are dear",
    ]
    asked = [("what do ferries cost", "4 crowns"), ("and taxis", "dear"), ("which boat", "slow")]
    figures = token_savings(
        asked, passages, " ".join(passages), lambda texts: [len(text.split()) for text in texts]
    )
    assert figures == {
        "direct": 2,
        "bm25": 11,
        "bm25_ratio": 5.5,
        "bm25_found": 2,
        "document": 19,
        "document_ratio": 9.5,
    }
