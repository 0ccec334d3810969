"""`pairs`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from sampling.checkpoints.downloads import downloading
from sampling.records.errors import UsageError

_Switch = Annotated[bool, Parameter(negative=())]


@downloading()
def pairs(
    *theorems: str,
    out: str | None = None,
    method: Literal["rules", "model", "evol"] | None = None,
    keep_unverified: _Switch = False,
    graph: Path | None = None,
    print_graph: _Switch = False,
    column: str | None = None,
    limit: int | None = None,
    seed: int | None = None,
) -> None:
    """Make a false twin for each theorem, with evidence that it is false. Run it again to resume.

    Parameters
    ----------
    theorems
        LaTeX files, folders, arXiv source archives or tables; and recipe keys such as reviewer.model=NAME.
    out
        The file or URL to write, with two rows for each pair. The data card goes beside it.
    method
        Edits by rules, by writer.model under a mask (the default if there is one), or by Evol-Instruct.
    keep_unverified
        Also write the pairs that have neither a counterexample nor a review.
    graph
        A YAML file with the factor graph to sample.
    print_graph
        Print the built-in graph, to edit.
    column
        The column of a table that holds its statements.
    limit
        Only so many theorems, chosen by the seed.
    seed
        Chooses the edits and the order of the pairs.
    """
    from cluster.jobs.pairs.job import GRAPH, Order, make_pairs
    from cluster.recipes.inherited import recipe_from_overrides, split_overrides

    if print_graph:
        print(GRAPH.read_text(encoding="utf-8"), end="")
        return
    if out is None:
        raise UsageError(
            "Give --out a file for the pairs, as in `retainrl pairs paper.tex --out pairs.jsonl`."
        )
    if limit is not None and limit < 1:
        raise UsageError(f"--limit cannot be {limit}. Give 1 or more.")
    sources, overrides = split_overrides(theorems)
    recipe = recipe_from_overrides([*overrides, *([] if seed is None else [f"seed={seed}"])])
    method = method or ("model" if recipe.writer else "rules")
    print(make_pairs(Order(sources, method, keep_unverified, graph or GRAPH, column, limit), recipe, out))
