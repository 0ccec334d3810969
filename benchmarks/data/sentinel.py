"""The sentinel: the same 498 items of four benchmarks, wherever they are read from.

`sentinel.yaml` has their keys. Of each benchmark, or each of MMLU's subjects, they are the lowest ones.
"""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

from ruamel.yaml import YAML

from benchmarks.data.likelihood import read_options
from benchmarks.data.sources import SENTINEL
from sampling.records.errors import UsageError
from sampling.records.problem import Problem

_PARTS = {
    "arc": "arc-challenge:validation",
    "hellaswag": "hellaswag:validation",
    "mmlu": "mmlu:validation",
    "winogrande": "winogrande:validation",
}


def read_sentinel(source: str) -> list[Problem]:
    """`source` is the name, or a folder of copies. The parts take turns, so that a limit keeps the mix."""
    keys = YAML(typ="safe").load(Path(__file__).with_name("sentinel.yaml"))
    placed = []
    for part, name in _PARTS.items():
        own, wanted = name if source == SENTINEL else str(_copy(Path(source), part)), keys[part].split()
        found = {key_of(part, problem): problem for problem in read_options(own, part)}
        if lacking := set(wanted) - found.keys():
            raise UsageError(
                f"{own} lacks {len(lacking)} of the sentinel's {len(wanted)} items. Give it all of {name}."
            )
        for place, key in enumerate(wanted):
            placed.append((place, replace(found[key], id=f"{part}-{key}", group=f"{part}-{key}")))
    return [problem for _, problem in sorted(placed, key=lambda pair: pair[0])]


def key_of(part: str, problem: Problem) -> str:
    """From the set's own id, or else from the letters and digits, which no copy's spacing changes."""
    if part == "arc":
        identity = problem.id
    elif part == "hellaswag":
        identity = f"{problem.meta.get('source_id')} {problem.meta.get('ind')}"
    else:
        identity = re.sub(r"[^A-Za-z0-9]", "", "".join(problem.options[0]))
    return hashlib.sha256(identity.encode()).hexdigest()[:10]


def _copy(folder: Path, part: str) -> Path:
    copies = [path for path in folder.glob("*") if part in re.split(r"[^a-z]+", path.name.lower())]
    if len(copies) != 1:
        raise UsageError(
            f"The sentinel needs a folder with one copy of each of {', '.join(_PARTS.values())}. In "
            f"{folder}, {len(copies)} names have the word {part}."
        )
    return next((own for split in ("val", "validation") if (own := copies[0] / split).is_dir()), copies[0])
