import asyncio
import random
from collections import Counter
from contextlib import suppress

import pytest

from benchmarks.claims.graph import read_graph
from benchmarks.claims.pairs.card import DataCard, as_markdown
from benchmarks.claims.pairs.cues import without_cues
from benchmarks.claims.pairs.drafts import TheoremDraft, draft_source, draft_theorem
from benchmarks.claims.pairs.pair import TheoremPair
from benchmarks.claims.pairs.selection import NO_EVIDENCE, RULED_OUT, UNBALANCED, PairSelector
from benchmarks.claims.theorems.sources import read_sources
from benchmarks.claims.theorems.types import SkippedSource, Theorem
from benchmarks.data.checks.cues import score_cues
from benchmarks.generated import generate
from cluster.jobs.pairs.job import GRAPH
from sampling.records.errors import UsageError
from tests.benchmarks.claims.deciding import decide

BUILT_IN = read_graph(GRAPH)


def made(statements, graph=BUILT_IN, keep_unverified=True, seed=0, **options):
    selector = PairSelector(graph, "rules", seed, keep_unverified, **options)
    drafts = [
        draft_theorem(Theorem(str(number), statement), Counter())
        for number, statement in enumerate(statements)
    ]
    return asyncio.run(selector.select(drafts)), selector


def only(tmp_path, **attributes):
    copy = {
        "attributes": BUILT_IN.attributes | attributes,
        "factors": [factor.model_dump() for factor in BUILT_IN.factors],
    }
    (tmp_path / "graph.yaml").write_text(str(copy | {"keywords": BUILT_IN.keywords}).replace("\\\\", "\\"))
    return read_graph(tmp_path / "graph.yaml", BUILT_IN)


def bounds(count, sign):
    return [f"If $T$ is an operator of type {n}, then $w(T) {sign} v(T)$." for n in range(100, 100 + count)]


def test_a_direction_is_used_about_as_often_as_its_reverse(tmp_path):
    flips = only(tmp_path, corruption=["flipped-inequality"])
    pairs, selector = made([*bounds(60, "<"), *bounds(10, ">")], flips)
    signs = Counter("<" if "<" in pair.twin else ">" for pair in pairs)
    assert signs["<"] == 10
    assert 10 <= signs[">"] <= 14
    assert selector.unpaired == {UNBALANCED: 70 - len(pairs)}


def test_theorems_that_offer_the_same_edits_spread_over_the_graph():
    statements = [
        rf"Let $G$ be a finite group with $n {sign} {n}$. Then $f(G) + 2 n^3 = {n} g(G) - n$."
        for n in range(20, 40)
        for sign in "<>"
    ]
    pairs, selector = made(statements)
    assert {BUILT_IN.cell(pair.attributes) for pair in pairs} == selector.offered
    assert len(selector.offered) >= 8


def test_weights_in_an_edited_graph_decide_the_mix(tmp_path):
    statements = [f"If $T$ has rank $r$, then $w(T) = {n} r^{{{n + 100}}}$." for n in range(20, 100)]
    graph = only(tmp_path, corruption={"changed-constant": 1, "changed-exponent": 4}, subtlety=["subtle"])
    kinds = Counter(pair.attributes["corruption"] for pair in made(statements, graph)[0])
    assert kinds["changed-exponent"] > 2 * kinds["changed-constant"] > 0


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"corruption": ["flip"]}, "no pair can have the corruption 'flip'. Choose from flipped-inequality"),
        ({"field": ["logic"]}, "field 'logic'. Give it keywords"),
        ({"length": ["long"]}, "the attributes must be field, form, corruption, subtlety"),
    ],
)
def test_a_graph_that_no_pair_could_fill_is_refused(tmp_path, attributes, message):
    with pytest.raises(UsageError, match=message):
        only(tmp_path, **attributes)


def test_with_no_evidence_a_twin_is_kept_only_on_request():
    statements = ["Every compact metric space is complete.", r"For every real $x$, $x^2 + 1 \geq 2x$."]
    [pair], selector = made(statements, keep_unverified=False)
    assert (pair.evidence, selector.unpaired) == ("counterexample", {NO_EVIDENCE: 1})
    assert sorted(pair.evidence for pair in made(statements)[0]) == ["counterexample", "unverified"]


def test_a_twin_is_never_another_of_the_theorems(tmp_path):
    both = ["If $f$ is open, then $g$ is closed.", "If $g$ is closed, then $f$ is open."]
    converses = only(tmp_path, corruption=["converse"])
    assert [pair.twin for pair in made(both[:1], converses)[0]] == both[1:]
    assert made(both, converses, theorems=both)[0] == []


def test_pairs_keep_the_order_of_their_theorems_and_the_graph_is_blamed_for_what_it_rules_out(tmp_path):
    statements = ["Every compact metric space is connected.", "A group is simple.", "A ring is nice."]
    assert [pair.theorem.statement for pair in made(statements[:2])[0]] == statements[:2]
    assert made(statements, only(tmp_path, field=["topology"]))[1].unpaired == {RULED_OUT: 2}


@pytest.mark.parametrize(
    ("column", "field"), [("math.CO", "combinatorics"), ("Number_Theory", "number theory")]
)
def test_a_tables_field_comes_before_the_statements_keywords(column, field):
    assert (
        draft_theorem(Theorem("t", "A group is a ring.", field=column), Counter()).field(BUILT_IN.keywords)
        == field
    )


def pairs_with_a_cue(count, cued):
    generator, words = random.Random(0), [a + b for a in "bcdfg" for b in "aeiou"]
    for number in range(count):
        *common, old, new = generator.sample(words, 10)
        old, new = ("truly", "falsely") if number < cued else (old, new)
        yield TheoremPair(Theorem(str(number), " ".join([*common, old])), " ".join([*common, new]), {})


def test_pairs_that_words_give_away_are_filtered_out_and_the_rest_stay():
    def score(pairs):
        return score_cues([problem for pair in pairs for problem in pair.problems()]).score

    pairs = list(pairs_with_a_cue(400, cued=120))
    kept = without_cues(pairs)
    assert score(pairs) > 0.6
    assert 0.45 < score(kept) < 0.55
    assert sum("falsely" in pair.twin for pair in kept) <= 5
    assert len(kept) > 250


def test_the_card_counts_what_was_written_and_shows_names_as_text():
    pairs, selector = made([*bounds(3, "<"), r"For every real $x$, $x^2 + 1 \geq 2x$.", "Widgets spin."])
    card = DataCard()
    card.theorems, card.skipped = 5, [SkippedSource("<b>a|b.tex", "It is empty.")]
    for pair in pairs:
        card.add(pair)
    facts = card.as_dict(selector, {"writer": None, "reviewer": None, "seed": 0})
    assert facts["yield"] == len(pairs) / 5
    assert facts["evidence"] == {"counterexample": 1, "reviewed": 0, "unverified": len(pairs) - 1}
    assert facts["coverage"]["covered"] == len({tuple(pair.attributes.values()) for pair in pairs})
    assert facts["pairs"] + sum(facts["unpaired"].values()) == 5
    assert r"| \<b\>a\|b.tex | It is empty. |" in as_markdown(facts)


def test_the_public_theorems_give_150_pairs_with_no_cue(public_data):
    sources = read_sources([str(public_data / "theorems")])
    drafts = [TheoremDraft.from_dict(draft) for source in sources for draft in draft_source(source)["drafts"]]
    pairs = without_cues(asyncio.run(PairSelector(BUILT_IN, "rules", 0, True).select(drafts)))
    assert len(pairs) >= 150
    assert score_cues([problem for pair in pairs for problem in pair.problems()]).score <= 0.55


@pytest.mark.parametrize("count", [60, pytest.param(3000, marks=pytest.mark.thorough)])
def test_an_independent_computation_confirms_the_counterexamples(count):
    statements = [claim.prompt for claim in generate("claims", 2 * count) if claim.gold == "True"]
    pairs = without_cues(made(statements, keep_unverified=False)[0])
    verdicts = Counter()
    for pair in pairs:
        # It decides only the generators' forms, which an edit may leave, as by giving a sum a second base.
        with suppress(ValueError, AttributeError, SyntaxError, AssertionError):
            verdicts[decide(pair.twin)[0]] += 1
    assert verdicts[True] == 0
    assert verdicts[False] > count / 2
    assert score_cues([problem for pair in pairs for problem in pair.problems()]).score <= 0.55
