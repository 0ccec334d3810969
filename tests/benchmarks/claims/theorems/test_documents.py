import pickle
import time

import pytest

from benchmarks.claims.theorems.extraction import theorems_in
from benchmarks.claims.theorems.sources import TheoremSource, read_sources
from benchmarks.claims.theorems.types import SkippedSource, Theorem

GOOD = r"\begin{lemma}All $x$ are even.\end{lemma}"
BAD = r"\begin{lemma}All $x$ are odd.\end{lemma}"


@pytest.fixture
def extract(write):
    return lambda text: theorems_in(next(read_sources([str(write({"notes.tex": text}) / "notes.tex")])))


def statements(result):
    return [theorem.statement for theorem in result.theorems]


def test_a_paper_gives_its_theorems_with_their_ids_and_its_title(extract):
    result = extract(r"""
        \documentclass{amsart}
        \newcommand{\R}{\mathbb{R}}
        \newtheorem{main}{Main Theorem}[section] \newtheorem{conj}[main]{Conjecture}
        \newtheorem*{prop}{Property} \declaretheorem[name=Corollary]{easy}
        \title[Short]{\bf Sums in $\R$\\ and beyond\thanks{To all.}}
        \begin{document}
        \begin{main}[Gauss]\label{thm:a} $\R$ is big.\end{main}
        \begin{conj}$\R$ is small.\end{conj} \begin{prop}$\R$ is red.\end{prop}
        \begin{definition}$\R$ is a set.\end{definition}
        \begin{easy}So \begin{equation}\label{eq}1<2.\end{equation}\end{easy}
        \begin{lemma}\label{thm:a}All is well.\end{lemma} \begin{lemma}All is well.\end{lemma}
        \begin{lemma}[Conjectural]All is ill.\end{lemma} \begin{lemma}See \ref{eq}.\end{lemma}
        \end{document}
        \begin{lemma}This is a draft.\end{lemma}""")
    paper = ("notes", None, r"Sums in $\mathbb{R}$ and beyond")
    assert result.theorems == [
        Theorem("thm:a", r"$\mathbb{R}$ is big.", *paper),
        Theorem("corollary-1", "So $$1<2.$$", *paper),
        Theorem("thm:a-2", "All is well.", *paper),
    ]
    assert result.left_out == {"repeated": 1, "not proved": 1, "refers to something outside it": 1}


@pytest.mark.parametrize(
    "text",
    [
        r"\def\bt{\begin{theorem}}\def\et{\end{theorem}}\bt All $x$ are even.\et",
        r"\newcommand{\Lem}[2]{\begin{lemma}\label{#1}#2\end{lemma}}\Lem{a}{All $x$ are even.}",
        r"\newenvironment{big}{\begin{theorem}}{\end{theorem}}\begin{big}All $x$ are even.\end{big}",
        r"\newenvironment{old}[1]{\noindent{\bf Theorem #1.}\it}{}\begin{old}{A}All $x$ are even.\end{old}",
        r"\newtheorem{inner}{Lemma}\newenvironment{own}[1]{\def\theinner{#1}\inner}{\endinner}"
        r"\begin{own}{8}All $x$ are even.\end{own}",
        r"\newtheorem{a}{\protect\theoremname}\begin{a}All $x$ are even.\end{a}",
        r"\newtheorem{a}{Th\'eor\`eme}\begin{a}All $x$ are even.\end{a}",
        r"\begin{restatable}[Name]{thm}{again}All $x$ are even.\end{restatable}",
        r"\newtcbtheorem{box}{Theorem}{}{th}\begin{box}{Name}{label}All $x$ are even.\end{box}",
        r"\begin {thm*} [{\cite[p.~3]{a}}] All $x$ are even.\end {thm*}",
        "100\\% \\\\% a comment\n" + GOOD,
        r"\url{a%20b}" + GOOD,
        r"\let\ifdraft\iffalse $a \iff b$" + GOOD,
        r"A broken $ formula, an open { brace and \weird[ a macro. \begin{proof}" + GOOD,
    ],
)
def test_theorems_are_found_however_they_are_declared(extract, text):
    assert statements(extract(text)) == ["All $x$ are even."]


@pytest.mark.parametrize(
    "hiding",
    [
        "% BAD\n",
        r"\iffalse BAD \fi",
        r"\iffalse \ifx a b \else \fi $a\iff b$ \ifthenelse{a}{b}{c} BAD \fi",
        r"\iftrue \else BAD \fi",
        r"\if0 BAD \fi",
        r"\newif\iflong \longfalse \iflong{BAD}\fi",
        r"\newif\ifshort \shorttrue \ifshort \else BAD \fi",
        r"\begin{comment} BAD \end{comment}",
        r"\begin{verbatim} % BAD \end{verbatim}",
        r"\verb|BAD|",
        r"\excludecomment{old} \begin{old} BAD \end{old}",
        r"\newcommand{\ignore}[1]{} \ignore{BAD}",
        r"\newcommand{\unused}{BAD}",
        r"\newenvironment{pf}{\textit{Proof of the Theorem}}{} \begin{pf}All $x$ are odd.\end{pf}",
    ],
)
def test_what_is_not_printed_is_no_theorem(extract, hiding):
    assert statements(extract(hiding.replace("BAD", BAD) + GOOD)) == ["All $x$ are even."]


@pytest.mark.parametrize(
    ("preamble", "use", "meaning"),
    [
        (r"\newcommand\norm[1]{\lVert#1\rVert}", r"\norm x y", r"\lVert x\rVert y"),
        (r"\newcommand*{\p}[2][n]{#2^{#1}}", r"\p{x}+\p[3]{y}", "x^{n}+y^{3}"),
        (r"\def\ip#1#2{(#1,#2)}\def\a{\ip}", r"\a{\a xy}z", "((x,y),z)"),
        (r"\DeclareMathOperator*{\am}{argmax}", r"\am f", r"\operatorname*{argmax} f"),
        (r"\DeclarePairedDelimiter\abs{|}{|}", r"\abs*{x}\abs[\big]{y}", "|x||y|"),
        (r"\DeclarePairedDelimiter\abs{|}{|}\let\old\abs\def\abs{\@ifstar{\old}{\old*}}", r"\abs{x}", "|x|"),
        (r"\NewDocumentCommand{\p}{O{n} m}{#2_#1}", r"\p{x}", "x_n"),
        (r"\let\old\phi \let\phi\varphi \let\varphi\old", r"\phi\varphi", r"\varphi\phi"),
        (r"\newcommand{\nc}{\newcommand}\nc{\N}{\mathbb N}", r"2^\N", r"2^{\mathbb N}"),
        (r"\def\N{\ifmmode\mathbb{N}\else$\mathbb{N}$\fi}", r"\N", r"\mathbb{N}"),
        (r"\renewcommand{\H}{\mathbb{H}}\providecommand{\H}{h}", r"\H", r"\mathbb{H}"),
        (r"\renewcommand{\bar}{\@ifnextchar^\a\b}\def\label#1{#1}", r"\bar x\label{a}", r"\bar x"),
        ("", r"\Hom(A,\unknown)", r"\operatorname{Hom}(A,\unknown)"),
    ],
)
def test_the_papers_macros_are_expanded(extract, preamble, use, meaning):
    result = extract(rf"{preamble}\begin{{lemma}}So ${use}$ is zero.\end{{lemma}}")
    assert statements(result) == [f"So ${meaning}$ is zero."]


@pytest.mark.parametrize(
    ("text", "statement"),
    [
        (r"[Smith \cite[Lemma 1]{s}] All $x$ are even.", "All $x$ are even."),
        (r"(\cite[Prop. 2]{a}; see also \cite{b}) All $x$ are even.", "All $x$ are even."),
        (r"All $x$ are even. \ab{Check this!}", "All $x$ are even."),
        (r"All $x$ are \new{even}.", "All $x$ are even."),
        (r"So $\set*{x}{x>0}=\Prob[\big]{A}$.", r"So $\{x\vert x>0\}=P(A)$."),
        (r"The $n$\textsuperscript{th} is \begingroup odd\endgroup.", "The $n$th is odd."),
        (r"So \[\begin{aligned}[b]a&=b\end{aligned}\]", r"So $$\begin{aligned} a&=b \end{aligned}.$$"),
        (r"[The $L^2$ bound] All $x$ are even.", "All $x$ are even."),
        (r"[$n \geq 3$] We have $n^2>2n+1$.", None),
        (r"[The case $p$ odd] The number $p+1$ is even.", None),
    ],
)
def test_a_statement_is_what_the_paper_claims_and_no_more(extract, text, statement):
    preamble = r"""
        \newcommand{\ab}[1]{\textcolor{blue}{[AB: #1]}} \newcommand{\new}[1]{\textcolor{blue}{#1}}
        \DeclarePairedDelimiterX\set[2]{\{}{\}}{#1\delimsize\vert#2}
        \DeclarePairedDelimiterXPP\Prob[1]{P}(){}{#1}"""
    result = extract(rf"{preamble}\begin{{lemma}}{text}\end{{lemma}}")
    assert statements(result) == ([statement] if statement else [])


def test_a_macro_means_what_it_meant_at_that_place(extract):
    lemma = r"\begin{lemma}So $\x$ is zero.\end{lemma}"
    assert statements(extract(rf"\def\x{{a}}{lemma}\def\x{{b}}{lemma}")) == [
        "So $a$ is zero.",
        "So $b$ is zero.",
    ]


def test_the_papers_own_lists_and_displays_are_understood(extract):
    result = extract(r"""
        \def\be{\begin{equation}}\def\ee{\end{equation}} \newcommand{\G}{\ensuremath{G}\xspace}
        \newenvironment{parts}{\begin{list}{}{}}{\end{list}}
        \begin{lemma}For \G and \G-sets: \begin{parts}\item \be a=b. \ee\end{parts}\end{lemma}""")
    assert statements(result) == ["For $G$ and $G$-sets: (1) $$a=b.$$"]


@pytest.mark.parametrize(
    "macros",
    [r"\def\x{\x}", r"\def\x{\x\x}", r"\def\y#1{\y{#1#1}}\def\x{\y a}", r"\def\x#1;{#1}", r"\def\x{\@y}"],
)
def test_a_macro_that_cannot_be_expanded_costs_only_the_theorem_that_uses_it(extract, macros):
    result = extract(rf"{macros} $\x$ \begin{{lemma}}So $\x$ is zero.\end{{lemma}}{GOOD}")
    assert (len(result.theorems), result.left_out) == (1, {"a macro that cannot be expanded": 1})


def test_a_theorem_that_is_not_closed_costs_only_itself(extract):
    result = extract(r"\begin{theorem}All is well. " + GOOD)
    assert (statements(result), result.left_out) == (["All $x$ are even."], {"does not parse": 1})


def test_a_latin_1_paper_loses_only_the_statements_that_would_be_misread(extract):
    text = rf"\title{{On Hölder}} Für \begin{{lemma}}Hölder maps are maps.\end{{lemma}}{GOOD}"
    result = extract(text.encode("latin-1"))
    assert result.theorems == [Theorem("lemma-2", "All $x$ are even.", "notes")]
    assert result.left_out == {"not UTF-8": 1}


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_line_endings_and_a_byte_order_mark_change_nothing(extract, ending):
    assert statements(extract(f"\ufeff% a comment{ending}{GOOD}")) == ["All $x$ are even."]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "no theorem"),
        (r"\begin{theorem}Let $x be {odd.", "parses"),
        (GOOD.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_paper_that_gives_nothing_is_skipped_and_named(extract, content, words):
    result = extract(content)
    assert isinstance(result, SkippedSource)
    assert result.name.endswith("notes.tex")
    assert words in result.reason


@pytest.mark.parametrize(
    "piece",
    [
        *(
            r"\def\a{",
            r"\begin{",
            r"\title{",
            r"\newcommand{\a}[",
            r"\newtheorem{",
            r"\usepackage[",
            r"\verb|",
        ),
        *(r"\begin{verbatim}", r"\iffalse ", r"\begin{lemma}", r"\ignore{", r"\loop", r"\input{", " ", "{"),
    ],
)
def test_time_is_linear_in_text_that_never_closes(extract, piece):
    text = GOOD + r"\def\ignore#1{}\def\loop{\begin{lemma}\loop\loop}" + piece * (100_000 // len(piece))
    start = time.process_time()
    assert len(extract(text).theorems) == 1
    assert time.process_time() - start < 2


def test_a_source_travels_and_its_digest_follows_its_content(write):
    folder = write({"a/notes.tex": GOOD, "b/notes.tex": GOOD, "c/notes.tex": BAD})
    first, moved, changed = (next(read_sources([str(folder / name / "notes.tex")])) for name in "abc")
    assert isinstance(first, TheoremSource)
    assert theorems_in(pickle.loads(pickle.dumps(first))) == theorems_in(first)
    assert first.digest == moved.digest != changed.digest


def test_the_public_theorems_are_nearly_all_kept(public_data, read):
    theorems, skipped = read(public_data / "theorems")
    assert not skipped
    assert len(theorems) >= 255
    assert {theorem.title for theorem in theorems if theorem.paper} == {"Fields"}
    for words in ("rove that", "how that", r"\ref", r"\label", r"\item", r"\begin{enum"):
        assert not [theorem for theorem in theorems if words in theorem.statement]
