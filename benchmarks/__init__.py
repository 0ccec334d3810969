"""Problems in, figures out: data files, generated problem sets, statistics and reports."""

from functools import cache
from pathlib import Path
from typing import Any


@cache
def packaged_yaml(name: str) -> dict[str, Any]:
    """Load a YAML file that ships in this package, by its path from here. Callers share the result."""
    from ruamel.yaml import YAML  # most users of this package read no YAML

    return YAML(typ="safe", pure=True).load(Path(__file__).parent / name)
