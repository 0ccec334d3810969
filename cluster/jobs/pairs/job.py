"""Draft every source, then choose, check and write the pairs, and last the data card."""

import asyncio
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from benchmarks.claims import pairs as package
from benchmarks.claims.graph import read_graph
from benchmarks.claims.pairs.card import Card, as_markdown, headlines
from benchmarks.claims.pairs.making import NO_EVIDENCE, Maker, Method
from benchmarks.claims.pairs.pair import COLUMNS, Pair
from benchmarks.claims.pairs.reviewer import CUT_OFF
from benchmarks.claims.pairs.stock import Stock
from benchmarks.claims.pairs.surface import without_cues
from benchmarks.claims.theorems.folders import CARD
from benchmarks.claims.theorems.sources import check_sources, read_sources
from benchmarks.claims.theorems.theorem import Skipped
from benchmarks.data.rows import batched, iter_rows
from benchmarks.data.writing import check_writable, write_rows
from cluster.jobs.model_clients import check_consultants, writing
from cluster.jobs.outputs import written_here
from cluster.jobs.progress import counting
from cluster.launch.session import ray_session
from cluster.recipes.pairing import Reviewer, Writer
from cluster.recipes.schema import Recipe
from sampling.records.errors import UsageError
from sampling.run.files import write_whole
from sampling.run.memo import ResponseCache
from sampling.run.outputs import Outputs

if TYPE_CHECKING:
    from benchmarks.claims.pairs.drafts import Draft

_log = logging.getLogger(__name__)

GRAPH = Path(package.__file__).with_name("graph.yaml")
T = TypeVar("T")

_AT_ONCE = 256  # theorems that the models work on
_FILTERED_TOGETHER = 2000  # pairs
_PROMPT_TOKENS = 3072
_ROLES = ("writer", "reviewer")


@dataclass(frozen=True)
class Order:
    sources: Sequence[str]
    method: Method = "rules"
    keep_unverified: bool = False
    graph: Path = GRAPH
    column: str | None = None
    limit: int | None = None


def make_pairs(order: Order, recipe: Recipe, out: str) -> str:
    """Gives the card's summary."""
    check_sources(order.sources)
    graph, models = read_graph(order.graph, read_graph(GRAPH)), _checked_models(order.method, recipe)
    with written_here(out, _beside, order.sources) as (path, shown):
        check_writable(path)
        card_json, card_markdown, work = map(path.with_name, _beside(path.name))
        outputs = Outputs(
            "pairs", [path, card_json, card_markdown], order.sources, lambda file: _is_as_made(file, path)
        )
        outputs.check()
        check_consultants(models, recipe)
        memo, card = ResponseCache(work), Card()
        with outputs.writing() as staging, closing(Stock(recipe.seed)) as stock, ray_session():
            _fill(stock, order, card, memo)
            with writing(models, recipe, memo, _PROMPT_TOKENS) as asked:
                writer, reviewer = map(asked.get, _ROLES)
                maker = Maker(
                    graph, order.method, recipe.seed, order.keep_unverified, stock, writer, reviewer
                )
                pairs = _made(maker, islice(stock, order.limit), card.theorems)
                batches = _unless_none(_filtered_rows(pairs, maker, card), path, maker)
                write_rows(chain.from_iterable(batches), staging / path.name, COLUMNS)
            names = {role: models[role].model if role in models else None for role in _ROLES}
            facts = card.as_dict(maker, names | {"seed": recipe.seed})
            write_whole(staging / card_json.name, json.dumps(facts, indent=1).encode())
            write_whole(staging / card_markdown.name, as_markdown(facts).encode(errors="replace"))
        for advice in _advice(maker):
            _log.warning(advice)
        lines = [f"{name}: {text}" for name, text in headlines(facts).items()]
        return shown("\n".join([*lines, f"Wrote {path}, and its data card to {card_markdown}"]))


def _beside(name: str) -> list[str]:
    return [name + CARD, f"{name}.card.md", f".{name}.work"]


def _is_as_made(file: Path, pairs_file: Path) -> bool:
    """Whether a file with no receipt is the data card beside `pairs_file`, or the pairs that it counts."""
    try:
        card = json.loads(pairs_file.with_name(pairs_file.name + CARD).read_bytes())
        if file == pairs_file:
            fits = [set(row.values) == set(COLUMNS) for row in iter_rows(file)]
            return all(fits) and len(fits) == 2 * card["pairs"]
        markdown = as_markdown(card).encode(errors="replace")
        return file.name.endswith(CARD) or file.read_bytes() == markdown
    except (OSError, ValueError, LookupError, TypeError, AttributeError, UsageError):
        return False


def _checked_models(method: Method, recipe: Recipe) -> dict[str, Writer | Reviewer]:
    if method == "rules" and recipe.writer:
        raise UsageError("--method rules uses no writer. Drop one or the other.")
    if method != "rules" and not recipe.writer:
        raise UsageError(
            f"--method {method} needs a model. Add writer.model=NAME, and writer.url for an API."
        )
    return {role: own for role in _ROLES if (own := getattr(recipe, role))}


def _fill(stock: Stock, order: Order, card: Card, memo: ResponseCache) -> None:
    from cluster.jobs.pairs.drafting import drafting

    with counting("theorems read", None) as read:
        for name, found in drafting(read_sources(order.sources, order.column), memo):
            if "skipped" in found:
                _log.warning("Skipped %s. %s", name, found["skipped"])
                card.skipped.append(Skipped(name, found["skipped"]))
                continue
            new = sum(map(stock.add, found["drafts"]))
            card.left_out.update(found["left_out"])
            card.left_out["repeated"] += len(found["drafts"]) - new
            if order.method == "rules":
                card.rejected.update(found["rejected"])
            card.theorems += new
            read(new)
    if not card.theorems:
        reasons = ", ".join(f"{reason} ({count:,})" for reason, count in (+card.left_out).items())
        raise UsageError(
            f"No usable theorem was found in {', '.join(order.sources[:5])}."
            + (f" Statements were left out as: {reasons}." if reasons else "")
        )
    card.theorems = min(card.theorems, order.limit or card.theorems)


def _made(maker: Maker, drafts: Iterable["Draft"], total: int) -> Iterator[Pair]:
    with asyncio.Runner() as runner, counting("theorems", total) as done:
        for batch in batched(drafts, _AT_ONCE):
            yield from runner.run(maker.pairs(batch))
            done(len(batch))


def _filtered_rows(pairs: Iterable[Pair], maker: Maker, card: Card) -> Iterator[list[dict[str, Any]]]:
    for batch in batched(pairs, _FILTERED_TOGETHER):
        kept = batch if maker.method == "evol" else without_cues(batch)
        maker.unpaired["a surface classifier told its pair apart"] += len(batch) - len(kept)
        for pair in kept:
            card.add(pair)
        yield [row for pair in kept for row in pair.rows(maker.method)]


def _unless_none(batches: Iterable[list[T]], path: Path, maker: Maker) -> Iterator[list[T]]:
    """A forgotten option must not cost the pairs of an earlier command."""
    some = False
    for batch in batches:
        some = some or bool(batch)
        yield batch
    if not some and path.exists():
        raise UsageError(" ".join([f"No pair was made, so {path} is left as it was.", *_advice(maker)]))


def _advice(maker: Maker) -> Iterator[str]:
    if cut_off := maker.unreviewed[CUT_OFF]:
        yield f"{cut_off:,} review(s) were cut off. Raise reviewer.max_new_tokens."
    if (lacking := maker.unpaired[NO_EVIDENCE]) and not maker.keep_unverified:
        review = "another reviewer" if maker.reviewer else "reviewer.model=NAME to have them reviewed"
        yield (
            f"The twins of {lacking:,} theorem(s) have no evidence, and were not written. Give {review}, or "
            "--keep-unverified to write them as they are."
        )
