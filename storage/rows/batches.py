"""Measures rows as they are once decoded, and cuts and joins batches by that size.

A batch's own `nbytes` will not do: a dictionary, a run or a view holds a repeated value once.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from storage.errors import OverLimit
from storage.messages import _
from storage.rows.arrays import is_listlike

MIB = 2**20
BATCH_ROWS = 65_536
BATCH_BYTES = 8 * MIB
MAX_ROW_BYTES = 64 * MIB
# Of the parts of a file that cannot be unpacked a piece at a time.
MAX_UNPACKED_AT_ONCE = 256 * MIB
MAX_UNPACKED_BYTES = 16 * 1024 * MIB

_OFFSET_BYTES = 4
_VIEWS = (pa.string_view(), pa.binary_view())
_CODED = (pa.DictionaryType, pa.RunEndEncodedType, pa.ListViewType, pa.LargeListViewType)
_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())

# The bytes of each value, or one number if all have the same.
Sizes: TypeAlias = pa.Array | int


def rebatch(
    batches: Iterable[pa.RecordBatch], max_rows: int = BATCH_ROWS, max_bytes: int = BATCH_BYTES
) -> Iterator[pa.RecordBatch]:
    """Joins small batches and cuts large ones. Only a single row can be over `max_bytes`."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        for piece, piece_size in _pieces(batch, max_rows, max_bytes):
            if held and (size + piece_size > max_bytes or rows + len(piece) > max_rows):
                yield _joined(held)
                held, rows, size = [], 0, 0
            held.append(piece)
            rows, size = rows + len(piece), size + piece_size
            # Joining would copy each piece's whole dictionary.
            if 2 * rows >= max_rows or 2 * size >= max_bytes or _is_coded(piece.schema):
                yield _joined(held)
                held, rows, size = [], 0, 0
    if held:
        yield _joined(held)


def within_limits(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Cuts the batches of a user's file, and refuses too large a row or too much in all."""
    rows = total = 0
    for batch in batches:
        for piece, size in _pieces(batch, BATCH_ROWS, BATCH_BYTES):
            if size > MAX_ROW_BYTES:
                why = _("Row {row} holds {size:,} bytes. A row is at most {most} MiB.")
                raise OverLimit(why.format(row=rows + 1, size=size, most=MAX_ROW_BYTES // MIB))
            rows, total = rows + len(piece), total + size
            if total > MAX_UNPACKED_BYTES:
                why = _("The rows unpack to over {most} GiB.")
                raise OverLimit(why.format(most=MAX_UNPACKED_BYTES >> 30))
            yield piece


def read_at_most(reader: pa.RecordBatchReader, most: int, why: str) -> pa.Table:
    """Reads rows into memory. `why` refuses too many bytes, and may name `{most}` in MiB."""
    batches, size = [], 0
    for batch in reader:
        batches.append(batch)
        if (size := size + batch.nbytes) > most:
            raise OverLimit(why.format(most=most // MIB))
    return pa.Table.from_batches(batches, reader.schema)


def rows_that_fit(schema: pa.Schema) -> int:
    """How many rows fill a batch even if all their values are null."""
    return max(1, BATCH_BYTES // max(1, sum(map(_least_bytes, schema.types))))


def leading_rows(batch: pa.RecordBatch, room: int) -> tuple[int, int]:
    """How many of the first rows fit in so many bytes, and the bytes that they take."""
    ends = pc.cumulative_sum(row_sizes(batch))
    rows = bisect_right(ends, room, key=pa.Int64Scalar.as_py)
    return rows, ends[rows - 1].as_py() if rows else 0


def row_sizes(batch: pa.RecordBatch) -> pa.Array:
    sizes = _sum(map(_sizes, batch.columns))
    return pa.repeat(sizes, len(batch)) if isinstance(sizes, int) else sizes


def _pieces(
    batch: pa.RecordBatch, max_rows: int, max_bytes: int
) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Slices, and the bytes of each."""
    for first in range(0, len(batch), max_rows):
        rows = batch.slice(first, max_rows)
        if not _is_coded(rows.schema) and (size := rows.nbytes) <= max_bytes:
            yield rows, size
            continue
        ends = pc.cumulative_sum(row_sizes(rows))
        start = before = 0
        while start < len(rows):
            stop = bisect_right(ends, before + max_bytes, start + 1, key=pa.Int64Scalar.as_py)
            yield rows[start:stop], (end := ends[stop - 1].as_py()) - before
            start, before = stop, end


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return pa.concat_batches(batches) if len(batches) > 1 else batches[0]


def _is_coded(fields: Iterable[pa.Field]) -> bool:
    """Whether the values of any of them may take more bytes than their buffers do."""
    kinds = (getattr(field.type, "storage_type", field.type) for field in fields)
    return any(
        isinstance(kind, _CODED)
        or kind in (*_VIEWS, pa.null())
        or (kind.num_fields and _is_coded(map(kind.field, range(kind.num_fields))))
        for kind in kinds
    )


def _least_bytes(kind: pa.DataType) -> int:
    if pa.types.is_struct(kind):
        return sum(_least_bytes(field.type) for field in kind)
    try:
        return max(8, int(kind.bit_width) // 8)
    except ValueError:
        return 8


def _sizes(array: pa.Array) -> Sizes:
    kind = array.type
    if isinstance(array, pa.ExtensionArray):
        return _sizes(array.storage)
    if kind in _TEXTS or kind in _VIEWS:
        return pc.add(_lengths(array).cast(pa.int64()).fill_null(0), _OFFSET_BYTES)
    if pa.types.is_struct(kind):
        return _sum(_sizes(array.field(position)) for position in range(kind.num_fields))
    if pa.types.is_map(kind) or is_listlike(kind):
        return pc.add(_list_sizes(array), _OFFSET_BYTES)
    if pa.types.is_dictionary(kind):
        sizes = _sizes(array.dictionary)
        return sizes if isinstance(sizes, int) else sizes.take(array.indices).fill_null(4)
    if pa.types.is_run_end_encoded(kind):
        if isinstance(sizes := _sizes(array.values), int):
            return sizes
        runs = pa.RunEndEncodedArray.from_arrays(array.run_ends, sizes[: len(array.run_ends)])
        return pc.run_end_decode(runs.slice(array.offset, len(array)))
    try:
        return max(1, int(kind.bit_width) // 8)
    except ValueError:  # Nulls, which become values of some type.
        return 8


def _lengths(texts: pa.Array) -> pa.Array:
    if texts.type in _TEXTS:
        return pc.binary_length(texts)
    # Arrow has no function for this. A view is four integers, of which the first is the length.
    end = 4 * (texts.offset + len(texts))
    integers = pa.Array.from_buffers(pa.int32(), end, [None, texts.buffers()[1]])
    return pc.if_else(texts.is_valid(), integers.take(pa.arange(4 * texts.offset, end, 4)), 0)


def _list_sizes(lists: pa.Array) -> pa.Array:
    if pa.types.is_fixed_size_list(lists.type):
        lengths = pa.repeat(lists.type.list_size, len(lists))
        starts = pc.multiply(pa.arange(lists.offset, lists.offset + len(lists)), lengths)
    else:
        starts = (offsets := lists.offsets.cast(pa.int64()))[: len(lists)]
        lengths = lists.sizes if hasattr(lists, "sizes") else pc.subtract(offsets[1:], starts)
    ends = pc.add(starts, lengths)
    first, last = pc.min(starts).as_py() or 0, pc.max(ends).as_py() or 0
    if isinstance(sizes := _sizes(lists.values[first:last]), int):
        return pc.multiply(lengths, sizes)
    totals = pa.concat_arrays([pa.array([0]), pc.cumulative_sum(sizes)])
    return pc.subtract(*(totals.take(pc.subtract(each, first)) for each in (ends, starts)))


def _sum(parts: Iterable[Sizes]) -> Sizes:
    fixed, varied = 0, None
    for part in parts:
        if isinstance(part, int):
            fixed += part
        else:
            varied = part if varied is None else pc.add(varied, part)
    return fixed if varied is None else pc.add(varied, fixed)
