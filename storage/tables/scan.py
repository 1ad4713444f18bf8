"""Reading a snapshot one batch at a time."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestEntry
from pyiceberg.table import FileScanTask, ManifestGroupPlanner
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import UUIDType

from storage.errors import BadValue
from storage.tables.arrays import BATCH_BYTES, BATCH_ROWS, build
from storage.tables.files import (
    CorruptFile,
    UnsupportedTable,
    file_io,
    manifests_of,
    reading,
    require_inside,
)
from storage.tables.filters import RowFilter
from storage.tables.projection import Projection, field_id, with_mapped_ids

SMALL_FILE_BYTES = 4 * 2**20  # fetched in one request, not in one for each column
READ_BUFFER_BYTES = 2**20


def plan(
    metadata: TableMetadata, snapshot: Snapshot, row_filter: RowFilter | None
) -> list[FileScanTask]:
    """The data files that may hold a wanted row, oldest first."""
    ages: dict[str, int] = {}

    def admit(entry: ManifestEntry) -> bool:
        file = entry.data_file
        require_inside(metadata.location, file.file_path)
        if file.content == DataFileContent.EQUALITY_DELETES:
            raise UnsupportedTable(
                "The table has equality deletes, which cannot be applied here. "
                "Compact it with the engine that wrote them."
            )
        if file.file_format == FileFormat.PUFFIN:
            raise UnsupportedTable(
                "The table has deletion vectors, which cannot be applied here. "
                "Compact it with the engine that wrote them."
            )
        if file.file_format != FileFormat.PARQUET:
            raise UnsupportedTable(f"Only Parquet can be read, and {file.file_path} is not.")
        ages[file.file_path] = entry.sequence_number or 0
        return True

    io = file_io()
    pruning = row_filter.expression if row_filter and _can_prune(metadata) else AlwaysTrue()
    planner = ManifestGroupPlanner(metadata, io, pruning)
    with reading(snapshot.manifest_list):
        # Writers list the newest manifest first, and format version 1 has no other sign of age.
        tasks = planner.plan_files(manifests_of(snapshot, metadata.location)[::-1], admit)
    return sorted(tasks, key=lambda task: ages[task.file.file_path])


def _can_prune(metadata: TableMetadata) -> bool:
    """PyIceberg holds a UUID partition against a filter's bytes, and so prunes every file."""
    schema = metadata.schema()
    return not any(
        isinstance(part.transform, IdentityTransform)
        and part.source_id in schema.field_ids
        and schema.find_type(part.source_id) == UUIDType()
        for spec in metadata.partition_specs
        for part in spec.fields
    )


class Scan:
    """Reads planned files as `schema`, whose fields carry their ids."""

    def __init__(
        self, metadata: TableMetadata, schema: pa.Schema, row_filter: RowFilter | None, offset: int
    ) -> None:
        self._metadata, self._schema, self._filter = metadata, schema, row_filter
        self._to_skip = offset

    def batches(self, tasks: list[FileScanTask]) -> Iterator[pa.RecordBatch]:
        for task in tasks:
            deleted = deleted_positions(task)
            if not self._skips(task.file.record_count - len(deleted)):
                with reading(task.file.file_path), closing(_open(task.file)) as source:
                    yield from self._read(task.file, _parquet(source), deleted)

    def _skips(self, rows: int) -> bool:
        """Passes over rows unread, where the offset covers them and no filter thins them."""
        if self._filter or rows > self._to_skip:
            return False
        self._to_skip -= rows
        return True

    def _read(
        self, file: DataFile, parquet: pq.ParquetFile, deleted: pa.Array
    ) -> Iterator[pa.RecordBatch]:
        wanted = set(map(field_id, self._schema))
        fields = [f for f in self._fields(file, parquet.schema_arrow) if field_id(f) in wanted]
        end = 0
        for index in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(index)
            position, end = end, end + group.num_rows
            gone = deleted.filter(
                pc.and_(pc.greater_equal(deleted, position), pc.less(deleted, end))
            )
            if self._skips(group.num_rows - len(gone)):
                continue
            rows = BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
            for batch in parquet.iter_batches(
                max(1, min(rows, BATCH_ROWS)), [index], [f.name for f in fields], use_threads=False
            ):
                start, position = position, position + batch.num_rows
                batch = self._project(batch, fields, file)
                if len(gone):
                    batch = batch.filter(pc.invert(pc.is_in(pa.arange(start, position), gone)))
                if self._filter:
                    batch = self._filter.apply(batch)
                skipped = min(self._to_skip, batch.num_rows)
                self._to_skip -= skipped
                if skipped < batch.num_rows:
                    yield batch.slice(skipped)

    def _fields(self, file: DataFile, written: pa.Schema) -> list[pa.Field]:
        if any(field_id(field) is not None for field in written):
            return list(written)
        if mapping := self._metadata.properties.get("schema.name-mapping.default"):
            return with_mapped_ids(list(written), orjson.loads(mapping))
        raise UnsupportedTable(f"{file.file_path} has no field ids, and the table no name mapping.")

    def _project(
        self, batch: pa.RecordBatch, fields: list[pa.Field], file: DataFile
    ) -> pa.RecordBatch:
        columns = {field_id(f): (f, batch[f.name].view(f.type)) for f in fields}
        # A column that the file lacks may be spelled out in its partition; otherwise it is null.
        constants: dict[int | None, Any] = {
            part.source_id: file.partition[position]
            for position, part in enumerate(self._metadata.specs()[file.spec_id].fields)
            if isinstance(part.transform, IdentityTransform)
        }
        for field in self._schema:
            if (wanted := field_id(field)) not in columns:
                constant = constants.get(wanted)
                value = build([getattr(constant, "bytes", constant)], field.type)
                columns[wanted] = field, value.take(pa.repeat(0, batch.num_rows))
        given, arrays = zip(*columns.values(), strict=True)
        try:
            return Projection().batch(pa.record_batch(list(arrays), pa.schema(given)), self._schema)
        except BadValue as error:
            raise CorruptFile(f"{file.file_path} does not fit the table: {error}") from None


def _open(file: DataFile) -> pa.NativeFile:
    source = file_io().new_input(file.file_path).open()
    if file.file_size_in_bytes > SMALL_FILE_BYTES:
        return source
    with source:
        return pa.BufferReader(source.read())


def _parquet(source: pa.NativeFile) -> pq.ParquetFile:
    return pq.ParquetFile(
        source, pre_buffer=False, buffer_size=READ_BUFFER_BYTES, coerce_int96_timestamp_unit="us"
    )


def deleted_positions(task: FileScanTask) -> pa.Array:
    positions = []
    for file in task.delete_files:
        with reading(file.file_path), closing(_open(file)) as source:
            for batch in _parquet(source).iter_batches(columns=["file_path", "pos"]):
                positions.append(
                    batch["pos"].filter(pc.equal(batch["file_path"], task.file.file_path))
                )
    return pa.chunked_array(positions, pa.int64()).unique()
