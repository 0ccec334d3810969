"""Data sets on the Hugging Face Hub, and the short names of well-known ones."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.data.formats import Row
from sampling.records.errors import UsageError

NAMED: Mapping[str, str] = {
    "aime24": "HuggingFaceH4/aime_2024",
    "aime25": "yentinglin/aime_2025:default",
    "aime26": "MathArena/aime_2026",
    "amc23": "math-ai/amc23",
    "math500": "HuggingFaceH4/MATH-500",
    "olympiadbench": "Hothan/OlympiadBench:OE_TO_maths_en_COMP",
    "gpqa-diamond": "Idavidrein/gpqa:gpqa_diamond",
    "gsm8k": "openai/gsm8k:main",
    "arc-challenge": "allenai/ai2_arc:ARC-Challenge",
    "arc-easy": "allenai/ai2_arc:ARC-Easy",
    "hellaswag": "Rowan/hellaswag",
    "mmlu": "cais/mmlu:all",
    "winogrande": "allenai/winogrande:winogrande_xl",
    "deepscaler": "agentica-org/DeepScaleR-Preview-Dataset",
    "brokenarxiv-training": "MathArena/brokenarxiv-training",
    "brokenarxiv-0426": "MathArena/brokenarxiv-0426",
    "brokenarxiv-0526": "MathArena/brokenarxiv-0526",
}
_TEST_HAS_NO_GOLDS = ("hellaswag", "winogrande")
HUB_NAME = re.compile(
    r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>[^:]+))?(?P<parts>(?::[\w.-]*){0,2})"
)
_USUAL_SPLIT = re.compile(r"(?:train|test|val|valid|validation|dev|eval)(?:$|[_.-])")


def read_hub(name: str, preferred_split: str) -> list[Row]:
    """The rows of `owner/name[@revision][:config][:split]`, or of a short name with an optional `:split`."""
    short, _, split = name.partition(":")
    match = HUB_NAME.fullmatch(NAMED.get(short, name))
    assert match
    parts = match["parts"].split(":")[1:]
    if short not in NAMED:
        has_split = len(parts) == 2 or (parts and _USUAL_SPLIT.match(parts[0]))
        split = parts.pop() if has_split else ""
    if short in _TEST_HAS_NO_GOLDS and preferred_split == "test":
        preferred_split = "validation"
    splits = _download(name, match["repository"], "".join(parts) or None, match["revision"])
    form = f"{name}:SPLIT" if parts or short in NAMED else f"{name}::SPLIT"
    chosen = split or choose_split(name, list(splits), preferred_split, form)
    if chosen not in splits:
        raise UsageError(f"{name}: there is no split {chosen!r}. Choose from {', '.join(splits)}.")
    if not len(splits[chosen]):
        raise UsageError(f"{name} has no rows in its split {chosen}. Choose another.")
    # As Arrow, so that images and sound are not decoded.
    rows = (row for table in splits[chosen].with_format("arrow").iter(1024) for row in table.to_pylist())
    return [Row(f"row {number}", row) for number, row in enumerate(rows, start=1)]


def choose_split(name: str, splits: Sequence[str], preferred: str, form: str) -> str:
    """The preferred split, or else the only one."""
    if preferred not in splits and len(splits) != 1:
        raise UsageError(f"{name} holds the splits {', '.join(splits)}. Name one, as in {form}.")
    return preferred if preferred in splits else splits[0]


def _download(name: str, repository: str, config: str | None, revision: str | None) -> Any:
    import datasets

    try:
        splits = datasets.load_dataset(repository, config, revision=revision)
        first = next(iter(splits.values()))
        if first.info.builder_name != "csv":
            return splits
        # Left to itself, the library reads 007 as 7, and None or NA as a missing value.
        as_text = datasets.Features({column: datasets.Value("string") for column in first.column_names})
        return datasets.load_dataset(
            repository, config, revision=revision, features=as_text, keep_default_na=False
        )
    except Exception as error:  # the library, the hub's client and their readers each have their own
        reason = " ".join(str(error).split())[:400] or type(error).__name__
        raise UsageError(
            f"{name} is no file here, and the hub's {repository} cannot be loaded: {reason}\n"
            "Check the name, which is written owner/name[:config][:split]. A gated set needs HF_TOKEN. "
            "Without a connection, give a local copy."
        ) from error
