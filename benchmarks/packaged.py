"""The YAML files that ship beside the code that reads them."""

from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML


@cache
def packaged(name: str) -> dict[str, Any]:
    """By its path in this package."""
    return YAML(typ="safe", pure=True).load(Path(__file__).parent / name)
