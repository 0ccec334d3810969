"""The samples table: one row for each generated answer. Every evaluation figure is a function of it."""

import pyarrow as pa

SCHEMA = pa.schema(
    [
        ("benchmark", pa.string()),
        ("problem_id", pa.string()),
        ("group", pa.string()),
        ("pair", pa.string()),
        ("run", pa.string()),
        ("checkpoint", pa.string()),
        ("step", pa.int64()),
        ("digest", pa.string()),
        ("settings", pa.string()),
        ("sample", pa.int64()),
        ("prompt", pa.large_string()),
        ("completion", pa.large_string()),
        ("answer", pa.string()),
        ("gold", pa.string()),
        ("grader", pa.string()),
        ("correct", pa.bool_()),
        ("reward", pa.float64()),
        ("status", pa.string()),
        ("truncated", pa.bool_()),
        ("tokens", pa.int64()),
        ("score", pa.float64()),
    ]
)
