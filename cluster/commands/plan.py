"""`plan`."""

import sys
from typing import Annotated

from cyclopts import Parameter


def plan(
    recipe: str,
    /,
    *overrides: Annotated[str, Parameter(allow_leading_hyphen=True)],
    gpus: str | None = None,
    gpu_memory: float | None = None,
) -> None:
    """Show the placement, memory and disk that a recipe needs, without starting it. Exit 1 if it won't fit.

    Parameters
    ----------
    recipe
        A YAML file, or the name of a shipped recipe such as euston.
    overrides
        Recipe keys with YAML values, such as cluster.zero=3.
    gpus
        The GPUs of one node (8), or nodes and the GPUs of each (4x8). By default, this machine's.
    gpu_memory
        The gigabytes of each GPU. With --gpus it is 80 unless given.
    """
    from cluster.recipes.files import load_recipe

    loaded = load_recipe(recipe, overrides)

    from cluster.planning import job
    from cluster.planning.machines import find_machines

    text, fits = job.plan(loaded, find_machines(gpus, gpu_memory))
    print(text)
    if not fits:
        sys.exit(1)
