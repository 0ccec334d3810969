import json

import pytest


@pytest.fixture(scope="session")
def real_outputs(public_data):
    """100 MATH problems, each with 8 completions (`code`), answers (`pred`), grades (`score`) and rewards."""
    with (public_data / "outputs" / "math_100x8_scored.jsonl").open() as file:
        rows = list(map(json.loads, file))
    return [row | {"pred": [answer or None for answer in row["pred"]]} for row in rows]
