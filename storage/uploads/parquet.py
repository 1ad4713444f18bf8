"""Reads an uploaded Parquet file, within the limits on what it unpacks to."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from storage.messages import _
from storage.rows.arrays import BATCH_BYTES, plain
from storage.rows.codec import conform
from storage.rows.formats import open_parquet, reading_as, refuse_nanoseconds
from storage.rows.shape import shape_for
from storage.uploads import limits
from storage.uploads.options import ExaminedFile, Options


def read_parquet(file: BinaryIO, size: int, options: Options) -> ExaminedFile:
    with reading_as("Parquet"):
        footer = open_parquet(file)
        metadata, schema = footer.metadata, footer.schema_arrow
        limits.check_extent(rows=metadata.num_rows, columns=len(schema))
        groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
        chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
        limits.check_packing(size, sum(chunk.total_uncompressed_size for chunk in chunks))
        refuse_nanoseconds(file)
        shape = options.shape({column.name: column.type for column in shape_for(schema).columns})
    # A long value that is repeated is small in the file, and must stay so until it is measured.
    large = {c.path_in_schema for c in chunks if c.total_uncompressed_size > 16 * limits.MIB}
    coded = {c.path_in_schema for c in chunks if c.physical_type == "BYTE_ARRAY"} - large
    # Arrow cannot read these encodings into a dictionary.
    coded -= {c.path_in_schema for c in chunks if any("DELTA" in way for way in c.encodings)}
    widest = max((g.total_byte_size // max(g.num_rows, 1) for g in groups), default=0)
    at_once = max(1, min(limits.ROWS_AT_ONCE, BATCH_BYTES // (widest + 1)))

    def batches() -> Iterator[pa.RecordBatch]:
        with reading_as("Parquet"):
            texts = [field.name for field in schema if field.name in coded and _is_text(field.type)]
            source = open_parquet(file, as_dictionary=texts)
            pieces = _unpacked(source.iter_batches(at_once, use_threads=False), schema)
            yield from conform(pa.RecordBatchReader.from_batches(schema, pieces), shape)

    return ExaminedFile("parquet", shape, metadata.num_rows, (), batches)


def _unpacked(batches: Iterator[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    total = 0
    for batch in batches:
        batch.validate(full=True)  # Arrow trusts offsets and UTF-8 until asked
        longest = sum(map(_longest, batch.columns, schema.names))
        step = max(1, BATCH_BYTES // (longest + 1))
        for start in range(0, batch.num_rows, step):
            columns = zip(batch.slice(start, step).columns, schema.types, strict=True)
            arrays = [each if each.type == kind else plain(each) for each, kind in columns]
            piece = pa.RecordBatch.from_arrays(arrays, schema=schema)
            if (total := total + piece.nbytes) > limits.MAX_UNPACKED_BYTES:
                why = _("The rows unpack to over {most} GiB.")
                raise limits.OverLimit(why.format(most=limits.MAX_UNPACKED_BYTES >> 30))
            yield piece


def _longest(array: Any, name: str) -> int:
    values = array.dictionary if pa.types.is_dictionary(array.type) else array
    if not _is_text(values.type):
        return 0
    is_bytes = values.type in (pa.binary(), pa.large_binary())
    longest: int = pc.max((pc.binary_length if is_bytes else pc.utf8_length)(values)).as_py() or 0
    if longest > limits.MAX_CELL_LENGTH:
        raise limits.cell_too_long(_("Column {name!r}").format(name=name))
    return longest


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
