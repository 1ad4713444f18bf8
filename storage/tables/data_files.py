"""Writes a stream of rows as Parquet data files, split by partition, with their metrics."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFileContent, FileFormat
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import DayTransform, IdentityTransform, UnknownTransform, VoidTransform
from pyiceberg.typedef import Record
from pyiceberg.types import TimestampType

from storage.errors import BadRequest, BadValue
from storage.messages import _
from storage.rows.arrays import plain, stored_values
from storage.rows.types import DAY, field_id, is_nanoseconds
from storage.tables.entries import ContentFile
from storage.tables.file_metrics import FileMetrics, columns_with_nan
from storage.tables.files import UnsupportedTable, file_io, store_errors
from storage.tables.stored_columns import StoredColumns

Partition = tuple[Any, ...]

TARGET_FILE = "write.target-file-size-bytes"
ROW_GROUP = "write.parquet.row-group-size-bytes"
MAX_BUFFER_BYTES = 32 * 2**20  # a row group is held in memory, so this also caps its size
MAX_OPEN_FILES = 32
# Statistics and a dictionary take ten copies of a value. Rows this wide get files with neither.
WIDE_ROW_BYTES = 4 * 2**20

_CODECS = {"uncompressed": "none", **{c: c for c in ("zstd", "snappy", "gzip", "brotli", "lz4")}}


def split(
    rows: pa.Table, spec: PartitionSpec, schema: Schema
) -> Iterator[tuple[Partition, pa.Table]]:
    """Each partition's values as a manifest holds them, and its rows in their order."""
    if not spec.fields:
        yield (), rows
        return
    struct = rows.to_struct_array().combine_chunks()
    keys = {str(part.field_id): transformed_values(struct, part, schema) for part in spec.fields}
    numbered = pa.table({**keys, "row": pa.arange(0, rows.num_rows)})
    groups = numbered.group_by(list(keys), use_threads=False).aggregate([("row", "list")])
    partitions = zip(*(groups[name].to_pylist() for name in keys), strict=True)
    for partition, positions in zip(partitions, groups["row_list"], strict=True):
        yield partition, pa.Table.from_struct_array(struct.take(positions.values))


def transformed_values(rows: pa.StructArray, part: PartitionField, schema: Schema) -> pa.Array:
    if isinstance(part.transform, VoidTransform):
        return pa.nulls(len(rows), pa.int32())
    if (path := _path(rows.type, part.source_id)) is None:
        why = _("Partition field {name!r} has no source column.")
        raise UnsupportedTable(why.format(name=part.name))
    if isinstance(part.transform, UnknownTransform):
        why = _("Partition field {name!r} has a transform that is not known.")
        raise UnsupportedTable(why.format(name=part.name))
    source = plain(pc.struct_field(rows, path))
    if isinstance(part.transform, IdentityTransform):
        return stored_values(source)
    kind = schema.find_type(part.source_id)
    if is_nanoseconds(source.type):  # Every transform gives what it does for the microsecond.
        source = _floor_divide(stored_values(source), 1000).view(pa.timestamp("us"))
        kind = TimestampType()
    if isinstance(part.transform, DayTransform) and pa.types.is_timestamp(source.type):
        # pyiceberg-core puts the last second of a day before 1970 in the next day.
        return _floor_divide(stored_values(source), DAY).cast(pa.int32())
    transform = part.transform.pyarrow_transform(kind)
    values = stored_values(transform(source))
    if pa.types.is_decimal(source.type):
        try:  # Truncating a negative decimal can add a digit, for which a manifest has no room.
            values.validate(full=True)
        except pa.ArrowInvalid:
            why = _("the value is too low for partition field {name!r}; widen the decimal")
            column = schema.find_column_name(part.source_id)
            raise BadValue(why.format(name=part.name), column=column) from None
    return values


def _floor_divide(numbers: pa.Array, divisor: int) -> pa.Array:
    quotients = pc.divide(numbers, divisor)
    rounded_up = pc.greater(pc.multiply(quotients, divisor), numbers)
    return pc.subtract(quotients, rounded_up.cast(pa.int64()))


def _path(struct: pa.StructType, wanted: int) -> list[int] | None:
    for position, field in enumerate(struct):
        if field_id(field) == wanted:
            return [position]
        if pa.types.is_struct(field.type) and (inner := _path(field.type, wanted)):
            return [position, *inner]
    return None


def target_file_bytes(metadata: TableMetadata) -> int:
    return _setting(metadata, TARGET_FILE, 512 * 2**20)


def _setting(metadata: TableMetadata, name: str, default: int) -> int:
    text = metadata.properties.get(name, str(default))
    if not text.isdecimal() or not int(text):
        why = _("The table's {name} must be a positive number, not {text!r}.")
        raise BadRequest(why.format(name=name, text=text))
    return int(text)


class _ParquetWriter(pq.ParquetWriter):
    def __del__(self) -> None:
        """Does nothing. PyArrow's would try a failed `close` again, and raise in the collector."""


@dataclass
class _OpenFile:
    location: str
    stream: pa.NativeFile
    writer: pq.ParquetWriter
    partition: Partition
    is_wide: bool
    metrics: FileMetrics
    footers: list[pq.FileMetaData]  # The writer adds its footer when it is closed.


class DataFileWriter:
    """`schema` is the table's, with field ids and any lineage. `new_location` names each file."""

    def __init__(
        self,
        metadata: TableMetadata,
        schema: pa.Schema,
        new_location: Callable[[], str],
        spec_id: int | None = None,
    ) -> None:
        self._spec = metadata.spec() if spec_id is None else metadata.specs()[spec_id]
        self._metadata, self._schema, self._new_location = metadata, schema, new_location
        self._file_size = target_file_bytes(metadata)
        self._group_rows = _setting(metadata, "write.parquet.row-group-limit", 2**20)
        group_size = _setting(metadata, ROW_GROUP, MAX_BUFFER_BYTES)
        self._group_size = min(group_size, self._file_size, MAX_BUFFER_BYTES)
        codec = metadata.properties.get("write.parquet.compression-codec", "zstd")
        self._codec = _CODECS.get(codec.lower(), "zstd")
        # By the partition's `repr`, in which -0.0 is not 0.0, and NaN is NaN.
        self._open: dict[str, _OpenFile] = {}
        self._written: list[ContentFile] = []
        self._stored = StoredColumns(schema)
        self._with_nan: set[int] = set()  # Only grows, so a column ends a partition's file once.

    def write(self, batches: Iterable[pa.RecordBatch]) -> list[ContentFile]:
        spec, schema = self._spec, self._metadata.schema()
        try:
            for group in self._row_groups(batches):
                self._wait_for_uploads()
                for partition, rows in split(group, spec, schema):
                    self._add(partition, self._stored.of(rows))
            for key in list(self._open):
                self._close(key)
        finally:
            # Left open, an upload would finish on garbage collection, after the clean-up.
            for file in self._open.values():
                for part in (file.writer, file.stream):
                    with suppress(OSError, RuntimeError, pa.ArrowException):
                        part.close()
        return self._written

    def _row_groups(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
        held: list[pa.RecordBatch] = []
        size = 0
        for batch in batches:
            arrays = [a.view(f.type) for a, f in zip(batch.columns, self._schema, strict=True)]
            batch = pa.RecordBatch.from_arrays(arrays, schema=self._schema)
            step = max(1, batch.num_rows * self._group_size // max(batch.nbytes, 1))
            for start in range(0, batch.num_rows, step):
                piece = batch.slice(start, step)
                if held and size + piece.nbytes > self._group_size:
                    yield pa.Table.from_batches(held)
                    held, size = [], 0
                held.append(piece)
                size += piece.nbytes
        if held:
            yield pa.Table.from_batches(held)

    def _wait_for_uploads(self) -> None:
        """Arrow uploads in the background, and holds without limit what the store has not taken."""
        for file in self._open.values():
            with store_errors(file.location):
                file.stream.flush()

    def _add(self, partition: Partition, rows: pa.Table) -> None:
        key, is_wide = repr(partition), rows.nbytes > WIDE_ROW_BYTES * rows.num_rows
        with_nan = set(columns_with_nan(rows.schema, rows.columns))
        self._with_nan |= with_nan
        # Which columns have statistics is settled when a file is opened.
        if (file := self._open.get(key)) and (
            file.is_wide != is_wide or with_nan - file.metrics.with_nan
        ):
            self._close(key)
        if key not in self._open:
            if len(self._open) == MAX_OPEN_FILES:
                self._close(next(iter(self._open)))
            metrics, footers = (
                FileMetrics(self._metadata, rows.schema, is_wide=is_wide, with_nan=self._with_nan),
                list[pq.FileMetaData](),
            )
            with store_errors(location := self._new_location()):
                stream = file_io().new_output(location).create(overwrite=True)
                writer = _ParquetWriter(
                    stream,
                    rows.schema,
                    compression=self._codec,
                    store_decimal_as_integer=True,
                    data_page_version="1.0",  # Spark cannot read the booleans of version 2 pages.
                    use_dictionary=not is_wide,
                    write_statistics=metrics.parquet_statistics,
                    metadata_collector=footers,
                )
            self._open[key] = _OpenFile(
                location, stream, writer, partition, is_wide, metrics, footers
            )
        file = self._open[key]
        file.metrics.add(rows)
        with store_errors(file.location):
            file.writer.write_table(rows, self._group_rows)
            full = file.stream.tell() >= self._file_size
        if full:
            self._close(key)

    def _close(self, key: str) -> None:
        file = self._open[key]
        with store_errors(file.location):
            file.writer.close()
            size = file.stream.tell()
            file.stream.close()
        del self._open[key]
        entry = ContentFile.of(
            self._spec.spec_id,
            content=DataFileContent.DATA,
            file_path=file.location,
            file_format=FileFormat.PARQUET,
            partition=Record(*file.partition),
            file_size_in_bytes=size,
            **file.metrics.for_manifest(file.footers[0]),
        )
        self._written.append(entry)
