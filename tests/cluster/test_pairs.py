import json
import tarfile

import pytest

from benchmarks.claims.pairs.edits import SpanEdit, verify
from benchmarks.claims.theorems.sources import read_sources
from benchmarks.data.papers import arxiv_id, paper_title
from benchmarks.data.problems import read_problems
from benchmarks.data.rows import read_rows
from benchmarks.data.writers import write_rows
from cluster.cli.data import pairs
from cluster.jobs.pairs.job import GRAPH
from sampling.records.errors import UsageError
from tests.cluster.jobs import retainrl
from tests.stand_in import fails, says, stand_in
from tests.tiny import save_byte_model

PAPER = r"""\documentclass{amsart}\newtheorem{thm}{Theorem}\title{Three small facts on spaces}
\begin{document}
\begin{thm}Every compact metric space is complete.\end{thm}
\begin{thm}If $G$ is a cyclic group, then $G$ is abelian.\end{thm}
\begin{thm}If a disc has radius $r$ and area $A$, then $A = \pi r^2$.\end{thm}
\end{document}"""
TABLE = r"""statement
"For every real number $x$, $x^2 + 1 \geq 2x$."
"For every real number $x$, $x^2 > x$."
Every compact metric space is complete.
"""


@pytest.fixture
def papers(tmp_path):
    (folder := tmp_path / "papers").mkdir()
    (tmp_path / "main.tex").write_text(PAPER)
    with tarfile.open(folder / "arXiv-2504.01234v2.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "main.tex", "main.tex")
    (folder / "2505.00001.tar.gz").write_bytes(b"\x1f\x8b broken")
    (folder / "more.csv").write_text(TABLE)
    return folder


@pytest.mark.slow
def test_a_job_that_broke_off_resumes_and_writes_pairs_that_train(papers):
    def reviewing(request):
        question = request["messages"][-1]["content"]
        if "altered" not in question and not mended:
            return fails(401)
        return says(r"\boxed{False}" if "altered" in question else r"\boxed{True}")

    out, mended = papers / "pairs.csv", False
    with stand_in(reviewing) as server:
        command = "pairs", papers, "--out", out, "reviewer.model=m", f"reviewer.url={server.url}"
        retainrl(*command, status=2)
        assert not out.exists()
        mended, before = True, len(server.requests)
        result = retainrl(*command)
    asked = [request["messages"][-1]["content"] for request in server.requests]
    answered = {question for question in asked[:before] if "altered" in question}
    assert answered - set(asked[before:])

    problems = read_problems(out)
    assert [problem.gold for problem in problems] == ["True", "False"] * 4
    assert len({problem.pair for problem in problems}) == 4
    from_the_paper = {
        (problem.group, arxiv_id(problem), paper_title(problem))
        for problem in problems
        if "$x$" not in problem.prompt
    }
    assert from_the_paper == {("2504.01234", "2504.01234", "three small facts on spaces")}
    card = json.loads((papers / "pairs.csv.card.json").read_text())
    assert card["evidence"] == {"counterexample": 1, "reviewed": 3, "unverified": 0}
    assert card["left_out"] == {"has a counterexample itself": 1, "repeated": 1}
    assert [source["name"] for source in card["skipped"]] == [str(papers / "2505.00001.tar.gz")]
    assert "2505.00001.tar.gz" in result.stderr
    assert "3 reviewed (model-labelled)" in result.stdout

    (papers / ".pairs.csv.retainrl").unlink()  # the card alone shows that the pairs are ours
    result = retainrl("pairs", papers.parent / "main.tex", "--out", out, status=2)
    assert "--keep-unverified" in result.stderr
    assert read_problems(out) == problems


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["transformers", pytest.param("vllm", marks=pytest.mark.thorough)])
def test_even_a_random_writer_changes_one_span_and_leaves_a_sound_statement(papers, tmp_path, engine):
    out, writer = tmp_path / "pairs.jsonl", save_byte_model(tmp_path / "model")
    retainrl(
        "pairs",
        papers,
        "--out",
        out,
        "--keep-unverified",
        f"writer.model={writer}",
        f"rollout.engine={engine}",
    )
    problems = read_problems(out)
    assert len(problems) >= 4
    for theorem, twin in zip(problems[::2], problems[1::2], strict=True):
        assert twin.meta["method"] == "model"
        assert verify(theorem.prompt, SpanEdit(0, len(theorem.prompt), twin.prompt, "", "")) is None
        assert len(set(theorem.prompt.split()) - set(twin.prompt.split())) <= 3


@pytest.mark.parametrize(
    ("words", "options", "message"),
    [
        ([], {}, "no source of theorems"),
        (["paper"], {}, "does not exist"),
        (["papers"], {"out": None}, "Give --out"),
        (["papers"], {"out": "pairs.txt"}, "whose name ends in"),
        (["papers/more.csv"], {"out": "papers/more.csv"}, "is an input"),
        (["papers"], {"out": "papers/more.csv"}, "already exists"),
        (["papers"], {"method": "evol"}, "needs a model"),
        (["papers", "writer.model=m"], {"method": "rules"}, "uses no writer"),
        (["papers", "reviewer.modle=m"], {}, "Did you mean reviewer.model"),
        (["papers"], {"limit": 0}, "--limit cannot be 0"),
    ],
)
def test_a_mistake_is_refused_before_ray_starts(papers, monkeypatch, words, options, message):
    monkeypatch.chdir(papers.parent)
    monkeypatch.setattr("cluster.jobs.pairs.job.ray_session", None)
    with pytest.raises(UsageError, match=message):
        pairs(*words, **{"out": "pairs.jsonl"} | options)
    assert (papers / "more.csv").read_text() == TABLE


def test_the_printed_graph_is_the_built_in_one(capsys):
    pairs(print_graph=True)
    assert capsys.readouterr().out == GRAPH.read_text()


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".csv", ".tsv", ".parquet"])
def test_rows_written_one_by_one_read_back_whole(tmp_path, suffix):
    rows = [
        {"prompt": text, "gold": None if n else "True"} for n, text in enumerate(["=1+é", 'a,"b"\nc', "x"])
    ]
    write_rows(iter(rows), tmp_path / f"rows{suffix}", ["prompt", "gold"])
    assert [row.values for row in read_rows(tmp_path / f"rows{suffix}")] == rows


def test_pairs_that_were_written_into_a_folder_are_not_read_as_its_theorems(papers):
    before = [source.name for source in read_sources([str(papers)])]
    (papers / "out.csv").write_text("prompt,gold\nEvery field is a ring.,True\n")
    (papers / "out.csv.card.json").write_text("{}")
    assert [source.name for source in read_sources([str(papers)])] == before
