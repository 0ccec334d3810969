"""The writer, the reviewer and Evol-Instruct, with scripted replies."""

import asyncio
import re
from collections import Counter

import pytest

from benchmarks.claims.graph import read_graph
from benchmarks.claims.pairs.drafts import STILL_TRUE, draft_theorem
from benchmarks.claims.pairs.edits import EQUIVALENT, MALFORMED, UNBOUND, SpanEdit
from benchmarks.claims.pairs.reviewer import CUT_OFF, DOUBTED, NO_VERDICT
from benchmarks.claims.pairs.selection import NO_EVIDENCE, PairSelector
from benchmarks.claims.pairs.writer import span_pattern, write_span
from benchmarks.claims.theorems.types import Theorem
from cluster.jobs.pairs.job import GRAPH
from tests.scripted import scripted

AREA = r"If a disc has radius $r$ and area $A$, then $A = \pi r^2$."
COMPACT = "Every compact metric space is complete."


def span(statement, old, suggested=""):
    return SpanEdit(
        statement.rindex(old), statement.rindex(old) + len(old), suggested, "changed-formula", "moderate"
    )


def written(statement, old, replies):
    (writer, asked), rejected = scripted(replies), Counter()
    edit = asyncio.run(write_span(writer, statement, span(statement, old), rejected))
    return edit and edit.applied(statement), rejected, asked


def made(statement, method="rules", keep_unverified=False, **models):
    selector = PairSelector(read_graph(GRAPH), method, 0, keep_unverified, **models)
    return asyncio.run(selector.select([draft_theorem(Theorem("t", statement), Counter())])), selector


def test_a_writers_reasoning_is_no_part_of_its_span():
    twin, rejected, _ = written(AREA, r"\pi r^2", ["<think>\nThe perimeter.\n</think>\n\n2 \\pi r"])
    assert (twin, rejected) == (AREA.replace(r"\pi r^2", r"2 \pi r"), {})


def test_decoding_goes_back_to_an_unbound_symbol_and_keeps_what_came_before():
    twin, rejected, asked = written(AREA, r"\pi r^2", [r"2 \pi (r + h)", r"2 \pi r"])
    assert (twin, rejected) == (AREA.replace(r"\pi r^2", r"2 \pi r"), {UNBOUND: 1})
    (_, first, first_seed), (_, second, second_seed) = asked
    assert re.fullmatch(first, "r") and not re.fullmatch(second, "r")  # noqa: PT018
    assert second.startswith(r"2 \\pi (")
    assert first_seed != second_seed


def test_a_span_is_given_up_after_three_faults():
    twin, rejected, _ = written(AREA, r"\pi r^2", [r"\pi r^{2}", "r +", "r…"])
    assert (twin, rejected) == (None, {EQUIVALENT: 1, MALFORMED: 2})


def test_a_choice_that_left_the_statement_true_is_masked_out():
    statement = "For every integer $n$, $n^2 + 1 > 0$."
    twin, rejected, asked = written(statement, ">", [r"\geq", "<"])
    assert (twin, rejected) == (statement.replace(">", "<"), {STILL_TRUE: 1})
    assert [bool(re.fullmatch(pattern, r"\geq")) for _, pattern, _ in asked] == [True, False]


@pytest.mark.parametrize("reply", ["Sure! Here it is: bounded", "$x$", "(" * 5000, "a" * 5000 + "?", None])
def test_a_reply_that_ignores_the_mask_is_never_used(reply):
    assert written(COMPACT, "compact", [reply] * 3)[0] is None
    assert written(AREA, r"\pi r^2", [reply] * 3)[0] is None


@pytest.mark.parametrize(
    ("old", "allowed", "refused"),
    [
        ("2", ["3", "11"], ["2", "1", "03", "r", ""]),
        ("=", ["<", r"\neq"], ["=", "is"]),
        ("disc", ["square", "unit ball"], ["$x$", "one two three four", "ball."]),
        (r"\pi r^2", [r"\frac{r^{2}}{(1 + r)}"], [r"\frac{r", "r)", r"\input{r}", "r = 2", "r$"]),
    ],
)
def test_a_mask_suits_its_span(old, allowed, refused):
    pattern = span_pattern(AREA, span(AREA, old, suggested="4"))
    assert [text for text in (*allowed, *refused) if re.fullmatch(pattern, text)] == allowed


def test_the_writer_changes_one_span_and_moves_to_another_when_it_fails():
    writer, asked = scripted(lambda question: "finite" if "«complete»" in question else "?")
    [pair], _ = made(COMPACT, "model", True, writer=writer)
    assert (pair.twin, pair.evidence) == ("Every compact metric space is finite.", "unverified")
    assert pair.attributes["corruption"] == "strengthened-conclusion"
    assert all(pattern for _, pattern, _ in asked)


def test_a_writer_may_not_assume_more_or_claim_less():
    statement = "If a group is abelian, then its quotient is abelian."
    assert written(statement, "abelian", ["solvable", "cyclic"])[0].endswith("is cyclic.")
    assert written("Every abelian group is nice.", "abelian", ["cyclic", "solvable"])[0].startswith(
        "Every solvable"
    )


def careful(question):
    return r"Take the rationals. \boxed{False}" if "altered" in question else r"\boxed{True}"


def test_a_twin_is_reviewed_where_the_reviewer_rejects_it_and_accepts_the_theorem():
    [pair], _ = made(COMPACT, reviewer=scripted(careful)[0])
    assert (pair.evidence, pair.review) == ("reviewed", r"Take the rationals. \boxed{False}")


@pytest.mark.parametrize("reply", [r"\boxed{7}", r"<think>\boxed{False}", "Well…", None])
def test_a_review_with_no_verdict_is_counted_and_is_no_evidence(reply):
    pairs, selector = made(COMPACT, reviewer=scripted(lambda _: reply)[0])
    assert (pairs, selector.unpaired) == ([], {NO_EVIDENCE: 1})
    assert set(selector.unreviewed) == {CUT_OFF if reply == "Well…" else NO_VERDICT}
    [pair], _ = made(COMPACT, keep_unverified=True, reviewer=scripted(lambda _: reply)[0])
    assert (pair.evidence, pair.review) == ("unverified", "")


@pytest.mark.parametrize("verdict", ["true", "unclear"])
def test_a_twin_that_the_reviewer_objects_to_is_not_kept_even_as_unverified(verdict):
    pairs, selector = made(
        COMPACT, keep_unverified=True, reviewer=scripted(lambda _: rf"\boxed{{{verdict}}}")[0]
    )
    assert not pairs
    assert selector.rejected[f"{verdict}, by the reviewer"] >= 2


def test_a_reviewer_that_doubts_everything_passes_nothing():
    reviewer, asked = scripted(lambda _: r"\boxed{False}")
    pairs, selector = made(COMPACT, keep_unverified=True, reviewer=reviewer)
    assert (pairs, selector.unpaired, len(asked)) == ([], {DOUBTED: 1}, 2)


def test_a_reviewer_that_forgets_the_box_is_asked_for_its_verdict_under_a_mask():
    reviewer, asked = scripted(["It fails.", r"\boxed{False}", r"\boxed{True}"])
    [pair], _ = made(COMPACT, reviewer=reviewer)
    assert pair.review == "It fails."
    assert [bool(pattern) for _, pattern, _ in asked] == [False, True, False]


def test_a_counterexample_needs_no_review():
    reviewer, asked = scripted(careful)
    [pair], _ = made(r"For every real number $x$, $x^2 + 1 \geq 2x$.", reviewer=reviewer)
    assert (pair.evidence, asked) == ("counterexample", [])


def test_evol_rewrites_twice_with_no_mask_and_throws_failures_away():
    writer, asked = scripted(["Sorry, no.", "Every space is $\\frac{complete.", "Every space\nis $x^$."])
    [pair], selector = made(COMPACT, "evol", True, writer=writer)
    assert (pair.twin, selector.rejected) == ("Every space is $x^$.", {"failed rewrite": 1})
    assert [pattern for _, pattern, _ in asked] == [None] * 3
    assert asked[2][0].endswith("Every space is $\\frac{complete.")
