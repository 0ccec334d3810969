"""`teach`."""

from typing import Annotated

from cyclopts import Parameter


def teach(recipe: str, /, *overrides: Annotated[str, Parameter(allow_leading_hyphen=True)]) -> None:
    """Teach lessons one after another, and measure what is kept. Run it again to resume, or to add lessons.

    Parameters
    ----------
    recipe
        A YAML file with lessons, or the name of a shipped recipe such as ten-skills-small.
    overrides
        Recipe keys with YAML values, such as out=runs/taught or teach.method=lora.
    """
    from cluster.recipes.files import load_recipe
    from cluster.teaching.job import teach as job

    print(job(load_recipe(recipe, overrides)))
