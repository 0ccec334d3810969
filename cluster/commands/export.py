"""`export`."""

from sampling.sources.downloads import downloading


@downloading()
def export(source: str, /, *, out: str, base: str | None = None) -> None:
    """Write a checkpoint as one plain model folder, with an adapter merged in or verl's shards joined.

    Parameters
    ----------
    source
        A run, for its last checkpoint; RUN:step-N or RUN:best; an adapter; or a checkpoint of TRL or verl.
    out
        A new folder, by path or URL.
    base
        The base model of an adapter that cannot find its own.
    """
    from cluster.outs import is_taken, written_here
    from cluster.recipes.inherited import inherited_recipe
    from sampling.records.errors import UsageError
    from sampling.sources.finding import open_sources

    if is_taken(out):
        raise UsageError(f"{out} is in the way. Give --out a new folder.")
    [opened] = open_sources([source], base)
    from sampling.sources.export import export_model

    with written_here(out) as (folder, _):
        export_model(opened.checkpoints[-1], inherited_recipe([opened], []).model_args, folder)
    print(f"Wrote {opened.name} {opened.checkpoints[-1].name} to {out}")
