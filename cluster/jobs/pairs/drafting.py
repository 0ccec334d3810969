"""Parsing sources and running the rules on them, as Ray tasks. The driver only reads the files."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayTaskError, WorkerCrashedError

import benchmarks.claims
from benchmarks.claims.pairs.drafts import drafted
from benchmarks.claims.theorems.source import Source
from benchmarks.claims.theorems.theorem import Skipped
from sampling.run.memo import ResponseCache

_AHEAD = 4  # for each CPU


def drafting(
    sources: Iterable[Source | Skipped], memo: ResponseCache
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each source's name with what `drafted` gives, in order. Only a few are held at a time."""
    task, coming = ray.remote(drafted), deque[tuple[Source | Skipped, Any]]()
    for source in sources:
        known = {"skipped": source.reason} if isinstance(source, Skipped) else memo.get(_key(source))
        coming.append((source, known or task.remote(source)))
        if len(coming) > _AHEAD * ray.cluster_resources().get("CPU", 1):
            yield _finished(*coming.popleft(), memo)
    while coming:
        yield _finished(*coming.popleft(), memo)


def _finished(source: Source | Skipped, result: Any, memo: ResponseCache) -> tuple[str, dict[str, Any]]:
    if isinstance(source, Source) and isinstance(result, ray.ObjectRef):
        try:
            result = ray.get(result)
        except (RayTaskError, WorkerCrashedError) as error:  # one paper must not end a job of thousands
            return source.name, {"skipped": f"Working on it failed: {getattr(error, 'cause', error)!r:.200}"}
        memo.put(_key(source), result)
    return source.name, result


def _key(source: Source) -> list[str]:
    return [source.digest, _code()]


@cache
def _code() -> str:
    """Drafts from other rules than today's are not reused."""
    files = sorted(Path(benchmarks.claims.__file__).parent.rglob("*.*"))
    texts = (file.read_bytes() for file in files if file.suffix == ".py" or file.name == "lexicon.yaml")
    return hashlib.sha256(b"".join(texts)).hexdigest()
