"""`eval`, `infer` and `serve`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from cyclopts import Parameter, Token

from sampling.checkpoints.downloads import downloading
from sampling.records.errors import UsageError


def _numbers(_: object, tokens: Sequence[Token]) -> tuple[float, ...]:
    return tuple(float(number) for token in tokens for number in token.value.split(","))


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Choosing:
    """How draws are shared out among checkpoints, and how one of them is chosen.

    Parameters
    ----------
    k
        Draws for each prompt. By default 8, or 1 from a taught run.
    t
        Checkpoints to spread them over. By default all, up to 8.
    select
        The commonest answer, the draw with the best score, or a vote weighted by the scores.
    scorer
        A reward model, logprob, or file.py:function.
    aggregation
        How a process reward model's steps make one score.
    spacing
        The t newest checkpoints, or t evenly spaced ones.
    weights
        Each checkpoint's share of the draws, newest first, as in 4,2,1.
    fit
        These checkpoints' samples on a validation set, from eval or score, to fit the weights on.
    early_stop
        Stop drawing once the vote's winner cannot change.
    base
        The base model of adapters that cannot find theirs.
    """

    k: Annotated[int | None, Parameter(name=["-k", "--k"])] = None
    t: Annotated[int | None, Parameter(name=["-t", "--t"])] = None
    select: Literal["maj", "best", "weighted"] = "maj"
    scorer: str | None = None
    aggregation: Literal["min", "product", "last"] = "min"
    spacing: Literal["newest", "even"] = "newest"
    weights: Annotated[tuple[float, ...] | None, Parameter(converter=_numbers, negative=())] = None
    fit: str | None = None
    early_stop: Annotated[bool, Parameter(negative=())] = False
    base: str | None = None


_USUAL = Choosing()


@downloading()
def evaluate(
    *sources: str,
    data: Annotated[list[str] | None, Parameter(consume_multiple=True, negative=())] = None,
    out: str,
    samples: Annotated[int | None, Parameter(name=["-n", "--samples"])] = None,
    greedy: Annotated[bool, Parameter(negative=())] = False,
    pool: Annotated[bool, Parameter(negative=())] = False,
    base: str | None = None,
    protocol: Literal["brokenarxiv"] | None = None,
    variant: Literal["prove", "disprove"] | None = None,
) -> None:
    """Sample, grade and report on checkpoints. Run again, it generates only what is missing.

    Parameters
    ----------
    sources
        Runs, folders of TRL or verl checkpoints, adapters or models; and recipe keys such as eval.limit=50.
    data
        Files of problems, or names such as aime25. By default, the run's own benchmarks.
    out
        The folder or URL for the samples and the report.
    samples
        Completions of each problem from each checkpoint.
    greedy
        One completion at temperature 0.
    pool
        Take the sources as the checkpoints of one pool, oldest first, and not as rivals.
    base
        The model to evaluate as step 0, where a source has none.
    protocol
        Also ask for proofs of the false claim of each pair, and have judge.model=MODEL mark them.
    variant
        Run only this one of the protocol's two variants.
    """
    from cluster.jobs.evaluate import job
    from cluster.jobs.evaluate.run_benchmarks import check_run_benchmarks
    from cluster.jobs.prompt_inheritance import overridden_keys, task_of_run
    from cluster.recipes.inherited import command_only_recipe, eval_recipe, split_overrides
    from sampling.checkpoints.finding import open_sources

    if variant and not protocol:
        raise UsageError("--variant is one of a protocol's. Add --protocol brokenarxiv.")
    variants = [variant] if variant else ["prove", "disprove"] if protocol else []
    (names, overrides), (files, more) = split_overrides(sources), split_overrides(data or ())
    overrides += more
    flags = {"temperature": 0, "samples": 1} if greedy else {}
    flags |= {} if samples is None else {"samples": samples}
    opened = open_sources(names, base, pool, command_only_recipe(overrides).model_args.get("revision"))
    recipe = eval_recipe(opened, overrides, files, flags)
    run = next((source for source in opened if source.recipe_file), None)
    if run and not files:
        check_run_benchmarks(run, recipe, overrides)
    recipe_file = run.recipe_file if run else None
    overridden = overridden_keys(overrides) + (["eval.benchmarks"] if files else [])
    print(job.evaluate(opened, recipe, out, variants, task_of_run(recipe_file, recipe, overridden)))


@downloading()
def infer(*sources: str, data: str, out: str, choosing: Choosing = _USUAL) -> None:
    """Answer a file of prompts from k draws over t checkpoints. Run it again to resume.

    Parameters
    ----------
    sources
        Runs, folders of checkpoints, adapters or models; and recipe keys such as data.grader=choice.
    data
        A file of prompts, with or without golds, or a name such as aime25.
    out
        The file or URL to write, with a row for each prompt.
    """
    from benchmarks.data.problems import first_problems, read_problems
    from cluster.jobs.infer import job
    from cluster.jobs.infer.checkpoint_pool import open_pool
    from cluster.recipes.inherited import command_only_recipe, split_overrides

    names, overrides = split_overrides(sources)
    pool, own = open_pool(names, overrides, choosing), command_only_recipe(overrides)
    grader = pool.recipe.grader(own.data.grader)
    problems = read_problems(data, grader, own.data.columns, need_gold=False, prefix="data.")
    print(job.infer(pool, first_problems(problems, own.eval.limit), out))


@downloading()
def serve(
    *sources: str,
    choosing: Choosing = _USUAL,
    host: str = "127.0.0.1",
    port: int = 8000,
    api_key: Annotated[str | None, Parameter(env_var="RETAINRL_API_KEY")] = None,
    max_k: int = 64,
    max_context: int | None = None,
    add_prompt: Annotated[bool, Parameter(negative=())] = False,
) -> None:
    """Serve temporal sampling behind an OpenAI-compatible API. A request may give its own k and t.

    Parameters
    ----------
    sources
        Runs, folders of checkpoints, adapters or models; and recipe keys.
    host
        The address to listen on. Any but loopback needs an API key.
    port
        The port to listen on.
    api_key
        What clients must send as their bearer token.
    max_k
        The most draws that one request may ask for, if -k is not larger.
    max_context
        The most tokens in a prompt with its completion. By default, enough for the recipe and at least 4096.
    add_prompt
        Add the run's system message, examples and instruction to each chat. By default nothing is added.
    """
    from cluster.jobs.infer.checkpoint_pool import open_pool
    from cluster.jobs.serve import job
    from cluster.recipes.inherited import split_overrides

    job.serve(
        open_pool(*split_overrides(sources), choosing), host, port, api_key, max_k, max_context, add_prompt
    )
