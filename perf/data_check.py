"""Times `data check` of 100,000 rows against 10,000, and counts the planted copies that it finds.

python -m perf.data_check [--rows N] [--against N] [--kinds prose verl templated comparisons]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import accumulate, islice
from pathlib import Path
from string import ascii_lowercase

from benchmarks.data.writers import write_rows
from benchmarks.generated import as_row, generate

PLANTED = 200
Rows = list[dict]


def prose(rows: int, against: int, generator: random.Random) -> tuple[Rows, Rows]:
    """Matched pairs of about 600 characters, in made-up words that are as skewed as English ones."""
    words = ["".join(generator.choices(ascii_lowercase, k=2 + min(n // 20, 6))) for n in range(20_000)]
    words += map(str, range(100))
    weights = list(accumulate([*(1 / rank for rank in range(1, 20_001)), *[0.005] * 100]))

    def claims(name: str) -> Iterator[dict]:
        for number in range(rows):
            text = generator.choices(words, cum_weights=weights, k=generator.randint(40, 160))
            for gold in generator.sample([True, False], 2):
                text[generator.randrange(len(text))] = generator.choice(words)
                yield {"prompt": " ".join(text) + ".", "gold": gold, "group": f"{name}{number}"}

    return list(islice(claims("train"), rows)), list(islice(claims("test"), against))


def verl(rows: int, against: int, generator: random.Random) -> tuple[Rows, Rows]:
    """Such prose with a distinct LaTeX gold for each row. It is saved by `in_verls_layout`."""

    def problems(claims: Rows) -> Rows:
        golds = (rf"\frac{{\sqrt{{{generator.randrange(10**6)}}}}}{{7}}" for _ in claims)
        return [{"prompt": row["prompt"], "gold": gold} for row, gold in zip(claims, golds, strict=True)]

    train, test = prose(2 * rows, 2 * against, generator)
    return problems(train[::2]), problems(test[::2])


def in_verls_layout(row: dict, index: int) -> dict:
    """A chat that asks for a box, with a worked solution of twice its length."""
    content = row["prompt"] + r" Think step by step, and put the final answer in \boxed{}."
    return {
        "data_source": "perf",
        "prompt": [{"role": "user", "content": content}],
        "reward_model": {"style": "rule", "ground_truth": row["gold"]},
        "extra_info": {"index": index, "split": "train", "solution": 2 * row["prompt"]},
    }


def templated(rows: int, against: int, generator: random.Random) -> tuple[Rows, Rows]:
    """One word problem with other numbers each time, so that every row is like every other."""
    text = (
        "A warehouse starts the week with {} crates. On Monday it receives {} more, and on Tuesday it ships "
        "{} of them to a shop across town. How many crates does the warehouse hold on Wednesday morning?"
    )
    numbers = [
        (1000 + n // 810_000, 100 + n // 900 % 900, 100 + n % 900)
        for n in generator.sample(range(10**8), rows + against)
    ]
    every = [{"prompt": text.format(a, b, c), "gold": a + b - c} for a, b, c in numbers]
    return every[:rows], every[rows:]


def comparisons(rows: int, against: int, generator: random.Random) -> tuple[Rows, Rows]:
    """The demo's claims."""
    return list(map(as_row, generate("comparisons", rows))), list(
        map(as_row, generate("comparisons-heldout", against))
    )


KINDS: dict[str, Callable[[int, int, random.Random], tuple[Rows, Rows]]] = {
    kind.__name__: kind for kind in (prose, verl, templated, comparisons)
}


def disguised(text: str, generator: random.Random) -> str:
    """In other case and spacing, and where it is long, with a preface and one word changed."""
    words = text.upper().split()
    if len(words) > 20:
        words[generator.choice([at for at, word in enumerate(words) if word.isalpha()])] = "then"
        words.insert(0, "Problem:")
    return "  ".join(words)


def write_files(kind: str, rows: int, against: int, folder: Path) -> tuple[Path, set[int]]:
    """The training file, which has test.jsonl beside it, and the ids of the copies planted in that."""
    generator = random.Random(0)
    train, test = KINDS[kind](rows, against, generator)
    planted = set(generator.sample(range(against), PLANTED))
    for at, row in zip(sorted(planted), generator.sample(train, PLANTED), strict=True):
        test[at] |= {"prompt": disguised(row["prompt"], generator), "gold": row["gold"]}
    path = folder / ("train.parquet" if kind == "verl" else "train.jsonl")
    write_rows(list(map(in_verls_layout, train, range(rows))) if kind == "verl" else train, path)
    write_rows([row | {"id": at} for at, row in enumerate(test)], folder / "test.jsonl")
    return path, planted


def measure(kind: str, rows: int, against: int, folder: Path) -> str:
    """The whole command, from its start to its exit."""
    with ProcessPoolExecutor(1) as writer:  # a child's peak memory starts at its parent's
        train, planted = writer.submit(write_files, kind, rows, against, folder).result()
    command = ["data", "check", train, "--against", folder / "test.jsonl", "--json"]
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "cluster", *command], stdout=subprocess.PIPE)
    printed = child.stdout.read()
    usage = os.wait4(child.pid, 0)[2]
    seconds = time.perf_counter() - start
    found = {int(overlap["id"]) for overlap in json.loads(printed)["overlap"]}
    return (
        f"| {kind} | {train.stat().st_size / 1e6:.0f} | {seconds:.1f} | "
        f"{usage.ru_utime + usage.ru_stime:.1f} | {usage.ru_maxrss / 2**10:.0f} | "
        f"{len(found & planted)} of {PLANTED} | {len(found - planted)} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--against", type=int, default=10_000)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    options = parser.parse_args()
    print("| Rows | MB | Seconds | CPU seconds | Peak MiB | Copies found | False alarms |")
    print("|---|---|---|---|---|---|---|")
    for kind in options.kinds:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(kind, options.rows, options.against, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
