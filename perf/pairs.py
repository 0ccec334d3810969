"""Speed and memory of `pairs` with no model, on ever more papers.

python -m perf.pairs [--papers 20 200] [--paper FILE.tex]

The papers are made up, with 40 theorems among 60 kB of proofs each, and a third of the theorems can be
computed. With --paper they are copies of that file. Every copy has other letters, so none is a repeat.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import psutil

THEOREMS = [
    r"Let $X$ be a compact metric space of dimension {a}, and let $f \colon X \to \R$ be a continuous map "
    r"with $\|f\| \le {b}$. Then $f$ is bounded, and $\int_X f^2 \, d\mu \le {c} \mu(X)$.",
    r"Let $G$ be a finite solvable group with {a} generators. If $H$ is a normal subgroup of index {b} and "
    r"$|G| > {c}$, then there exists a subgroup $K$ such that $G = HK$ and $H \cap K$ is abelian.",
    r"For every graph $G$ on $n \ge {a}$ vertices there exists a partition $P$ such that "
    r"\begin{{equation}} e(P) \ge \frac{{e(G)}}{{2}} + \frac{{n - {b}}}{{{c}}}. \end{{equation}}",
    r"Let $E/F$ be a Galois extension of degree at most {a}, unramified at {b} and {c}. The following are "
    r"equivalent: \begin{{enumerate}} \item $E/k$ is normal, \item $[E : k] = [E : F]^2$. \end{{enumerate}}",
    r"For all real numbers $x$ and $y$ we have $x^2 + {aa} y^2 + {b} \ge {twice} xy$.",
    r"For every positive integer $n$, $\sum_{{k=1}}^{{n}} ({twice} k + {b}) = {a} n (n + 1) + {b} n$.",
]
PROOF = (
    r"We apply the previous lemma to $\varphi_i \circ \psi^{-1}$ and sum over all $i \in I$, as in \cite{a}. "
    * 15
)


def synthetic_paper(generator: random.Random) -> str:
    """Return the LaTeX of a paper with 40 theorems, whose constants are random."""
    parts = [r"\documentclass{amsart}\newcommand{\R}{\mathbb{R}}\newtheorem{thm}{Theorem}\begin{document}"]
    for number in range(40):
        a, b, c = (generator.randint(2, 999) for _ in range(3))
        statement = THEOREMS[number % len(THEOREMS)].format(a=a, b=b, c=c, aa=a * a, twice=2 * a)
        parts.append(f"\\begin{{thm}}\n{statement}\n\\end{{thm}}\n\\begin{{proof}}\n{PROOF}\n\\end{{proof}}")
    return "\n\n".join([*parts, r"\end{document}"])


def relettered(text: str, generator: random.Random) -> str:
    """Permute the capital letters in the paper's formulas, so that its theorems are new."""
    capitals = "ABDEFGHJKLMNPRSTUVWXYZ"
    new = dict(zip(capitals, generator.sample(capitals, len(capitals)), strict=True))
    return re.sub(
        r"\$[^$]+\$", lambda m: re.sub(r"(?<![\\\w{])[A-Z]\b", lambda c: new.get(c[0], c[0]), m[0]), text
    )


def write_archives(folder: Path, papers: int, paper: Path | None) -> None:
    """Write this many archives named as arXiv's are: copies of `paper`, or synthetic ones."""
    generator = random.Random(0)
    for number in range(papers):
        text = (relettered(paper.read_text(), generator) if paper else synthetic_paper(generator)).encode()
        with tarfile.open(folder / f"2501.{number:05}.tar.gz", "w:gz") as archive:
            member = tarfile.TarInfo("main.tex")
            member.size = len(text)
            archive.addfile(member, BytesIO(text))


def measure(papers: int, paper: Path | None, folder: Path) -> tuple[int, float, float, float]:
    """Return the theorems, the seconds to exit, and the peak MiB of the driver and its largest worker."""
    sources = folder / "papers"
    sources.mkdir()
    write_archives(sources, papers, paper)
    command = ["pairs", sources, "--out", folder / "pairs.jsonl", "--keep-unverified"]
    start, driver, worker = time.perf_counter(), 0, 0
    child = psutil.Popen([sys.executable, "-m", "cluster", *command], stdout=subprocess.DEVNULL)
    while child.poll() is None:
        with suppress(psutil.Error):
            driver = max(driver, child.memory_info().rss)
            workers = (
                process for process in child.children(recursive=True) if process.name().startswith("ray::")
            )
            worker = max([worker, *(process.memory_info().rss for process in workers)])
        time.sleep(0.5)
    seconds = time.perf_counter() - start
    theorems = json.loads((folder / "pairs.jsonl.card.json").read_text())["theorems"]
    return theorems, seconds, driver / 2**20, worker / 2**20


def main() -> None:
    """Print a Markdown table with a row for each number of papers."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--papers", type=int, nargs="+", default=[100, 500])
    parser.add_argument("--paper", type=Path)
    options = parser.parse_args()
    print("| Theorems | Seconds | Theorems a second | Driver MiB | Worker MiB | Driver, over the first row |")
    print("|---|---|---|---|---|---|")
    first = None
    for papers in options.papers:
        with tempfile.TemporaryDirectory() as folder:
            theorems, seconds, driver, worker = measure(papers, options.paper, Path(folder))
        first = first or driver
        print(
            f"| {theorems:,} | {seconds:.0f} | {theorems / seconds:.0f} | {driver:.0f} | {worker:.0f} | "
            f"{driver / first:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
