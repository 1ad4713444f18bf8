"""Rows as bytes that are equal exactly when the rows are."""

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from storage.rows.arrays import plain, ticks
from storage.rows.canonical import is_bytes, json_values

_BYTES = pa.large_binary()


def row_bytes(batch: pa.RecordBatch) -> pa.Array:
    """NaN equals NaN, -0.0 differs from 0.0, and the order of a map's entries does not count."""
    cells = [_cell_bytes(column).fill_null(b"~") for column in batch.columns]
    return pc.binary_join_element_wise(*cells, pa.scalar(b",", _BYTES))


def _cell_bytes(array: pa.Array) -> pa.Array:
    if pa.types.is_nested(array.type):
        return pa.array((orjson.dumps(value) for value in json_values(array)), _BYTES)
    array = ticks(plain(array))
    if pa.types.is_string(array.type) or is_bytes(array.type):
        # The length keeps a comma or a "~" in the value from reading as anything else.
        length = _cell_bytes(pc.binary_length(array))
        return pc.binary_join_element_wise(length, array.cast(_BYTES), pa.scalar(b":", _BYTES))
    return array.cast(pa.large_string()).cast(_BYTES)
