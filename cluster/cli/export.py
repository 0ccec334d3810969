"""`export`."""

from sampling.checkpoints.downloads import downloading


@downloading()
def export(source: str, /, *overrides: str, out: str, base: str | None = None) -> None:
    """Write a checkpoint as one plain model folder, with an adapter merged in or verl's shards joined.

    Parameters
    ----------
    source
        A run, for its last checkpoint; RUN:step-N or RUN:best; an adapter; or a checkpoint of TRL or verl.
        TRL's output_dir stands for its final model, if it has one.
    overrides
        Arguments for loading the model, such as model_args.trust_remote_code=true.
    out
        A new folder, by path or URL.
    base
        The base model of an adapter that cannot find its own.
    """
    from cluster.jobs.outputs import is_taken, written_here
    from cluster.recipes.inherited import inherited_model_args
    from sampling.checkpoints.finding import open_sources
    from sampling.records.credentials import hide_secrets
    from sampling.records.errors import UsageError

    if not all(override.startswith(("model_args.", "model_args=")) for override in overrides):
        raise UsageError("export takes one SOURCE, and after it only model_args.KEY=VALUE.")
    if is_taken(out):
        raise UsageError(f"{out} is in the way. Give --out a new folder.")
    [opened] = open_sources([source], base)
    saved, model_args = opened.final or opened.checkpoints[-1], inherited_model_args([opened], overrides)
    from sampling.checkpoints.export import export_model

    with written_here(out) as (folder, _):
        export_model(saved, model_args, folder)
    print(f"Wrote {opened.name} {saved.name} to {hide_secrets(out)}")
