"""`teach` and `ask`."""

from typing import Annotated

from cyclopts import Parameter

_Override = Annotated[str, Parameter(allow_leading_hyphen=True)]
_Switch = Annotated[bool, Parameter(negative=())]


def teach(recipe: str, /, *overrides: _Override, prepare: _Switch = False) -> None:
    """Teach lessons one after another, and measure what is kept. Run it again to resume, or to add lessons.

    Parameters
    ----------
    recipe
        A YAML file with lessons, or the name of a shipped recipe such as ten-skills-small or facts.
    overrides
        Recipe keys with YAML values, such as out=runs/taught or teach.method=lora.
    prepare
        Stop at each lesson's facts and questions, as files to edit.
    """
    from cluster.jobs.teach.job import teach as job
    from cluster.recipes.files import load_recipe

    print(job(load_recipe(recipe, overrides), prepare=prepare))


def ask(
    source: Annotated[str, Parameter(name="RUN")],
    question: str,
    /,
    *overrides: _Override,
    multi_call: _Switch = False,
    steps: _Switch = False,
) -> None:
    """Ask a taught model, with no document in the prompt. It says when no lesson matched.

    Parameters
    ----------
    source
        A run of `retainrl teach`, or RUN:step-N.
    question
        In quotes.
    overrides
        Recipe keys, such as eval.max_new_tokens=64.
    multi_call
        Have the model split the question, recall each part and combine them, in at most 8 calls.
    steps
        Show each call, and the lesson that answered it.
    """
    from benchmarks.report.wording import one_line
    from cluster.jobs.teach.ask import ask as job

    taken = job(source, question, overrides, multi_call)
    for step in taken if steps else ():
        asked = f"{step.asked} → " if step.role in ("recall", "calculator") else ""
        print(one_line(f"[{', '.join(filter(None, [step.role, step.lesson]))}] {asked}{step.reply}"))
    print("\n".join(map(one_line, taken[-1].reply.splitlines())))
