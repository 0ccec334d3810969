"""A recipe and its overrides, with their paths changed to those that the job will find."""

import io
import json
import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from cluster.launch.submit.credentials import refuse_secret
from cluster.launch.submit.uploads import Uploads
from cluster.recipes.files import SHIPPED, load_recipe
from sampling.records.errors import UsageError

# Keys as they may be written, short forms included. An item of a list has the list's key.
_PATH_KEYS = {
    r"data\.train|train\.replay(\.data)?|lessons\.(examples|panel)": Uploads.data,
    r"(eval|guard)\.benchmarks(\.[^.]+(\.data)?)?": Uploads.data,
    r"((eval|guard)\.benchmarks\.[^.]+\.)?prompt\.chat_template": Uploads.file,
    r"lessons\.(facts|document)|teach\.cross_panel": Uploads.file,
    r"rewards(\.function|\.functions(\.[^.]+(\.function)?)?)?": Uploads.function,
    r"data\.grader(\.[^.]+(\.function)?)?|train\.(advantage|loss)": Uploads.function,
    r"model|(teacher|judge|writer|reviewer)(\.model)?": Uploads.model,
    r"judge\.prompt": Uploads.file,
    r"teach\.(sentinel|skills_folder)": Uploads.tree,
}


def cluster_recipe(
    recipe: str, overrides: Sequence[str], uploads: Uploads, needs_out: bool
) -> tuple[str, list[str]]:
    """A recipe that is on this machine is also checked here, so that a mistake costs no job."""
    file, others = Path(os.path.expanduser(recipe)), uploads.names()  # noqa: PTH111 (~name may be no user)
    is_here = os.path.isfile(file)  # noqa: PTH113 (it never raises)
    is_remote = not is_here and (recipe.startswith(("/", "~")) or "://" in recipe)
    raw = _read(file) if is_here else {}
    if dashed := [own for own in overrides if own.startswith("-")]:
        raise UsageError(
            f"{dashed[0]} is not an option of this command. Those of submit go before the --, and recipe "
            "keys take no dashes, as in out=s3://bucket/runs/first."
        )
    outs = [raw.pop("out", None), *(_value(own) for own in overrides if own.startswith("out="))]
    keys = [cluster_override(own, uploads) for own in overrides if not own.startswith("out=")]
    if is_remote and outs == [None]:  # the file may name one, and the job checks it
        return recipe, keys
    out = [f"out={json.dumps(checked_out('out', outs[-1]), ensure_ascii=False)}"] if needs_out else []
    if is_remote:
        return recipe, [*keys, *out]

    with tempfile.TemporaryDirectory() as folder:
        if is_here:
            recipe, text = f"{file.stem.lstrip('-~')}.yaml", io.BytesIO()
            YAML().dump(_moved(raw, "", file.parent, uploads), text)
            uploads.recipes[recipe] = text.getvalue()
            Path(folder, recipe).write_bytes(text.getvalue())
        elif recipe not in SHIPPED:
            load_recipe(recipe)  # for its message
        with chdir(folder):
            in_effect = load_recipe(recipe, keys).model_dump_json()
    for name in uploads.names() - others:
        if not re.search(re.escape(json.dumps(name, ensure_ascii=False)[1:-1]) + '[":]', in_effect):
            uploads.forget(name)
    return recipe, [*keys, *out]


def cluster_override(override: str, uploads: Uploads) -> str:
    key, value = override.partition("=")[0], _value(override)
    moved = _moved(value, key, Path(), uploads)
    return override if moved == value else f"{key}={json.dumps(moved, ensure_ascii=False, default=str)}"


def checked_out(place: str, out: object) -> str:
    if not isinstance(out, str) or not re.match(r"/|\w[\w+.-]*://+[^/]", out):
        fault = "is missing" if out is None else f"cannot be {out}"
        raise UsageError(
            f"{place} {fault}, since Ray deletes a job's working directory. Give a URL such as "
            "s3://bucket/runs/first, or an absolute path on the cluster."
        )
    refuse_secret(place, out)
    return out


def _read(file: Path) -> dict[str, Any]:
    try:
        raw = YAML(typ="safe", pure=True).load(file.read_bytes())
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}.") from error
    except (YAMLError, ValueError):
        raw = None
    if not isinstance(raw, dict):
        load_recipe(file)  # for its message
    return raw


def _value(override: str) -> Any:
    """As `load_recipe` reads it. What is not YAML is left for that to explain."""
    key, _, text = override.partition("=")
    if (key == "out" or "#" in text) and text and not text.startswith(tuple("'\"[{")):
        return text
    try:
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError):
        refuse_secret(key, text)
        return None


def _moved(value: Any, key: str, folder: Path, uploads: Uploads) -> Any:
    if isinstance(value, list):
        return [_moved(item, key, folder, uploads) for item in value]
    if isinstance(value, dict):
        prefix = f"{key}." if key else ""
        # A benchmark's name may hold a dot.
        return {
            name: _moved(own, prefix + str(name).replace(".", "_"), folder, uploads)
            for name, own in value.items()
        }
    refuse_secret(key, value)
    if not isinstance(value, str):
        return value
    kind = next((kind for keys, kind in _PATH_KEYS.items() if re.fullmatch(keys, key)), None)
    if kind is None or (key.rpartition(".")[2], value) in (
        ("chat_template", "auto"),
        ("sentinel", "sentinel"),
    ):
        return value
    return kind(uploads, key, value, folder)
