"""`train` and `recipes`."""

from typing import Annotated

from cyclopts import Parameter

from sampling.records.errors import UsageError


def train(
    recipe: str,
    /,
    *overrides: Annotated[str, Parameter(allow_leading_hyphen=True)],
    smoke: Annotated[bool, Parameter(negative=())] = False,
) -> None:
    """Train, evaluate the base model and each checkpoint, and write the report. Run it again to resume.

    Parameters
    ----------
    recipe
        A YAML file, or the name of a shipped recipe such as demo.
    overrides
        Recipe keys with YAML values, such as out=runs/first or train.steps=10.
    smoke
        Only try one step at full length, a save and an evaluation, and print peak memory.
    """
    from cluster.recipes.files import load_recipe

    if smoke:
        from cluster.jobs.train.smoke import smoke as job
    else:
        from cluster.jobs.train.job import train as job

    print(job(load_recipe(recipe, overrides)))


def recipes(name: str | None = None, /) -> None:
    """List the shipped recipes, or print one to edit.

    Parameters
    ----------
    name
        The recipe to print.
    """
    from cluster.recipes.files import SHIPPED

    if name is None:
        for shipped, file in SHIPPED.items():
            print(f"{shipped}  {file.read_text().splitlines()[0].removeprefix('# ')}")
    elif name in SHIPPED:
        print(SHIPPED[name].read_text(), end="")
    else:
        raise UsageError(f"There is no shipped recipe {name!r}. Choose from {', '.join(SHIPPED)}.")
