import random

import pytest

from benchmarks.data import read_problems
from benchmarks.data.checks.overlap import find_overlap
from benchmarks.generated import generate
from sampling.records.problem import Message, Problem

LONG = (
    r"Let $ABC$ be a triangle with $AB = 13$ and $BC = 14$, whose incircle touches the longest side at a "
    r"point $P$. Find the area of the smallest square that holds $P$ and $\left(\dfrac{1}{2}, 0\right)$."
)
REQUEST = r" Please reason step by step, show every line of your working, and put the answer in \boxed{}."


def problems(*prompts, gold=None, **meta):
    return [Problem(str(n), prompt, gold, "math", str(n), None, meta) for n, prompt in enumerate(prompts)]


def labelled(*ids):
    return [Problem(name, f"{random.Random(str(ids)).random()} {name}", "1", "math", name) for name in ids]


def shared(train, benchmark):
    return {match.problem.id: match.by for match in find_overlap(train, [benchmark])[0]}


@pytest.mark.parametrize(
    ("copy", "by"),
    [
        (LONG.upper().replace(" ", "\n "), "text"),
        (
            LONG.replace("$", "").replace(r"\left(\d", "(\\").replace(r"\right", "").replace("ABC", "A B C"),
            "text",
        ),
        ((Message("system", "Be brief."), Message("user", LONG + REQUEST)), "text"),
        (LONG.replace("Find", "Compute").replace("holds", "contains"), "near text"),
        (
            f"Problem 7. {LONG} " + "You may use a ruler, and you may take as long as you like. " * 5,
            "near text",
        ),
        (LONG.replace("Find the area", "Show that 45 is the area"), "near text"),
        (LONG.replace("14", "15"), "near text"),
    ],
)
def test_a_copy_is_found_in_disguise_and_from_either_side(copy, by):
    assert shared(problems("Halve 8.", copy), problems(LONG, "Halve")) == {"0": [by]}
    assert shared(problems(LONG, "Halve"), problems("Halve 8.", copy)) == {"1": [by]}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("What is 2 + 3?", "What is 2 - 3?"),
        ("What is 1.5 squared?", "What is 15 squared?"),
        ("What is 5!", "What is 5?"),
        ("What is the capital city of France?" + REQUEST, "What is the capital city of Spain?" + REQUEST),
        (
            "A shop sells 12 pens at 3 dollars each. What does it earn?",
            "A shop sells 3 pens at 12 dollars each. What does it earn?",
        ),
        (LONG, LONG.replace("13", "5").replace("14", "8")),
    ],
)
def test_different_problems_in_like_words_are_no_overlap(one, other):
    assert shared(problems(one), problems(other)) == {}


def test_an_instruction_that_every_row_has_is_no_overlap():
    lead = (
        "You are given a puzzle from a weekly newspaper column, and must answer it "
        "without any tools at all, as briefly as you can manage.\n"
    )
    train = problems(*(f"{lead}Name a {thing}." for thing in ("river", "planet", "metal", "tree")))
    assert shared(train, problems(f"{lead}Name a bird.", "Name a planet.")) == {"1": ["text"]}


@pytest.mark.parametrize("rows", [30, 1000])
def test_rows_of_one_template_overlap_only_where_their_numbers_do(rows):
    def text(number):
        return LONG.replace("13", str(number))

    train = problems(*map(text, range(1000, 1000 + rows)))
    assert shared(train, problems(text(5000), text(1007).replace("Find", "Give"))) == {"1": ["near text"]}


def test_held_out_claims_do_not_overlap_and_a_planted_one_does():
    train, held = generate("comparisons", 1000), generate("comparisons-heldout")
    assert shared(train, [*held, train[7]]) == {train[7].id: ["text", "id"]}


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (["imo-2019-4", "7"], ["imo-2019-4", "7"], ["imo-2019-4"]),
        (["q1", "q2", "q3"], ["q1", "q2"], []),
        (["q1", "q2", "q3"], ["q3", "r1"], ["q3"]),
    ],
)
def test_ids_count_unless_they_only_number_the_rows(ours, theirs, expected):
    assert shared(labelled(*ours), labelled(*theirs, "last")) == {name: ["id"] for name in expected}


@pytest.mark.parametrize(
    ("ours", "theirs", "by"),
    [
        ({"paper_id": "2501.01230v2"}, {"source": 2501.0123}, ["id"]),
        ({"paper_id": "2501.01230"}, {"extra_info": {"url": "https://arxiv.org/abs/2501.01230"}}, ["id"]),
        ({"title": "On Sums of\nSquares."}, {"Paper Title": "on sums of squares"}, ["title"]),
        ({"title": "Problem 3", "source": "AIME"}, {"title": "Problem 3", "source": "AIME"}, None),
    ],
)
def test_problems_from_one_paper_overlap(ours, theirs, by):
    assert shared(problems("One.", **ours), problems("Two.", **theirs)).get("0") == by


def test_each_aime_2025_problem_is_found_at_its_own_row_of_brokenmath_and_no_others_are(public_data):
    broken = read_problems(public_data / "claims" / "brokenmath_first120.json")
    names = ("aime25", "aime24", "aime26", "math500")
    found, *others = find_overlap(broken, [read_problems(public_data / "math" / f"{n}.jsonl") for n in names])
    groups = [{broken[index].group for index in match.indices} for match in found]
    assert ([len(matches) for matches in groups], others) == ([1] * 30, [[], [], []])
    assert set.union(*groups) == {f"matharena_aime/aime_2025_{n}" for n in range(1, 31)}
