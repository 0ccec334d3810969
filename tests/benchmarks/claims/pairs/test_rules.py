import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.claims.graph import read_graph
from benchmarks.claims.pairs.drafts import STILL_TRUE, check_edit, draft_theorem
from benchmarks.claims.pairs.edits import SpanEdit
from benchmarks.claims.pairs.structure import StatementStructure
from benchmarks.claims.pairs.writer import open_spans, span_pattern
from benchmarks.claims.theorems.types import Theorem
from cluster.jobs.pairs.job import GRAPH


def edits(statement):
    draft = draft_theorem(Theorem("t", statement), Counter())
    return {edit.applied(statement): edit for edit in draft.edits}


def changed(marked):
    """The theorem and its twin, from `before «old→new» after`."""
    before, _, rest = marked.partition("«")
    span, _, after = rest.partition("»")
    old, _, new = span.partition("→")
    return before + old + after, before + new + after


OFFERED = [
    ("flipped-inequality", r"Let $T$ be an operator. Then $\|T^2\| «\le→\ge» \|T\|^2$."),
    ("flipped-inequality", r"Let $T$ be an operator. Then $\|T^2\| «\leq→<» \|T\|^2$."),
    ("flipped-inequality", r"Let $f$ be a map. Then $f(A \cap B) «\subset→\supset» f(A)$."),
    ("flipped-inequality", "A polynomial of degree $n$ has at «most→least» $n$ roots."),
    ("changed-constant", "If $T$ is a tree, then $|V(T)| = |E(T)| + «1→2»$."),
    ("changed-constant", r"If $G$ is planar, then $\chi(G) \le «4→3»$."),
    ("changed-constant", "The board is square. The number of its tilings is «12→13»."),
    ("changed-constant", r"The area of the unit simplex is $\frac{1}{«2→3»}$."),
    ("changed-exponent", "The number of such graphs is $O(n^«3→2»)$."),
    (
        "flipped-inequality",
        r"There is a constant $C$ such that for all $u$, $\|u\| «\leq→\geq» C \|\nabla u\|$.",
    ),
    ("changed-exponent", r"If $B$ is a disc of radius $r$, then $|B| = \pi r^«2→3»$."),
    ("changed-exponent", r"If $V$ is a cube of side $r$ in nine dimensions, then $|V| = r^«9→{10}»$."),
    ("changed-formula", r"If $U, W$ are spaces, then $\dim (U \oplus W) = \dim U «+→-» \dim W$."),
    ("weakened-hypothesis", "Every «compact →»metric space is complete."),
    ("weakened-hypothesis", "Let $R$ be «a finite→an» integral domain. Then $R$ is a field."),
    ("weakened-hypothesis", "«Finite integral→Integral» domains are fields."),
    ("weakened-hypothesis", r"If $n \ge «5→4»$, then $A_n$ is simple."),
    ("weakened-hypothesis", "If $A$ is closed« and bounded→», then $A$ is compact."),
    ("weakened-hypothesis", "Let $f$ be a map. «Suppose $f$ is injective. →»Then $f$ has a left inverse."),
    ("strengthened-conclusion", "If $G$ is a group in which $x^2 = e$, then $G$ is «abelian→cyclic»."),
    ("strengthened-conclusion", "If $H$ is a subgroup, then $H^g$ is «a→an abelian» subgroup."),
    ("strengthened-conclusion", "If $f$ is a polynomial, then there exists a «→unique »root of $f$."),
    ("opposite-conclusion", "The harmonic series «diverges→converges»."),
    ("opposite-conclusion", "A group of order 15 is «not →»simple."),
    ("opposite-conclusion", "The equation $x^2 = 2y^2 + 3$ has «no→a» solution in the ring."),
    (
        "swapped-quantifiers",
        "Let $G$ be a group. Then «for every $x$, there exists $y$ such that→there exists $y$ such that for "
        "every $x$,» $xy = e$.",
    ),
    ("swapped-quantifiers", r"If $x^2 = x$ for «all→some» $x \in R$, then $R$ is commutative."),
    (
        "converse",
        "If «$f$ is differentiable, then $f$ is continuous→$f$ is continuous, then $f$ is differentiable».",
    ),
    ("converse", "Every «cyclic group is abelian→abelian group is cyclic»."),
]

# Each is still true, or says nothing.
WITHHELD = [
    r"If $G$ is planar, then $\chi(G) \le «4→5»$.",
    r"If $n \ge «5→6»$, then $A_n$ is simple.",
    "If $G$ is «abelian→cyclic», then $G$ is solvable.",
    "If $G$ is cyclic, then $G$ is «abelian→solvable».",
    "If $G$ is cyclic and $H < G$, then $H$ is «abelian→cyclic».",
    "«A finite→An algebraic» extension is algebraic.",
    "Let $E/F$ be a separable «algebraic →»extension. Then $E/F$ has a normal closure.",
    "Let $E/F$ be a «finite →»extension. Then $[E : F] = \\dim_F E$.",
    "Let $K$ be an extension. If $x$ is a root, then $x$ is «algebraic→Galois».",
    "Every field is contained in an «algebraic →»closure.",
    "A space in which every «infinite →»subset has a limit point is separable.",
    "A second countable space is «separable→inseparable».",
    "The set of jumps is at «most→least» countable.",
    "If $f$ is irreducible, then $k[x]/(f)$ is a «→finite »field with $q$ elements.",
    "The board is «→not »square. The number of its tilings is 12.",
    "A box of side «3→4» holds a ball whose area is 12.",
    "A sorting network on $n$ wires has size $s = O(n^«2→3»)$.",
    "The error is $o(«3→2»/t)$.",
    "The number of edges is $n^{«3→4»/2}$.",
    "Let $X$ be a variable with «finite →»variance. Then $X$ has a mean.",
    r"If $a «>→\geq» 0$, then $P(X > a) \leq E(X)/a$.",
    r"For all sufficiently large $n$, $R(n) «\leq→<» 4^n$.",
    r"For every $k \geq «3→2»$ there exists a graph with girth $k$.",
    "Almost every graph is «→path »connected.",
    r"For all «real→complex» numbers $a, b$, $a^2 + b^2 \geq 2ab$.",
    "There exists a «→unique »constant $C$ such that $f(x) < C$.",
    r"The fixed fields correspond to the subgroups $H «\subset→\supset» G$.",
    r"An extension $E$ is «normal→self-adjoint» if and only if $\operatorname{Aut}(E)$ is large.",
    "The group $A_5$ is not «solvable→abelian».",
    "If $I$ is an ideal of a field $F$, then $I «=→\\neq» 0$ or $I = F$.",
    "If $G$ is a group of exponent $n$, then $x^n = «1→2»$ for every element $x$.",
    r"Let $f$ be a loop in $\mathbb{R}^«2→3»$. Then $f = g$.",
    "If $V$ has a basis, then $v = a_«1→2» + a_3$.",
    "If $a = 2b$, then $a + b = «3→1»b$.",
    "Let $S, T$ be operators. Suppose $S, T$ are« such that $ST = TS$→». Then $S$ preserves the kernel.",
    "If «$G$ is a group, then $Z(G)$ is normal→$Z(G)$ is normal, then $G$ is a group».",
    "A group is called perfect if it is «equal→not equal» to its commutator subgroup. Then $A_5$ is perfect.",
]


@pytest.mark.parametrize(("corruption", "marked"), OFFERED)
def test_a_rule_offers(corruption, marked):
    statement, twin = changed(marked)
    assert edits(statement)[twin].corruption == corruption


@pytest.mark.parametrize("marked", WITHHELD)
def test_no_rule_offers(marked):
    statement, twin = changed(marked)
    assert twin not in edits(statement)


def test_an_edit_that_is_not_likely_to_be_false_is_used_once_it_has_a_counterexample():
    def outcome(statement, number):
        start = statement.index("8")
        return check_edit(
            statement, SpanEdit(start, start + 1, number, "changed-constant", "blatant", likely_false=False)
        )

    statement = "For every odd integer $n$, $n^2 - 1$ is divisible by $8$."
    assert outcome(statement, "16").witness.startswith("n = ")
    assert outcome(statement, "4").kind == STILL_TRUE
    assert outcome("The order of every such group is divisible by $8$.", "16") is None


def test_every_edit_has_a_place_in_the_built_in_graph():
    graph = read_graph(GRAPH)
    used = {
        (edit.corruption, edit.subtlety)
        for _, marked in OFFERED
        for edit in edits(changed(marked)[0]).values()
    }
    assert used <= {cell[2:] for cell in graph.weights}
    assert {corruption for corruption, _ in used} == set(graph.attributes["corruption"])


@pytest.mark.parametrize(
    ("statement", "form", "field"),
    [
        ("A ring is a field if and only if it has two ideals.", "equivalence", "algebra"),
        ("If $n > 1$ is an integer, then there exists a prime $p < 2n$.", "existence", "number theory"),
        (r"If $G$ is a graph, then $\chi(G) \le \Delta(G) + 1$.", "inequality", "combinatorics"),
        ("Let $A$ be a matrix of rank $r < n$. Then $\\det A = 0$.", "equation", "linear algebra"),
        ("If $X$ is compact and Hausdorff, then $X$ is normal.", "implication", "topology"),
        (r"If $\mathbb{P}(A) < 1$, then few of the events occur.", "implication", "probability"),
        ("Every widget is blue.", "universal", "other"),
    ],
)
def test_form_and_field_are_read_from_the_statement(statement, form, field):
    draft = draft_theorem(Theorem("t", statement), Counter())
    assert (draft.form, draft.field(read_graph(GRAPH).keywords)) == (form, field)


PIECES = (
    *(
        "If",
        "Let",
        "then",
        "Then",
        "for all",
        "for",
        "there exists",
        "such that",
        "is",
        "is not",
        "a",
        "and",
        "or",
    ),
    *(
        "finite",
        "compact",
        "abelian",
        "group",
        "if and only if",
        ",",
        ".",
        "(",
        ")",
        "(1)",
        "7",
        "$",
        "Every",
    ),
    *("$x$", "$x^2 \\le 10$", "$$a + b = 2.$$", "$n > 0$", "\\$", "$\\frac12$", "é"),
)


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=16).map(" ".join))
def test_any_text_gives_edits_that_change_it_and_keep_its_dollars_paired(statement):
    draft = draft_theorem(Theorem("t", statement), Counter())
    for span in open_spans(draft):
        assert not re.fullmatch(span_pattern(statement, span) or "none", "")
    for edit in draft.edits:
        assert (twin := edit.applied(statement)) != statement
        assert (
            StatementStructure(twin).prose.count("$") % 2
            == StatementStructure(statement).prose.count("$") % 2
        )
