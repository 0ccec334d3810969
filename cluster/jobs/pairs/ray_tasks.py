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
import rewards.math
from benchmarks.claims.pairs.drafts import draft_source
from benchmarks.claims.theorems.types import SkippedSource, TheoremSource
from sampling.run.caches import ResponseCache

_TASKS_PER_CPU = 4


def draft_in_parallel(
    sources: Iterable[TheoremSource | SkippedSource], results: ResponseCache
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each source's name with its `draft_source` result, in order. Few are held at a time."""
    task, pending = ray.remote(draft_source), deque[tuple[TheoremSource | SkippedSource, Any]]()
    for source in sources:
        cached = (
            {"skipped": source.reason}
            if isinstance(source, SkippedSource)
            else results.get(_cache_key(source))
        )
        pending.append((source, cached or task.remote(source)))
        if len(pending) > _TASKS_PER_CPU * ray.cluster_resources().get("CPU", 1):
            yield _collect(*pending.popleft(), results)
    while pending:
        yield _collect(*pending.popleft(), results)


def _collect(
    source: TheoremSource | SkippedSource, result: Any, results: ResponseCache
) -> tuple[str, dict[str, Any]]:
    """Wait for a source's task if it has one, and cache the result."""
    if isinstance(source, TheoremSource) and isinstance(result, ray.ObjectRef):
        try:
            result = ray.get(result)
        except (RayTaskError, WorkerCrashedError) as error:  # one paper must not end a job of thousands
            return source.name, {"skipped": f"Working on it failed: {getattr(error, 'cause', error)!r:.200}"}
        results.put(_cache_key(source), result)
    return source.name, result


def _cache_key(source: TheoremSource) -> list[str]:
    return [source.digest, _code_digest()]


@cache
def _code_digest() -> str:
    """Hash the code that drafts depend on, so that drafts made by other code are not reused."""
    folders = (Path(package.__path__[0]) for package in (benchmarks.claims, rewards.math))
    files = sorted(file for folder in folders for file in folder.rglob("*.*"))
    texts = (file.read_bytes() for file in files if file.suffix == ".py" or file.name == "lexicon.yaml")
    return hashlib.sha256(b"".join(texts)).hexdigest()
