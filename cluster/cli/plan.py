"""`plan`."""

import sys
from json import dumps
from typing import Annotated

from cyclopts import Parameter


def plan(
    recipe: str,
    /,
    *overrides: Annotated[str, Parameter(allow_leading_hyphen=True)],
    gpus: str | None = None,
    gpu_memory: float | None = None,
    json: Annotated[bool, Parameter(negative="")] = False,
) -> None:
    """Show the placement, settings, memory and disk of a run, without starting it. Exit 1 if it won't fit.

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
    json
        Print the plan as JSON.
    """
    from cluster.recipes.files import load_recipe

    loaded = load_recipe(recipe, overrides)

    from cluster.jobs.plan import plan_recipe
    from cluster.launch.plan.machines import find_machines

    verdict = plan_recipe(loaded, find_machines(gpus, gpu_memory))
    print(dumps(verdict.as_json(), indent=2) if json else verdict.as_text())
    if not verdict.fits:
        sys.exit(1)
