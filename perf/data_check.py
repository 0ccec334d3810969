"""Times `data check` of 100,000 rows against 10,000, and counts the planted copies that it finds.

python -m perf.data_check [--rows N] [--against N] [--kinds prose templated]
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
from itertools import accumulate, islice
from pathlib import Path
from string import ascii_lowercase

from benchmarks.data.writing import write_rows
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


def claims(rows: int, against: int, generator: random.Random) -> tuple[Rows, Rows]:
    """The demo's claims."""
    return list(map(as_row, generate("claims", rows))), list(map(as_row, generate("claims-heldout", against)))


KINDS: dict[str, Callable[[int, int, random.Random], tuple[Rows, Rows]]] = {
    kind.__name__: kind for kind in (prose, templated, claims)
}


def disguised(text: str, generator: random.Random) -> str:
    """In other case and spacing, and where it is long, with a preface and one word changed."""
    words = text.upper().split()
    if len(words) > 20:
        words[generator.choice([at for at, word in enumerate(words) if word.isalpha()])] = "then"
        words.insert(0, "Problem:")
    return "  ".join(words)


def measure(kind: str, rows: int, against: int, folder: Path) -> str:
    generator = random.Random(0)
    train, test = KINDS[kind](rows, against, generator)
    planted = set(generator.sample(range(against), PLANTED))
    for at, row in zip(sorted(planted), generator.sample(train, PLANTED), strict=True):
        test[at] |= {"prompt": disguised(row["prompt"], generator), "gold": row["gold"]}
    write_rows(train, folder / "train.jsonl")
    write_rows([row | {"id": at} for at, row in enumerate(test)], folder / "test.jsonl")
    del train, test  # a child starts with its parent's peak

    command = ["data", "check", folder / "train.jsonl", "--against", folder / "test.jsonl", "--json"]
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "cluster", *command], stdout=subprocess.PIPE)
    printed = child.stdout.read()
    usage = os.wait4(child.pid, 0)[2]
    seconds = time.perf_counter() - start
    found = {int(overlap["id"]) for overlap in json.loads(printed)["overlap"]}
    return (
        f"| {kind} | {(folder / 'train.jsonl').stat().st_size / 1e6:.0f} | {seconds:.1f} | "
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
