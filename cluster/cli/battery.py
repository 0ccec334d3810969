"""`battery`."""

from importlib.util import find_spec
from pathlib import Path

from sampling.checkpoints.downloads import downloading


@downloading()
def battery(
    *sources: str,
    out: str,
    tasks: str = "mmlu,arc_challenge,winogrande",
    shots: int = 5,
    limit: int | None = None,
    task_folder: Path | None = None,
    batch_size: int = 8,
    base: str | None = None,
) -> None:
    """Run lm-evaluation-harness on the base model and each checkpoint, and report what changed.

    Parameters
    ----------
    sources
        Runs, RUN:step-N, folders of TRL or verl checkpoints, adapters or models; and model_args keys.
    out
        The folder or URL for the results and the report. What it already holds is not computed again.
    tasks
        The harness's names for them, with commas between.
    shots
        Worked examples before each item.
    limit
        Only the first so many items of each task, or of each subject where it has several.
    task_folder
        A folder of your own task files.
    batch_size
        Sequences that go through the model at once.
    base
        The model to evaluate as step 0, where a source has none.
    """
    from cluster.recipes.inherited import inherited_model_args, split_overrides
    from sampling.checkpoints.finding import open_sources
    from sampling.records.errors import UsageError

    if not find_spec("lm_eval"):
        raise UsageError("This needs retainrl's `battery` extra: pip install '.[battery]'")
    names = list(dict.fromkeys(tasks.replace(",", " ").split()))
    if not names or shots < 0 or batch_size < 1 or (limit is not None and limit < 1):
        raise UsageError("Give at least one task, --shots of 0 or more, and a positive limit and batch size.")
    paths, overrides = split_overrides(sources)
    opened = open_sources(paths, base)
    model_args = inherited_model_args(opened, overrides)
    from cluster.jobs.evaluate.battery import Battery, run_battery

    print(run_battery(Battery(names, shots, limit, task_folder, batch_size), opened, model_args, out))
