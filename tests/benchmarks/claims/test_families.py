import json
import os
import re
import subprocess
import sys
from collections import Counter

import pytest

from benchmarks.claims.families import dataset
from benchmarks.claims.families.conditions import Condition, is_decided_within_horizon
from benchmarks.claims.families.dataset import chosen_graph, make_claims
from benchmarks.claims.families.terms import n, term
from benchmarks.data.checks.cues import score_cues
from benchmarks.data.checks.findings import duplicate_prompts
from benchmarks.data.checks.overlap import find_overlap
from cluster.cli.data import make
from sampling.records.errors import UsageError
from sampling.records.problem import by_group
from tests.benchmarks.claims.deciding import decide

ATTRIBUTES = ("family", "form", "corruption", "subtlety", "difficulty")
UNTIDY = re.compile(
    r"[+-] +[+-]|\+ \+|--|(?<!\d)[01][nmk(|]|\^\{[01]\}|[+-] 0|(?<!\d)1 \\cdot|\(\w+\)|  |natural"
)


def twins(problems):
    return [sorted(pair, key=lambda claim: claim.gold, reverse=True) for pair in by_group(problems)]


def changes(true, false):
    """The words, numbers and signs in which two statements of one length differ."""
    words = (re.findall(r"\d+|\\?[a-zA-Z]+|\S", claim.prompt) for claim in (true, false))
    return [(ours, theirs) for ours, theirs in zip(*words, strict=True) if ours != theirs]


def is_fair(outcomes):
    """Within three standard errors of a half."""
    return len(outcomes) > 100 and abs(2 * sum(outcomes) - len(outcomes)) < 3 * len(outcomes) ** 0.5


def check_labels(problems):
    for true, false in twins(problems):
        assert (true.gold, false.gold) == ("True", "False")
        assert decide(true.prompt) == (True, None), true.prompt
        holds, least = decide(false.prompt)
        assert not holds, false.prompt
        if least:
            assert false.meta["counterexample"].startswith(f"at n = {least},")
            assert least <= {"blatant": 3, "moderate": 8, "subtle": 60}[false.meta["subtlety"]]


def check_set(problems):
    check_labels(problems)
    cells = {tuple(claim.meta[name] for name in ATTRIBUTES) for claim in problems}
    assert len(problems) == 6000
    assert cells <= set(chosen_graph().weights)
    assert len(cells) >= 0.95 * len(chosen_graph().weights)
    assert score_cues(problems).score <= 0.55


def test_3000_pairs_are_rightly_labelled_cover_the_graph_and_have_no_cue():
    # One test, since each worker would make the pairs again.
    problems, coverage = make_claims(6000, seed=0)
    check_set(problems)
    assert len({tuple(claim.meta[name] for name in ATTRIBUTES) for claim in problems}) == len(coverage.counts)
    assert len({claim.id for claim in problems}) == 6000
    assert not list(duplicate_prompts(problems, [claim.id for claim in problems]))
    assert not [claim.prompt for claim in problems if UNTIDY.search(claim.prompt)]
    check_edits(twins(problems))
    assert is_fair([claim.gold == "True" for claim in problems[::2]])
    assert is_fair([claim.gold == "True" for claim in problems if claim.id.endswith("a")])

    held_out = make_claims(200, seed=0, held_out=True).problems
    check_labels(held_out)
    assert find_overlap(problems, [held_out]) == [[]]


def check_edits(pairs):
    """Each is the one edit that its name says, and goes either way as often."""
    ways = {}
    for true, false in pairs:
        corruption = true.meta["corruption"]
        if len(true.prompt) != len(false.prompt):
            ways.setdefault("longer", []).append(len(true.prompt) > len(false.prompt))
        if corruption == "swapped-quantifiers":
            assert re.findall(r"\$.*?\$", true.prompt) == re.findall(r"\$.*?\$", false.prompt)
            way = true.prompt.startswith("For")
        elif corruption == "converse":
            assert sorted(true.prompt) == sorted(false.prompt)
            way = true.prompt.index("^") < true.prompt.index("then")
        elif corruption == "flipped-inequality":
            [change] = changes(true, false)
            assert set(change) in ({"<", ">"}, {r"\le", r"\ge"})
            way = change[0] in ("<", r"\le")
        elif corruption == "strengthened-conclusion":  # a bound may also change its sign, or vanish
            numbers = [Counter(map(int, re.findall(r"\d+", claim.prompt))) for claim in (true, false)]
            assert max((numbers[0] - numbers[1]).total(), (numbers[1] - numbers[0]).total()) <= 1
            corruption, way = "either", sum(numbers[0].elements()) > sum(numbers[1].elements())
        else:
            [(ours, theirs)] = changes(true, false)
            way = int(ours) > int(theirs)
            ways.setdefault("even", []).extend([int(ours) % 2 == 0] * ((int(ours) - int(theirs)) % 2))
            # A modulus shrinks to weaken a hypothesis and grows to strengthen a conclusion.
            corruption = "either" if corruption == "weakened-hypothesis" else corruption
        ways.setdefault(corruption, []).append(way)
    assert not {
        name: sum(outcomes) / len(outcomes) for name, outcomes in ways.items() if not is_fair(outcomes)
    }


@pytest.mark.thorough
@pytest.mark.parametrize(("seed", "held_out"), [(1, False), (2, False), (3, True)])
def test_other_seeds_and_the_held_out_set_do_as_well(seed, held_out):
    check_set(make_claims(6000, seed, held_out).problems)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"For every positive integer $n$, $n^{3} - n$ is divisible by $6$.", (True, None)),
        (r"For every positive integer $n$, $n^{2} < 900n + 5$.", (False, 901)),
        (r"For every positive integer $n$, if $n \ge 2$, then $n^{9} > 2^{n}$.", (False, 52)),
        (r"For every positive integer $n$, $|2n - 801| = -2n + 801$.", (False, 401)),
        (
            r"For every positive integer $n$, $\sum_{k=1}^{n} (2^{k} + 2k) = 2^{n + 1} + n^{2} + n - 2$.",
            (True, None),
        ),
        (r"There is a positive integer $n$ such that $\sum_{k=1}^{n} k = 5050$.", (True, None)),
        (r"There is a positive integer $n$ such that $2^{n} - 3$ is divisible by $7$.", (False, None)),
    ],
)
def test_the_independent_computation_looks_as_far_as_it_must(text, expected):
    assert decide(text) == expected


def test_a_condition_that_turns_beyond_the_horizon_is_not_trusted():
    assert is_decided_within_horizon([Condition(n**2, ">", 20 * n)])
    assert not is_decided_within_horizon([Condition(n**2, ">", 900 * n)])
    assert not is_decided_within_horizon([Condition(n**9, ">", term(2) ** n, offset=-(10**30))])
    assert not is_decided_within_horizon([Condition(n + 1, "=", modulus=61)])
    assert not is_decided_within_horizon([Condition(term(2) ** n + n, "=", modulus=11)])


def test_no_seed_puts_a_held_out_statement_in_training():
    graph = chosen_graph(families=["divisibility"], difficulty=["easy"])
    ours, theirs = (
        {
            max(map(int, re.findall(r"\d+", claim.prompt)))
            for claim in make_claims(100, seed, held_out, graph).problems
        }
        for seed, held_out in ((1, False), (2, True))
    )
    assert not ours & theirs


def test_the_seed_alone_decides_the_claims(tmp_path):
    command = [sys.executable, "-m", "cluster", "data", "make", "claims", "--rows", "40", "--seed", "5"]
    subprocess.run(
        [*command, "--out", tmp_path / "a.jsonl"], env=os.environ | {"PYTHONHASHSEED": "7"}, check=True
    )
    for seed in (5, 6):
        make("claims", out=tmp_path / f"{seed}.jsonl", rows=40, seed=seed)
    there, here, other = ((tmp_path / f"{name}.jsonl").read_text() for name in "a56")
    assert there == here != other


def test_families_and_difficulty_narrow_the_graph(tmp_path, capsys):
    make("claims", out=tmp_path / "a.jsonl", rows=20, families=["sums,identities"], difficulty=["hard"])
    rows = [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    assert {(row["family"], row["difficulty"]) for row in rows} == {("sums", "hard"), ("identities", "hard")}
    assert list(rows[0])[6:] == [*ATTRIBUTES, "evidence", "counterexample"]
    assert "Coverage: 7.8%, 10 of the 129 combinations" in capsys.readouterr().err


def one_cell(folder, **changed):
    values = dict(zip(ATTRIBUTES, ("sums", "equation", "changed-constant", "blatant", "easy"), strict=True))
    attributes = {name: [value] for name, value in values.items()} | changed
    (folder / "graph.yaml").write_text(json.dumps({"attributes": attributes}))
    return folder / "graph.yaml"


def test_a_graph_of_ones_own_weighs_the_pairs(tmp_path):
    graph = chosen_graph(one_cell(tmp_path, difficulty={"easy": 3, "hard": 1}))
    counts = Counter(claim.meta["difficulty"] for claim in make_claims(160, 0, graph=graph).problems)
    assert counts == pytest.approx({"easy": 120, "hard": 40}, abs=2)


def test_a_set_that_runs_dry_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "_TRIES", 3)
    with pytest.raises(UsageError, match=r"Only \d+ distinct claims .* fewer rows"):
        make("claims", out=tmp_path / "a.jsonl", graph=one_cell(tmp_path))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("claims", {"rows": 100_002}, "from 2 to 100,000"),
        ("claims", {"families": ["sum"]}, "--families: there is no family 'sum'. Choose from inequalities"),
        ("claims", {"difficulty": ["3"]}, "Choose from easy, medium, hard"),
        ("basics", {"difficulty": ["easy"]}, "--difficulty is for claims and claims-heldout"),
        ("clams", {"families": ["sums"]}, "no built-in set 'clams'"),
        ("claims", {"graph": {"field": ["algebra"]}}, "the attributes must be family, form"),
        ("claims", {"graph": {"form": ["riddle"]}}, "no pair can have the form 'riddle'"),
        ("claims", {"graph": {"corruption": ["converse"]}}, "allows converse in the form equation of sums"),
        ("claims", {"graph": {}, "families": ["identities"]}, "rules out all that --families"),
    ],
)
def test_a_mistake_names_its_remedy(tmp_path, name, options, message):
    if "graph" in options:
        options = options | {"graph": one_cell(tmp_path, **options["graph"])}
    with pytest.raises(UsageError, match=message):
        make(name, out=tmp_path / "a.jsonl", **options)
