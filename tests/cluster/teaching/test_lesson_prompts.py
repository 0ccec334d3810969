"""What the columns beside a lesson's questions do to its prompts."""

from cluster import load_recipe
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
