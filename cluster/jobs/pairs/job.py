"""The `pairs` job: draft every source, then choose, check and write the pairs, and last the data card."""

import asyncio
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.claims import pairs as package
from benchmarks.claims.graph import read_graph
from benchmarks.claims.pairs.card import DataCard, as_markdown, headlines
from benchmarks.claims.pairs.cues import without_cues
from benchmarks.claims.pairs.drafts import DraftStore, TheoremDraft
from benchmarks.claims.pairs.pair import COLUMNS, TheoremPair
from benchmarks.claims.pairs.reviewer import CUT_OFF
from benchmarks.claims.pairs.selection import NO_EVIDENCE, PairingMethod, PairSelector
from benchmarks.claims.theorems.papers import CARD_SUFFIX
from benchmarks.claims.theorems.sources import check_sources, read_sources
from benchmarks.claims.theorems.types import SkippedSource
from benchmarks.data.rows import batched, iter_rows
from benchmarks.data.writers import check_writable, write_rows
from cluster.jobs.model_clients import check_model_clients, writers_and_reviewers
from cluster.jobs.outputs import local_output
from cluster.jobs.progress import counting
from cluster.launch.session import ray_session
from cluster.recipes.model_clients import ReviewerConfig, WriterConfig
from cluster.recipes.schema import Recipe
from sampling.records.errors import UsageError
from sampling.run.caches import ResponseCache
from sampling.run.files import write_whole
from sampling.run.outputs import Outputs

_log = logging.getLogger(__name__)

GRAPH = Path(package.__file__).with_name("graph.yaml")
T = TypeVar("T")

_SELECTION_BATCH = 256  # theorems that the models work on
_FILTER_BATCH = 2000  # pairs
_PROMPT_TOKENS = 3072
_ROLES = ("writer", "reviewer")


@dataclass(frozen=True)
class PairsOptions:
    """The options of `retainrl pairs` that are not recipe keys."""

    sources: Sequence[str]
    method: PairingMethod = "rules"
    keep_unverified: bool = False
    graph: Path = GRAPH
    column: str | None = None
    limit: int | None = None


def make_pairs(options: PairsOptions, recipe: Recipe, out: str) -> str:
    """Write the pairs to `out` and their data card beside it, and return a summary to print."""
    check_sources(options.sources)
    graph, models = read_graph(options.graph, read_graph(GRAPH)), _checked_models(options.method, recipe)
    with local_output(out, _companion_names, options.sources) as (path, shown):
        check_writable(path)
        card_json, card_markdown, work = map(path.with_name, _companion_names(path.name))
        outputs = Outputs(
            "pairs",
            [path, card_json, card_markdown],
            options.sources,
            lambda file: _is_earlier_output(file, path),
        )
        outputs.check()
        check_model_clients(models, recipe)
        cache, card = ResponseCache(work), DataCard()
        with outputs.writing() as staging, closing(DraftStore(recipe.seed)) as store, ray_session():
            _draft_sources(store, options, card, cache)
            with writers_and_reviewers(models, recipe, cache, _PROMPT_TOKENS) as clients:
                writer, reviewer = map(clients.get, _ROLES)
                selector = PairSelector(
                    graph, options.method, recipe.seed, options.keep_unverified, store, writer, reviewer
                )
                pairs = _select_pairs(selector, islice(store, options.limit), card.theorems)
                batches = _refuse_empty_overwrite(_filtered_rows(pairs, selector, card), path, selector)
                write_rows(chain.from_iterable(batches), staging / path.name, COLUMNS)
            names = {role: models[role].model if role in models else None for role in _ROLES}
            contents = card.as_dict(selector, names | {"seed": recipe.seed})
            write_whole(staging / card_json.name, json.dumps(contents, indent=1).encode())
            write_whole(staging / card_markdown.name, as_markdown(contents).encode(errors="replace"))
        for advice in _advice(selector):
            _log.warning(advice)
        lines = [f"{name}: {text}" for name, text in headlines(contents).items()]
        return shown("\n".join([*lines, f"Wrote {path}, and its data card to {card_markdown}"]))


def _companion_names(name: str) -> list[str]:
    """Return the names of the card's two files and of the work folder, for an output of this name."""
    return [name + CARD_SUFFIX, f"{name}.card.md", f".{name}.work"]


def _is_earlier_output(file: Path, pairs_file: Path) -> bool:
    """Return whether a file with no receipt is the card of `pairs_file`, or the pairs that it counts."""
    try:
        card = json.loads(pairs_file.with_name(pairs_file.name + CARD_SUFFIX).read_bytes())
        if file == pairs_file:
            fits = [set(row.values) == set(COLUMNS) for row in iter_rows(file)]
            return all(fits) and len(fits) == 2 * card["pairs"]
        markdown = as_markdown(card).encode(errors="replace")
        return file.name.endswith(CARD_SUFFIX) or file.read_bytes() == markdown
    except (OSError, ValueError, LookupError, TypeError, AttributeError, UsageError):
        return False


def _checked_models(method: PairingMethod, recipe: Recipe) -> dict[str, WriterConfig | ReviewerConfig]:
    """Return the recipe's writer and reviewer by role, which must suit the method."""
    if method == "rules" and recipe.writer:
        raise UsageError("--method rules uses no writer. Drop one or the other.")
    if method != "rules" and not recipe.writer:
        raise UsageError(
            f"--method {method} needs a model. Add writer.model=NAME, and writer.url for an API."
        )
    return {role: config for role in _ROLES if (config := getattr(recipe, role))}


def _draft_sources(store: DraftStore, options: PairsOptions, card: DataCard, cache: ResponseCache) -> None:
    """Fill the store with the sources' drafts, and count on the card what was left out."""
    from cluster.jobs.pairs.ray_tasks import draft_in_parallel  # imports Ray, which the checks do without

    with counting("theorems read", None) as advance:
        for name, result in draft_in_parallel(read_sources(options.sources, options.column), cache):
            if "skipped" in result:
                _log.warning("Skipped %s. %s", name, result["skipped"])
                card.skipped.append(SkippedSource(name, result["skipped"]))
                continue
            new = sum(map(store.add, result["drafts"]))
            card.left_out.update(result["left_out"])
            card.left_out["repeated"] += len(result["drafts"]) - new
            if options.method == "rules":
                card.rejected.update(result["rejected"])
            card.theorems += new
            advance(new)
    if not card.theorems:
        reasons = ", ".join(f"{reason} ({count:,})" for reason, count in (+card.left_out).items())
        raise UsageError(
            f"No usable theorem was found in {', '.join(options.sources[:5])}."
            + (f" Statements were left out as: {reasons}." if reasons else "")
        )
    card.theorems = min(card.theorems, options.limit or card.theorems)


def _select_pairs(
    selector: PairSelector, drafts: Iterable[TheoremDraft], total: int
) -> Iterator[TheoremPair]:
    with asyncio.Runner() as runner, counting("theorems", total) as advance:
        for batch in batched(drafts, _SELECTION_BATCH):
            yield from runner.run(selector.select(batch))
            advance(len(batch))


def _filtered_rows(
    pairs: Iterable[TheoremPair], selector: PairSelector, card: DataCard
) -> Iterator[list[dict[str, Any]]]:
    """Yield batches of rows, without the pairs that wording gives away, and count them on the card."""
    for batch in batched(pairs, _FILTER_BATCH):
        kept = batch if selector.method == "evol" else without_cues(batch)
        selector.unpaired["a surface classifier told its pair apart"] += len(batch) - len(kept)
        for pair in kept:
            card.add(pair)
        yield [row for pair in kept for row in pair.rows(selector.method)]


def _refuse_empty_overwrite(
    batches: Iterable[list[T]], path: Path, selector: PairSelector
) -> Iterator[list[T]]:
    """Pass the batches on, and raise if none has a row, so that earlier pairs are not lost."""
    has_rows = False
    for batch in batches:
        has_rows = has_rows or bool(batch)
        yield batch
    if not has_rows and path.exists():
        raise UsageError(" ".join([f"No pair was made, so {path} is left as it was.", *_advice(selector)]))


def _advice(selector: PairSelector) -> Iterator[str]:
    """Yield what the user could change to get more pairs."""
    if cut_off := selector.unreviewed[CUT_OFF]:
        yield f"{cut_off:,} review(s) were cut off. Raise reviewer.max_new_tokens."
    if (lacking := selector.unpaired[NO_EVIDENCE]) and not selector.keep_unverified:
        review = "another reviewer" if selector.reviewer else "reviewer.model=NAME to have them reviewed"
        yield (
            f"The twins of {lacking:,} theorem(s) have no evidence, and were not written. Give {review}, or "
            "--keep-unverified to write them as they are."
        )
