"""A command line as the cluster will run it. The command's own parser says which word is which."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from cyclopts import App, Token
from cyclopts.bind import create_bound_arguments
from cyclopts.utils import UNSET

from cluster.launch.submit.credentials import refuse_secret
from cluster.launch.submit.recipe import checked_out, cluster_override, cluster_recipe
from cluster.launch.submit.uploads import Uploads
from cluster.recipes.inherited import split_overrides
from sampling.records.errors import UsageError


def _scorer(uploads: Uploads, place: str, text: str, folder: Path) -> str:
    if re.search(r"\.py(:\w+)?$", text):
        return uploads.function(place, text, folder)
    model = text.removeprefix("logprob:")
    return text if text == "logprob" else text.removesuffix(model) + uploads.model(place, model, folder)


def _samples(uploads: Uploads, place: str, text: str, folder: Path) -> str:
    is_shipped = text == "example" and all(own.stem in ("report", "compare") for own in Path(text).glob("*"))
    return text if is_shipped else uploads.results(place, text, folder)


def _side(uploads: Uploads, place: str, text: str, folder: Path) -> str:
    """Seeds joined by commas, each `PATH[:RUN][:CHECKPOINT]`. A path that exists may hold either mark."""
    if "://" in text and "," not in text:
        return text
    ends = [len(text), *reversed([colon.start() for colon in re.finditer(":", text)])]
    end = next((end for end in ends if os.path.exists(text[:end])), None)  # noqa: PTH110 (it never raises)
    if "," in text[end:]:
        return ",".join(_side(uploads, place, seed.strip(), folder) for seed in text.split(","))
    end = ends[-1] if end is None else end
    return _samples(uploads, place, text[:end], folder) + text[end:]


# By the names of the commands' parameters.
PATH_PARAMETERS = {
    **dict.fromkeys(("data", "file", "files", "against"), Uploads.data),
    **dict.fromkeys(("source", "sources", "base", "model"), Uploads.model),
    **dict.fromkeys(("inputs", "samples", "fit"), _samples),
    **dict.fromkeys(("a", "b"), _side),
    "theorems": Uploads.theorems,
    "graph": Uploads.file,
    "task_folder": Uploads.tree,
    "grader": Uploads.function,
    "scorer": _scorer,
}


def cluster_command(app: App, words: Sequence[str], uploads: Uploads) -> list[str]:
    """Fills `uploads`. A mistake raises `UsageError`, or `CycloptsError` once its message is printed."""
    for word in words:
        option = word.partition("=")[0]
        refuse_secret(option if re.fullmatch(r"--[\w-]+", option) else "The command", word)
    command, given = _parsed(app, words[1:] if tuple(words[:1]) == ("retainrl",) else words)
    # Without --out, a report is written into its run.
    outs = {"out"} if "out" in given or command != ["report"] else {"inputs"}

    values = {name: [token.value for token in tokens] for name, tokens in given.items()}
    if "recipe" in values:
        recipe, values["overrides"] = cluster_recipe(
            values["recipe"][0],
            values.get("overrides", []),
            uploads,
            needs_out=command in (["train"], ["teach"]),
        )
        values["recipe"] = [recipe]

    def moved(name: str, place: str, text: str) -> str:
        if name in outs:
            return checked_out(place, text)
        if name == "overrides" and "recipe" not in values:
            return cluster_override(text, uploads)
        if name in ("sources", "data", "theorems") and split_overrides([text])[1]:
            return cluster_override(text, uploads)
        is_count = (command, name) == (["eval"], "samples")
        kind = None if is_count else PATH_PARAMETERS.get(name)
        return kind(uploads, place, text, Path()) if kind else text

    positional, options = [], []
    for name, texts in values.items():
        tokens = given.get(name, [])
        if not any(token.keyword for token in tokens):
            positional += [moved(name, name.upper(), text) for text in texts]
            continue
        for token, text in zip(tokens, texts, strict=True):
            option = str(token.keyword)
            is_switch = token.implicit_value is not UNSET and not text
            options.append(option if is_switch else f"{option}={moved(name, option, text)}")
    return [*command, *positional, *options]


def _parsed(app: App, words: Sequence[str]) -> tuple[list[str], dict[str, list[Token]]]:
    """The command's name, and what was typed for each parameter. Nothing is taken from the environment."""
    command, apps, rest = app.parse_commands(words)
    function = apps[-1].default_command
    if not command or function is None or command[0] == "submit" or {*app.help_flags} & {*words}:
        raise UsageError(
            "Give a command to run after --, as in:\n"
            "  retainrl submit --address http://127.0.0.1:8265 -- train mine.yaml out=s3://bucket/runs/first"
        )
    app.parse_args(words, exit_on_error=False)
    arguments = apps[-1].assemble_argument_collection()
    create_bound_arguments(function, arguments, rest, configs=())
    typed = {own.field_info.name: [t for t in own.tokens if t.source == "cli"] for own in arguments}
    return list(command), {name: tokens for name, tokens in typed.items() if tokens}
