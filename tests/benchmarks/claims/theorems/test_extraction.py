import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.claims.theorems.extraction import statement_of
from benchmarks.claims.theorems.types import UnusableStatementError

OUTSIDE = "refers to something outside it"
TASK = "a task or a question"


def reason(latex, **options):
    with pytest.raises(UnusableStatementError) as caught:
        statement_of(latex, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("latex", "statement"),
    [
        (r"If \(x>0\), then \[ x^2>0. \]", "If $x>0$, then $$x^2>0.$$"),
        (r"We have \begin{equation}\label{e} a=b \tag{*}\end{equation}", "We have $$a=b.$$"),
        (
            r"We have \begin{align*} a&=b,\nonumber\\[2pt] c&=d.\\ \end{align*}",
            r"We have $$\begin{aligned} a&=b,\\ c&=d. \end{aligned}$$",
        ),
        (r"So \begin{eqnarray}a&<&b\end{eqnarray}", r"So $$\begin{aligned} a&<b \end{aligned}.$$"),
        (r"So \begin{multline}a=\\ b.\end{multline}", "So $$a= b.$$"),
        (
            r"So \begin{equation}\begin{split}a&=b\end{split}\end{equation} always",
            r"So $$\begin{aligned} a&=b \end{aligned}$$ always.",
        ),
        (r"So $$f=0\quad\mbox{if $x>0$, 5\%}$$ holds", r"So $$f=0\quad\text{if }x>0\text{, 5\%}$$ holds."),
        (r"If $x=1,$ then $\left\{y\right.$ is $2 .$", r"If $x=1$, then $\left\{y\right.$ is $2$."),
        (r"The set $A$$B$ costs \$5.", r"The set $A$ $B$ costs \$5."),
        (r"So $a+$ $b$ $=c$.", "So $a+ b =c$."),
        (r"A {\em nice} \textbf{group}\footnote{See \ref{a}.} is~finite.", "A nice group is finite."),
        (r"Erd\H{o}s--R\'enyi and Gau\ss{} graphs are ``big''.", "Erdős–Rényi and Gauß graphs are “big”."),
        (r"{\rm (Smith \cite[p.~3]{s})}. Each $G$ is free~\cite{t}.", "Each $G$ is free."),
        (r"\textup{(Main bound)} Each $G$ is free.", "Each $G$ is free."),
        (r"Each $G$ is free (Algebra, Definition \ref{d}).", "Each $G$ is free."),
        (
            r"So $f$ \begin{itemize}\item is flat, \item is open.\end{itemize}",
            "So $f$ (1) is flat, (2) is open.",
        ),
        (r"An \'etale {\v C}ech cover is na\"{\i}ve\dots", "An étale Čech cover is naïve…"),
        (
            r"Say \begin{equation}\label{e}a=b.\end{equation} Then \eqref{e} has a root.",
            r"Say $$a=b \qquad (\ast).$$ Then $(\ast)$ has a root.",
        ),
        (r"So \[\resizebox{3cm}{!}{$a=b$}\]", "So $$a=b.$$"),
        (r"Let $u$ solve \[u=0\] Then $u$ is small.", "Let $u$ solve $$u=0.$$ Then $u$ is small."),
        (r"Each $G$ is free, see Section \ref{d}.", "Each $G$ is free."),
        (r"\begin{slogan}Short.\end{slogan} \textcolor{red}{All} $x$ are even.", "All $x$ are even."),
        (r"Each \ensuremath{G} has $\ensuremath{n}\le\hspace{1em}n$.", r"Each $G$ has $n\le n$."),
        (
            r"Both: \begin{itemize}\itemsep=0pt\item $a$ \begin{enumerate}\item $b$\end{enumerate}"
            r"\item[--] $c$.\end{itemize}",
            "Both: (1) $a$ (a) $b$ (2) $c$.",
        ),
        (
            r"Say \begin{enumerate}[(i)]\item\label{a} $a$, \item $b$.\end{enumerate} Then (\ref{a}) holds.",
            "Say (1) $a$, (2) $b$. Then (1) holds.",
        ),
        (
            r"Say \begin{enumerate}\item $a$, \item $b$.\end{enumerate} Then (i) implies (ii).",
            "Say (i) $a$, (ii) $b$. Then (i) implies (ii).",
        ),
        (
            r"Say \begin{itemize}\item[(H1)] $a$.\end{itemize} Under (H1), $b$.",
            "Say (H1) $a$. Under (H1), $b$.",
        ),
    ],
)
def test_latex_becomes_words_and_dollars(latex, statement):
    assert statement_of(latex) == statement


@pytest.mark.parametrize(
    "statement",
    [
        "The set $S$ is bounded above.",
        "The primes above $p$ are bounded from above, and below.",
        "The maps $f$ and $g$ are compatible and give a functor.",
        "The functions $f_i$ verify $f_i>0$.",
        "The points $a$, $b$ determine a line, and we conclude that it is unique.",
        "Let $f$ be smooth. The following hold: (1) $f>0$; (2) $f<1$. Conditions (1) and (2) are sharp.",
        "Give $X$ the discrete topology. Then it is normal.",
        "(Assuming GRH) Every $n$ is small.",
        "Let $G$ be finite; then it is periodic.",
        "Every $G$ satisfies the same conditions as its subgroups.",
    ],
)
def test_a_claim_that_stands_alone_is_kept_as_it_is(statement):
    assert statement_of(statement) == statement


@pytest.mark.parametrize(
    ("latex", "why"),
    [
        (r"In Situation \ref{s} the map is onto.", OUTSIDE),
        (r"The map (\ref{equation-a}) is onto.", OUTSIDE),
        (r"If $u$ solves \eqref{e}, then $u>0$.", OUTSIDE),
        (r"If $f$ is regular (Assumption \ref{a}), then $f>0$.", OUTSIDE),
        (r"So $$a\overset{\text{\ref{x}}}{=}b$$ holds.", OUTSIDE),
        (r"The bound of \cite{x} is sharp.", OUTSIDE),
        ("With $f$ as above, $f>0$.", OUTSIDE),
        ("The functor above is exact.", OUTSIDE),
        ("Under the same assumptions, $f>0$.", OUTSIDE),
        ("Assume (H1) and (H2). Then $f>0$.", OUTSIDE),
        ("The constant in Theorem 1.2 is sharp.", OUTSIDE),
        ("Every solution of (2.3) is smooth.", OUTSIDE),
        ("Moreover, $f>0$.", OUTSIDE),
        (r"The square $$\xymatrix{A\ar[r]&B}$$ commutes.", "a diagram or table"),
        (r"The square \[\begin{tikzcd}A\end{tikzcd}\] commutes.", "a diagram or table"),
        ("There is a point $a$ such that", "cut off"),
        ("The following are equivalent:", "cut off"),
        ("Let $G$ be a group. Suppose $G$ is finite.", "cut off"),
        ("Every $x is even.", "does not parse"),
        ("Every $x$ is} even.", "does not parse"),
        ("Every $x^{2$ is even.", "does not parse"),
        ("We have $\frac12<1$.", "does not parse"),
        (r"Every \'\frac is \textbackslash.", "an unknown command outside maths"),
        (r"Every \mystery{x} is even.", "an unknown command outside maths"),
        ("Every H\ufffdlder map is continuous.", "not UTF-8"),
        ("Every HÃ¶lder map is continuous.", "not UTF-8"),
        ("All is " + "very " * 500 + "well.", "too long"),
        ("theorem a (x : ℕ) : x = x :=", "a formal statement"),
        (r"\label{a}", "no statement"),
    ],
    ids=lambda value: value[:40],
)
def test_a_statement_that_cannot_stand_alone_is_left_out(latex, why):
    assert reason(latex) == why


@pytest.mark.parametrize(
    ("exercise", "claim"),
    [
        ("Prove that every $G$ is free", "Every $G$ is free."),
        ("If $a>0$, show that $b>0$.", "If $a>0$, then $b>0$."),
        ("If $a>0$ prove $b$ is even.", "If $a>0$, then $b$ is even."),
        ("If $a>0$, then show that $b>0$.", "If $a>0$, then $b>0$."),
        ("If $a>0$, prove that if $b>0$ then $c>0$.", "Suppose that $a>0$. If $b>0$ then $c>0$."),
        ("For all odd $n$ show that $n>0$.", "For all odd $n$, $n>0$."),
        ("Given $a$ and $b$, verify that $a<b$.", "Given $a$ and $b$, $a<b$."),
        ("Let $a>0$. Show there exists $b<a$.", "Let $a>0$. Then there exists $b<a$."),
        ("Suppose $a>0$, and prove that $b>0$.", "Suppose $a>0$. Then $b>0$."),
        ("Let $$a=1$$ Prove that $a>0$.", "Let $$a=1.$$ Then $a>0$."),
        ("Show that $a>0$, and that $b>0$ and deduce that $c>0$.", "$a>0$, and $b>0$ and $c>0$."),
        ("Show that all is well, and use this to prove that $a>0$.", "All is well, and $a>0$."),
        ("Prove Euler's theorem, namely, that $a=b$.", "$a=b$."),
        ("Prove by induction on $n$ that $n<2^n$.", "$n<2^n$."),
        ("Use Exercise 3 to show that all rings are sets.", "All rings are sets."),
        ("Prove the following: all rings are sets.", "All rings are sets."),
        ("Prove the inequality $a<b$ for $a<0<b$.", "$a<b$ for $a<0<b$."),
        ("Show that $G$ is free (do not assume $G$ is finite). Hint: count.", "$G$ is free."),
        ("Show that $G$ is free. Assume $G$ is finite.", "Assume $G$ is finite. $G$ is free."),
        ("Show that $G$ is free. Is the converse true?", "$G$ is free."),
        ("(a) Prove that $a>0$. (b) Show that all $b$ are odd.", "(a) $a>0$. (b) All $b$ are odd."),
        ("**Problem 3.** Show that x + 1 > x.", "x + 1 > x."),
        ("50% of {1, 2} is odd, and f ~ g.", "50% of {1, 2} is odd, and f ~ g."),
        ("A TV show, which has 3 hosts, has a host.", "A TV show, which has 3 hosts, has a host."),
    ],
)
def test_an_exercise_becomes_a_claim(exercise, claim):
    assert statement_of(exercise, plain=True) == claim


@pytest.mark.parametrize(
    "task",
    [
        "Find all $x$ with $x^2=1$.",
        "Give an example of a ring with no unit.",
        "Let $a>0$. Find $c$ with $c>a$. Prove that $c>0$.",
        "If $a=2$, compute $a^2$.",
        "How many primes are even?",
        "Prove the converse.",
        "Your task is to show that $a>0$.",
        "Prove the Schwarz inequality for $n=2$.",
    ],
)
def test_a_task_is_no_claim(task):
    assert reason(task, plain=True) == TASK


@pytest.mark.parametrize(
    "question",
    [
        "Prove or disprove that 7 is prime.",
        "Prove or give a counterexample: 7 is prime.",
        "Is it true that 7 is prime?",
        "True or false: 7 is prime.",
    ],
)
def test_an_open_question_is_a_claim_only_where_it_is_known_to_be_true(question):
    assert statement_of(question, plain=True, known_true=True) == "7 is prime."
    assert reason(question, plain=True) == "not proved"


PIECES = (
    r"$ $$ \( \) \[ \] { } [ ] \ \\ % . , x $x$ $y.$ \item \label{a} \ref{a} \cite \text \emph \' \ensuremath"
    r" \begin{enumerate} \end{enumerate} \begin{align} \end{align} \footnote Prove that If Let is (a) Assume"
)


@given(st.randoms(use_true_random=True), st.booleans())
def test_any_text_gives_a_reason_or_a_statement_with_only_maths_in_latex(random, plain):
    for _ in range(12):
        pieces = random.choices([*PIECES.split(), *" " * 9], k=random.randrange(8))
        try:
            statement = statement_of("All of " + "".join(pieces), plain)
        except UnusableStatementError:
            continue
        words = re.sub(r"(\$\$?)(?:\\.|[^$\\])+\1", "", statement.replace(r"\$", ""))
        assert not re.search("[$\\\\\ue000-\U0010ffff]", words), statement
