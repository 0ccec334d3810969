"""Files that are read or written a piece at a time come out as if they had been held whole."""

import io
import json
from unittest.mock import patch

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.data.formats import READERS
from benchmarks.data.writers import write_rows
from sampling.records.errors import UsageError

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text('a],"\\\né😀'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("k]"), inner, max_size=3),
    max_leaves=8,
)


def read(text, chunk):
    with patch("benchmarks.data.formats._CHUNK", chunk):
        return [row.values for row in READERS[".json"](io.BytesIO(text.encode()), "file")]


@given(st.lists(VALUES, max_size=5), st.sampled_from([None, 1]), st.integers(1, 40))
def test_an_array_reads_as_json_reads_it_wherever_it_is_cut(items, indent, chunk):
    assert read(json.dumps(items, indent=indent), chunk) == items


@pytest.mark.parametrize("chunk", [1, 7, 1000])
@pytest.mark.parametrize(
    "end", [",]", "", ' {"a": 1}]', ', {"a": "\\sqrt"}]', ', {"a": "b', "] x", ",\n{a}]"]
)
def test_a_fault_in_an_array_is_placed_where_json_places_it(end, chunk):
    text = '[{"a": 1},\n' + ", ".join(['{"a": [1, 2]}'] * 9) + end
    with pytest.raises(json.JSONDecodeError) as expected:
        json.loads(text)
    with pytest.raises(UsageError, match=f"line {expected.value.lineno}, column {expected.value.colno}:"):
        read(text, chunk)


def test_lines_longer_than_a_chunk_stay_whole():
    assert read('{"a": "long text"}\n{"b": 2}', 3) == [{"a": "long text"}, {"b": 2}]


def test_a_parquet_column_gets_the_type_that_fits_all_its_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.data.writers._BATCH_BYTES", 1)
    rows = [
        {"wider": 1, "mixed": 1, "huge": 2**60 + 1, "object": {}, "list": []},
        {"wider": 0.5, "mixed": "x", "huge": 0.5, "object": {"a": 1}, "list": [1], "late": True},
    ]
    write_rows(iter(rows), tmp_path / "rows.parquet")
    assert pq.read_table(tmp_path / "rows.parquet").to_pydict() == {
        "wider": [1, 0.5],
        "mixed": ["1", "x"],
        "huge": [str(2**60 + 1), "0.5"],
        "object": [{"a": None}, {"a": 1}],
        "list": [[], [1]],
        "late": [None, True],
    }
