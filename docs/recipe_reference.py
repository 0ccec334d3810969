"""Rewrites the table of keys at the end of recipes.md from the recipe's types. Run it with `make docs`."""

import json
from pathlib import Path

from pydantic.fields import FieldInfo

from cluster.recipes.errors import recipe_keys

PAGE = Path(__file__).with_name("recipes.md")
HEADER = "| Key | Default | Meaning |\n|---|---|---|\n"


def _default(field: FieldInfo) -> str:
    return "" if field.is_required() else f"`{json.dumps(field.default)}`"


def updated_page() -> str:
    rows = [  # a line break in a description would end its row
        f"| `{key}` | {_default(field)} | {' '.join(field.description.split())} |\n"
        for key, field in recipe_keys()
        if field.description and not key.startswith("guard.benchmarks.")  # those are as under eval
    ]
    return PAGE.read_text().partition(HEADER)[0] + HEADER + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(updated_page())
