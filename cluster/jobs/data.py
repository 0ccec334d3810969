"""The `data` commands: showing, checking, splitting and making sets of problems.

The model libraries are imported only where a model or a recipe is given to build prompts with.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.data.problems import first_problems, read_problems, read_source
from benchmarks.data.rows import batched, suffix_of
from benchmarks.data.writers import as_json, check_writable, write_rows
from sampling.records.errors import UsageError
from sampling.records.problem import Problem

if TYPE_CHECKING:
    from benchmarks.data.checks.report import Check
    from sampling.types import Prompt

_PROMPTS_AT_ONCE = 1000
_SHOWN_FIELDS = ("id", "prompt", "gold", "grader", "group", "pair", "meta")


def show_problems(
    source: str,
    grader: str,
    columns: Mapping[str, str] | None,
    *,
    need_gold: bool,
    limit: int | None,
    model: str | None,
    recipe: str | None,
    overrides: Sequence[str],
) -> Iterator[str]:
    """Return a line of JSON for each problem, with its exact prompt if there is a `model` or a `recipe`."""
    if recipe:
        from cluster.recipes.files import load_recipe

        grader = load_recipe(recipe).grader(grader)
    need_gold = need_gold and suffix_of(source) != ".txt"  # a text file has nothing but prompts
    problems = read_problems(source, grader, columns, need_gold=need_gold, split="train", prefix="--")
    problems = first_problems(problems, limit)
    if not (model or recipe):
        return (as_json(_shown_fields(problem)) for problem in problems)
    prompts = _prompt_builder(model, recipe, overrides)(problems)
    return (
        as_json(_shown_fields(prompt.problem) | {"text": prompt.text, "tokens": len(prompt.token_ids)})
        for prompt in prompts
    )


def check_problems(
    sources: Sequence[str],
    grader: str,
    columns: Mapping[str, str] | None,
    *,
    against: Sequence[str],
    against_columns: Mapping[str, str] | None,
    model: str | None,
    recipe: str | None,
    max_prompt_tokens: int | None,
) -> "Check":
    """Check training data for faults, and for overlap with the benchmarks in `against`.

    The prompts' lengths are counted in tokens only if there is a `model` or a `recipe`.
    """
    from benchmarks.data.checks.report import check_data
    from cluster.recipes.files import load_recipe
    from cluster.recipes.training import RolloutConfig

    if max_prompt_tokens is None:
        max_prompt_tokens = (load_recipe(recipe).rollout if recipe else RolloutConfig()).max_prompt_tokens

    def count_tokens(problems: Sequence[Problem]) -> list[int]:
        build = _prompt_builder(model, recipe)
        return [
            len(prompt.token_ids) for batch in batched(problems, _PROMPTS_AT_ONCE) for prompt in build(batch)
        ]

    return check_data(
        *sources,
        against=against,
        grader=grader,
        columns=columns,
        against_columns=against_columns,
        max_prompt_tokens=max_prompt_tokens,
        count_tokens=count_tokens if model or recipe else None,
        prefix="--",
    )


def split_problems(
    source: str,
    grader: str,
    columns: Mapping[str, str] | None,
    out: Path,
    *,
    groups: int | None,
    after: str | None,
    seed: int,
) -> str:
    """Write a training file and a held-out file into the folder `out`, and return a line about each."""
    from benchmarks.data.split import write_split

    loaded = read_source(source, grader, columns, split="train", prefix="--")
    written = write_split(loaded, out, groups=groups, after=after, seed=seed)
    return "\n".join(f"Wrote {count:,} problems to {path}" for path, count in written.items())


def make_problems(
    name: str,
    out: Path,
    rows: int | None,
    seed: int,
    *,
    families: Sequence[str],
    difficulty: Sequence[str],
    graph: Path | None,
    source: Path | None,
) -> str:
    """Write the built-in set `name` to the file `out`, and return a summary.

    `families`, `difficulty` and `graph` apply only to the sets of claims, and `source` to the public skills.
    """
    from benchmarks.generated import GENERATED, MIXED, PUBLIC, as_row, generate
    from sampling.run.outputs import Outputs

    check_writable(out)
    outputs = Outputs("data make", [out], [graph] if graph else [], may_repeat=lambda path: True)
    outputs.check()
    if source and name in GENERATED:
        raise UsageError(f"--source is for the skills that are read from files. Leave it out for {name}.")
    coverage_line = ""
    if name in MIXED:
        from benchmarks.claims.families.dataset import chosen_graph, make_claims

        attributes = chosen_graph(graph, _split_commas(families), _split_commas(difficulty))
        rows = GENERATED[name].rows if rows is None else rows
        problems, coverage = make_claims(rows, seed, MIXED[name], attributes)
        coverage_line = (
            f"\nCoverage: {coverage.share:.1%}, {len(coverage.counts):,} of the "
            f"{len(coverage.graph.weights):,} combinations of attributes"
        )
    else:
        for flag, value in {"--families": families, "--difficulty": difficulty, "--graph": graph}.items():
            if value and name in (*GENERATED, *PUBLIC):  # `generate` explains any other name
                raise UsageError(f"{flag} is for {' and '.join(MIXED)}. Leave it out for {name}.")
        problems = generate(name, rows, seed, source)
    with outputs.writing() as staging:
        write_rows(map(as_row, problems), staging / out.name)
    return f"Wrote {len(problems):,} problems to {out}{coverage_line}"


def _split_commas(words: Sequence[str]) -> list[str]:
    return " ".join(words).replace(",", " ").split()


def _shown_fields(problem: Problem) -> dict[str, object]:
    fields = {name: getattr(problem, name) for name in _SHOWN_FIELDS}
    if not isinstance(problem.prompt, str):
        fields["prompt"] = [message.as_dict() for message in problem.prompt]
    if problem.tools:
        fields["tools"] = problem.tools
    return fields


def _prompt_builder(
    model: str | None, recipe: str | None, overrides: Sequence[str] = ()
) -> Callable[[Sequence[Problem]], list["Prompt"]]:
    """Load the tokenizer, and return a function that builds prompts exactly as training does."""
    from cluster.jobs.prompts import training_style
    from cluster.recipes.files import load_recipe
    from cluster.recipes.inherited import recipe_from_overrides
    from sampling.models import ModelSource
    from sampling.prompts import build_prompts
    from sampling.tokenizer import Tokenizer

    loaded = load_recipe(recipe, overrides) if recipe else recipe_from_overrides(overrides)
    source, style = ModelSource(model or loaded.model, loaded.model_args), training_style(loaded)
    try:
        tokenizer = Tokenizer(source)
    except (OSError, ValueError, TypeError, ImportError) as error:
        raise UsageError(
            f"Cannot load the tokenizer of {source.name}: {str(error).splitlines()[0]}\n"
            "Give --model a hub name, or a folder with config.json and a tokenizer."
        ) from error
    return lambda problems: build_prompts(problems, style, tokenizer)
