"""Reads an uploaded Parquet file, within the limits on what it unpacks to."""

from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from storage.messages import _
from storage.rows.arrays import leaves, plain
from storage.rows.codec import conform
from storage.rows.formats import checked, reading_as, refuse_nanoseconds
from storage.rows.parquet_reader import ParquetReader
from storage.rows.shape import shape_for
from storage.uploads import limits
from storage.uploads.options import ExaminedFile, Options


def read_parquet(file: BinaryIO, size: int, options: Options) -> ExaminedFile:
    with reading_as("Parquet"):
        source = ParquetReader(file)
        metadata, schema = source.metadata, source.schema
        limits.check_extent(rows=metadata.num_rows, columns=len(schema))
        chunks = (chunk for group in source.row_groups() for chunk in group.chunks)
        limits.check_packing(size, sum(chunk.unpacked_bytes for chunk in chunks))
        refuse_nanoseconds(file)
        shape = options.shape({column.name: column.type for column in shape_for(schema).columns})

    def batches() -> Iterator[pa.RecordBatch]:
        with reading_as("Parquet"):
            pieces = map(_with_short_values, checked(source.batches()))
            yield from conform(pa.RecordBatchReader.from_batches(schema, pieces), shape)

    return ExaminedFile("parquet", shape, metadata.num_rows, (), batches)


def _with_short_values(batch: pa.RecordBatch) -> pa.RecordBatch:
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if any(_longest(plain(values)) > limits.MAX_CELL_LENGTH for values in leaves(column)):
            raise limits.cell_too_long(_("Column {name!r}").format(name=name))
    return batch


def _longest(values: pa.Array) -> int:
    if values.type in (pa.string(), pa.large_string()):
        return pc.max(pc.utf8_length(values)).as_py() or 0
    if values.type in (pa.binary(), pa.large_binary()):
        return pc.max(pc.binary_length(values)).as_py() or 0
    return 0
