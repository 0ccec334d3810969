"""Columns as integers, which can be sorted and compared by the million."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Indices = NDArray[np.int64]


class Coded:
    """A column as its distinct values, in order and with null first, and each row's index into them."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        encoded = column.dictionary_encode(null_encoding="encode").combine_chunks()
        values = encoded.dictionary.to_pylist()
        order = sorted(range(len(values)), key=lambda i: (values[i] is not None, values[i]))
        self.values = np.array(values, dtype=object)[order]
        self.codes = np.argsort(order).astype(np.int32)[encoded.indices.to_numpy()]

    def __getitem__(self, rows: Any) -> Any:
        return self.values[self.codes[rows]]

    def greatest(self, rows: Indices, owner: Indices) -> NDArray[np.object_]:
        """A value for each owner of rows, which is null only if all of its rows' are."""
        codes = np.zeros(owner.max() + 1, dtype=np.int32)
        np.maximum.at(codes, owner, self.codes[rows])
        return self.values[codes]


def combinations(table: pa.Table, names: Iterable[str]) -> tuple[Indices, Indices]:
    """The first row with each distinct combination of the columns' values, and each row's combination."""
    key = np.zeros(table.num_rows, dtype=np.int64)
    for name in names:
        column = Coded(table[name])
        if key.max(initial=0) >= 2**31:
            key = np.unique(key, return_inverse=True)[1]
        key = key * len(column.values) + column.codes
    _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
    return first, inverse


def with_columns(table: pa.Table, **columns: Any) -> pa.Table:
    """The table with new values in some of its columns, which keep their types."""
    for name, values in columns.items():
        field = table.schema.field(name)
        array = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, field.type)
        table = table.set_column(table.schema.get_field_index(name), field, array)
    return table
