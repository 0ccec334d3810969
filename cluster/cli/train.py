"""The commands that run a recipe, or go with them: `train`, `plan`, `recipes`, `teach` and `ask`."""

import sys
from json import dumps
from typing import Annotated

from cyclopts import Parameter

from cluster.cli.common import Override, Switch, print_result
from sampling.records.errors import UsageError


def train(recipe: str, /, *overrides: Override, smoke: Switch = False) -> None:
    """Train, evaluate the base model and each checkpoint, and write the report. Run it again to resume.

    Parameters
    ----------
    recipe
        A YAML file, or the name of a shipped recipe such as demo.
    overrides
        Recipe keys with YAML values, such as out=runs/first or train.steps=10.
    smoke
        Only try one step at full length, a save and an evaluation, and print the peak memory.
    """
    from cluster.recipes.files import load_recipe

    if smoke:
        from cluster.jobs.train.smoke import smoke as job
    else:
        from cluster.jobs.train.job import train as job

    print_result(job(load_recipe(recipe, overrides)))


def plan(
    recipe: str,
    /,
    *overrides: Override,
    gpus: str | None = None,
    gpu_memory: float | None = None,
    json: Switch = False,
) -> None:
    """Show the placement, settings, memory and disk of a run, without starting it. Exit 1 if it won't fit.

    Parameters
    ----------
    recipe
        A YAML file, or the name of a shipped recipe such as euston.
    overrides
        Recipe keys with YAML values, such as cluster.zero=3.
    gpus
        The GPUs to plan for: 8 is one node of eight, and 4x8 is four such nodes. By default, this machine's.
    gpu_memory
        The memory of each GPU, in GiB. With --gpus, the default is 80.
    json
        Print the plan as JSON.
    """
    from cluster.recipes.files import load_recipe

    loaded = load_recipe(recipe, overrides)  # a mistake in it is reported before the slow imports

    from cluster.jobs.plan import plan_recipe
    from cluster.launch.plan.machines import find_machines

    report = plan_recipe(loaded, find_machines(gpus, gpu_memory))
    print_result(dumps(report.as_json(), indent=2) if json else report.as_text())
    if not report.fits:
        sys.exit(1)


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
            summary = file.read_text().splitlines()[0].removeprefix("# ")
            print_result(f"{shipped}  {summary}")
    elif name in SHIPPED:
        print_result(SHIPPED[name].read_text(), end="")
    else:
        raise UsageError(f"There is no shipped recipe {name!r}. Choose from {', '.join(SHIPPED)}.")


def teach(recipe: str, /, *overrides: Override, prepare: Switch = False) -> None:
    """Teach lessons one after another, and measure what is kept. Run it again to resume, or to add lessons.

    Parameters
    ----------
    recipe
        A YAML file with lessons, or the name of a shipped recipe such as ten-skills-small or facts.
    overrides
        Recipe keys with YAML values, such as out=runs/taught or teach.method=lora.
    prepare
        Only write each lesson's facts and questions, as files that you can edit before teaching.
    """
    from cluster.jobs.teach.job import teach as job
    from cluster.recipes.files import load_recipe

    print_result(job(load_recipe(recipe, overrides), prepare=prepare))


def ask(
    source: Annotated[str, Parameter(name="RUN")],
    question: str,
    /,
    *overrides: Override,
    multi_call: Switch = False,
    steps: Switch = False,
) -> None:
    """Ask a taught model a question, with no document in the prompt. It says when no lesson matched.

    Parameters
    ----------
    source
        A run of `retainrl teach`, or RUN:step-N.
    question
        The question, in quotes.
    overrides
        Recipe keys, such as eval.max_new_tokens=64.
    multi_call
        Have the model split the question, recall each part and combine them, in at most 8 calls.
    steps
        Show each call, and the lesson that answered it.
    """
    from benchmarks.report.wording import one_line
    from cluster.jobs.teach.ask import ask as job

    calls = job(source, question, overrides, multi_call)
    if steps:
        for call in calls:
            label = f"{call.role}, {call.lesson}" if call.lesson else call.role
            asked = f"{call.asked} → " if call.role in ("recall", "calculator") else ""
            print_result(one_line(f"[{label}] {asked}{call.reply}"))
    print_result("\n".join(map(one_line, calls[-1].reply.splitlines())))
