"""`export`."""

from pathlib import Path


def export(source: str, /, *, out: Path, base: str | None = None) -> None:
    """Write a checkpoint as one plain model folder, with an adapter merged in or verl's shards joined.

    Parameters
    ----------
    source
        A run, for its last checkpoint; RUN:step-N or RUN:best; an adapter; or a checkpoint of TRL or verl.
    out
        A new folder.
    base
        The base model of an adapter that cannot find its own.
    """
    from cluster.recipes.inherited import inherited_recipe
    from sampling.records.errors import UsageError
    from sampling.sources.finding import open_sources

    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise UsageError(f"{out} is in the way. Give --out a new folder.")
    [opened] = open_sources([source], base)
    from sampling.sources.export import export_model

    export_model(opened.checkpoints[-1], inherited_recipe([opened], []).model_args, out)
    print(f"Wrote {opened.name} {opened.checkpoints[-1].name} to {out}")
