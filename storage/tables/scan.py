"""Plans which data files a read needs, and reads them one batch at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, cast

import orjson
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestFile,
)
from pyiceberg.table import FileScanTask
from pyiceberg.table.delete_file_index import DeleteFileIndex
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import IdentityTransform
from pyiceberg.typedef import Record
from pyiceberg.utils.concurrent import ExecutorFactory

from storage.catalog.interface import Json
from storage.errors import BadValue
from storage.messages import _
from storage.rows.arrays import ArrayConverter, build, is_listlike
from storage.rows.batches import BATCH_ROWS, rows_that_fit
from storage.rows.filters import RowFilter
from storage.rows.parquet_reader import ParquetReader
from storage.rows.types import FIELD_ID, INITIAL_DEFAULT, field_id
from storage.tables.defaults import default_value
from storage.tables.files import CorruptFile, UnsupportedTable, file_io, reading, require_inside
from storage.tables.manifests import live_entries, manifests_of
from storage.tables.pruning import Pruner

SMALL_FILE_BYTES = 4 * 2**20  # fetched in one request, not in one for each column

# Rows, and beside them their positions.
Placed = Iterator[tuple[pa.RecordBatch, pa.Array]]


def plan(
    metadata: TableMetadata, snapshot: Snapshot | None, row_filter: RowFilter | None
) -> list[FileScanTask]:
    """The data files that may hold a wanted row, oldest first."""
    if snapshot is None:
        return []
    pruner = Pruner(metadata, row_filter.expression if row_filter else AlwaysTrue())

    def matching(manifest: ManifestFile) -> list[ManifestEntry]:
        return [entry for entry in live_entries(manifest) if pruner.file_may_match(entry.data_file)]

    with reading(snapshot.manifest_list):  # Pruning decodes bounds, which may be damaged too.
        # Writers list the newest manifest first, and format version 1 has no other sign of age.
        listed = manifests_of(snapshot, metadata.location)[::-1]
        manifests = _without_obsolete_deletes(list(filter(pruner.manifest_may_match, listed)))
        entries = list(chain(*ExecutorFactory.get_or_create().map(matching, manifests)))
    data, deletes = [], DeleteFileIndex()
    for entry in entries:
        _require_readable(file := entry.data_file, metadata.location)
        if file.content == DataFileContent.DATA:
            data.append((entry.sequence_number or 0, file))
        else:
            deletes.add_delete_file(entry, _partition_key(file))
    return [
        FileScanTask(file, deletes.for_data_file(age, file, _partition_key(file)))
        for age, file in sorted(data, key=lambda each: each[0])
    ]


def _without_obsolete_deletes(manifests: list[ManifestFile]) -> list[ManifestFile]:
    """Leaves out the delete manifests that are older than all data, and so apply to none."""
    data = [each for each in manifests if each.content == ManifestContent.DATA]
    oldest = min((each.min_sequence_number or 0 for each in data), default=0)
    return [
        each
        for each in manifests
        if each.content == ManifestContent.DATA or (data and (each.sequence_number or 0) >= oldest)
    ]


def _require_readable(file: DataFile, root: str) -> None:
    require_inside(root, file.file_path)
    is_vector = file.file_format == FileFormat.PUFFIN
    if is_vector or file.content == DataFileContent.EQUALITY_DELETES:
        why = _(
            "The table has {deletes}, which cannot be applied here. Compact it with the "
            "engine that wrote them."
        )
        deletes = _("deletion vectors") if is_vector else _("equality deletes")
        raise UnsupportedTable(why.format(deletes=deletes))
    if file.file_format != FileFormat.PARQUET:
        why = _("Only Parquet can be read, and {path} is not.")
        raise UnsupportedTable(why.format(path=file.file_path))


def _partition_key(file: DataFile) -> Record:
    """Equal for a data file and its position deletes. Those name their file, so a key may be
    shared: floats are left out, since NaN equals nothing and PyIceberg rounds doubles."""
    values = (file.partition[position] for position in range(len(file.partition)))
    return Record(*(None if isinstance(value, float) else value for value in values))


def identity_values(metadata: TableMetadata, file: DataFile) -> dict[int, Any]:
    """The values that a file's partition spells out, by the ids of their columns."""
    return {
        part.source_id: file.partition[position]
        for position, part in enumerate(metadata.specs()[file.spec_id].fields)
        if isinstance(part.transform, IdentityTransform)
    }


class FileScan:
    """Reads planned files as `schema`, whose fields carry their ids."""

    def __init__(
        self, metadata: TableMetadata, schema: pa.Schema, row_filter: RowFilter | None = None
    ) -> None:
        self._metadata, self._schema, self._filter = metadata, schema, row_filter

    def batches(self, tasks: list[FileScanTask]) -> Iterator[pa.RecordBatch]:
        return (batch for batch, __ in self.placed(tasks, 0))

    def placed(self, tasks: list[FileScanTask], after: int) -> Placed:
        """Gives the rows after a position, and opens no file or row group that ends before it.

        Positions count every row of the files from 1, whether or not it is deleted or filtered.
        """
        end = 0
        for task in tasks:
            before, end = end, end + task.file.record_count
            if end > after:
                deleted = deleted_positions(task)
                with reading(task.file.file_path), _open(task.file) as source:
                    for batch, places in self._read(task.file, source, after - before, deleted):
                        yield batch, pc.add(places, before + 1)

    def _read(self, file: DataFile, source: ParquetReader, first: int, deleted: pa.Array) -> Placed:
        """Gives the rows from `first` on, with their places in the file. Both count from 0."""
        wanted = set(map(field_id, self._schema))
        fields = [f for f in self._fields(file, source.schema) if field_id(f) in wanted]
        leaves = source.leaves_of({field.name for field in fields})
        # The file may lack most of the columns.
        most = min(BATCH_ROWS, rows_that_fit(self._schema))
        end = 0
        for group in source.row_groups():
            at, end = end, end + group.rows
            if end <= first:
                continue
            gone = deleted.filter(pc.and_(pc.greater_equal(deleted, at), pc.less(deleted, end)))
            for batch in source.read(group, leaves, most):
                start, at = at, at + batch.num_rows
                if at <= first:
                    continue
                places = pa.arange(max(start, first), at)
                batch = self._project(batch.slice(batch.num_rows - len(places)), fields, file)
                if len(gone):
                    stays = pc.invert(pc.is_in(places, gone))
                    batch, places = batch.filter(stays), places.filter(stays)
                if self._filter:
                    passes = self._filter.mask(batch)
                    batch, places = batch.filter(passes), places.filter(passes)
                if batch.num_rows:
                    yield batch, places

    def _fields(self, file: DataFile, written: pa.Schema) -> list[pa.Field]:
        if any(field_id(field) is not None for field in written):
            return list(written)
        if mapping := self._metadata.properties.get("schema.name-mapping.default"):
            return with_mapped_ids(list(written), orjson.loads(mapping))
        why = _("{path} has no field ids, and the table no name mapping.")
        raise UnsupportedTable(why.format(path=file.file_path))

    def _project(
        self, batch: pa.RecordBatch, fields: list[pa.Field], file: DataFile
    ) -> pa.RecordBatch:
        if fields:  # A batch with no columns still has its number of rows.
            batch = pa.record_batch([batch[f.name].view(f.type) for f in fields], pa.schema(fields))
        try:
            return Projection(identity_values(self._metadata, file)).batch(batch, self._schema)
        except BadValue as error:
            why = _("{path} does not fit the table: {error}")
            raise CorruptFile(why.format(path=file.file_path, error=error)) from None


@contextmanager
def _open(file: DataFile) -> Iterator[ParquetReader]:
    with cast(pa.NativeFile, file_io().new_input(file.file_path).open()) as source:
        if source.size() > SMALL_FILE_BYTES:
            yield ParquetReader(source, remote=True)
        else:
            yield ParquetReader(pa.BufferReader(source.read()))


def deleted_positions(task: FileScanTask) -> pa.Array:
    positions, path = [], task.file.file_path
    for file in task.delete_files:
        with reading(file.file_path), _open(file) as source:
            for batch in source.batches(source.leaves_of({"file_path", "pos"})):
                positions.append(batch["pos"].filter(pc.equal(batch["file_path"], path)))
    return pa.chunked_array(positions, pa.int64()).unique()


class Projection(ArrayConverter):
    """Gives a data file's columns today's names and types. Fields are matched by id.

    `constants` are the file's identity partition values, by the ids of their columns.
    """

    def __init__(self, constants: Mapping[int, Any]) -> None:
        self._constants = constants

    def absent(self, field: pa.Field, length: int) -> pa.Array:
        if (key := field_id(field)) is not None and key in self._constants:
            constant = self._constants[key]
            value = build([getattr(constant, "bytes", constant)], field.type)
        else:
            value = default_value(field, INITIAL_DEFAULT)
        return value.take(pa.repeat(0, length))

    def sources(self, given: Sequence[pa.Field], wanted: Sequence[pa.Field]) -> list[int | None]:
        positions = {field_id(field): position for position, field in enumerate(given)}
        return [positions.get(field_id(field)) for field in wanted]

    def primitive(self, array: pa.Array, kind: pa.DataType) -> pa.Array:
        if kind == pa.uuid():
            return pa.ExtensionArray.from_storage(kind, array)
        return array if array.type == kind else array.cast(kind)


def with_mapped_ids(fields: Sequence[pa.Field], mapping: list[Json]) -> list[pa.Field]:
    """Ids from the table's name mapping, for a file that was written without any."""
    entries = {name: entry for entry in mapping for name in entry["names"]}
    return [_mapped(field, entries.get(field.name, {})) for field in fields]


def _mapped(field: pa.Field, entry: Json) -> pa.Field:
    kind, inner = field.type, entry.get("fields") or []
    if pa.types.is_struct(kind):
        kind = pa.struct(with_mapped_ids(list(kind), inner))
    elif pa.types.is_map(kind):
        parts = [kind.key_field.with_name("key"), kind.item_field.with_name("value")]
        kind = pa.map_(*with_mapped_ids(parts, inner))
    elif is_listlike(kind):
        [element] = with_mapped_ids([kind.value_field.with_name("element")], inner)
        kind = pa.large_list(element) if pa.types.is_large_list(kind) else pa.list_(element)
    metadata = None if entry.get("field-id") is None else {FIELD_ID: str(entry["field-id"])}
    return pa.field(field.name, kind, field.nullable, metadata)
