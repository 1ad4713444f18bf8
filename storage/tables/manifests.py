"""Reads and writes manifests and manifest lists, in format versions 1 to 3."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pyiceberg import types
from pyiceberg.manifest import (
    DEFAULT_READ_VERSION,
    MANIFEST_ENTRY_SCHEMAS,
    MANIFEST_LIST_FILE_SCHEMAS,
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    PartitionFieldSummary,
    write_manifest,
)
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.typedef import Record

from storage.objects import open_store
from storage.tables.avro import RecordType, read_records, written_schema
from storage.tables.files import file_io, require_inside, store_errors, unreadable
from storage.tables.referenced_files import canonical

# The spec's field ids, which are the same in every version, wherever a writer puts the field.
_STATUS, _DATA_FILE, _MANIFEST_PATH = 0, 2, 500
_PATH, _PARTITION, _SIZE, _CONTENT = 100, 102, 104, 134
_SUMMARIES = 13  # the position of `partitions` in a manifest list's record

# Java sorts UUIDs as signed, and -0.0 below 0.0, so it would misread a summary of these types.
_NO_AGREED_ORDER = types.UUIDType | types.FloatType | types.DoubleType

_LIST_SCHEMA = MANIFEST_LIST_FILE_SCHEMAS[DEFAULT_READ_VERSION]
_ENTRY_SCHEMA = MANIFEST_ENTRY_SCHEMAS[DEFAULT_READ_VERSION]
# The numbers are the spec's field ids, and -1 is the record itself.
_MANIFESTS = RecordType(
    _LIST_SCHEMA, {-1: ManifestFile, 508: PartitionFieldSummary}, {517: ManifestContent}
)
_ENTRIES = RecordType(
    _ENTRY_SCHEMA,
    {-1: ManifestEntry, 2: DataFile},
    {0: ManifestEntryStatus, 101: FileFormat, 134: DataFileContent},
)
# To list files, records are taken as written, so an unsupported table can be listed too.
_AS_WRITTEN = RecordType()


@dataclass(frozen=True)
class ManifestContents:
    """The files that a manifest or a manifest list names. The totals leave delete files out."""

    files: list[str]
    data_files: int = 0
    data_bytes: int = 0


def read_manifest_list(location: str) -> ManifestContents:
    with _read_as_written(location) as (records, at):
        return ManifestContents([canonical(record[at[_MANIFEST_PATH]]) for record in records])


def read_manifest(location: str) -> ManifestContents:
    """Lists data files, delete files and deletion vectors, less those recorded as removed."""
    files, sizes = [], []
    with _read_as_written(location) as (entries, at):
        for entry in entries:
            if entry[at[_STATUS]] != ManifestEntryStatus.DELETED:
                file = entry[at[_DATA_FILE]]
                files.append(canonical(file[at[_PATH]]))
                if _CONTENT not in at or file[at[_CONTENT]] == DataFileContent.DATA:
                    sizes.append(file[at[_SIZE]])
        return ManifestContents(files, len(sizes), sum(sizes))


@contextmanager
def _read_as_written(location: str) -> Iterator[tuple[Iterator[Any], dict[int, int]]]:
    """Gives the records, and by field id the position of each field in its struct."""
    data = open_store().get(location)
    fields = written_schema(data, location).fields
    nested = [getattr(f.field_type, "fields", ()) for f in fields if f.field_id == _DATA_FILE]
    positions = {f.field_id: at for each in (fields, *nested) for at, f in enumerate(each)}
    try:
        yield read_records(data, location, _AS_WRITTEN), positions
    except (KeyError, TypeError) as error:  # It is Avro, but lacks a field that the spec requires.
        raise unreadable(location, ValueError("it is not a manifest")) from error


def manifests_of(snapshot: Snapshot, root: str) -> list[ManifestFile]:
    """Reads a snapshot's manifest list. Refuses a path outside `root`, the table's location."""
    require_inside(root, location := snapshot.manifest_list)
    manifests = list(read_records(_fetch(location), location, _MANIFESTS))
    for manifest in manifests:
        require_inside(root, manifest.manifest_path)
    return manifests


def live_entries(manifest: ManifestFile) -> list[ManifestEntry]:
    """Reads the entries that are not deleted, with what they inherit from their manifest."""
    entries = read_records(_fetch(manifest.manifest_path), manifest.manifest_path, _ENTRIES)
    live = [entry for entry in entries if entry.status != ManifestEntryStatus.DELETED]
    for entry in live:
        entry.data_file.spec_id = manifest.partition_spec_id
        if entry.snapshot_id is None:
            entry.snapshot_id = manifest.added_snapshot_id
        # Format version 1 has no sequence numbers: they are all 0.
        if entry.status == ManifestEntryStatus.ADDED or manifest.sequence_number == 0:
            if entry.sequence_number is None:
                entry.sequence_number = manifest.sequence_number
            if entry.file_sequence_number is None:
                entry.file_sequence_number = manifest.sequence_number
    return live


def _fetch(location: str) -> bytes:
    """Reads a file with the short time-outs of `file_io`, since a reader or a writer waits."""
    with store_errors(location), file_io().new_input(location).open() as file:
        return file.read()


class ManifestSpec(PartitionSpec):
    """A partition spec that knows its fields' types, even where their columns are gone."""

    _type: types.StructType

    def partition_type(self, schema: Schema) -> types.StructType:
        return self._type

    def partition_to_path(self, data: Record, schema: Schema) -> str:
        """Only tells partitions apart, for a snapshot's summary. No file is named by it."""
        return f"{self.spec_id}/{data!r}"


def manifest_spec(metadata: TableMetadata, replaced: ManifestFile | None = None) -> ManifestSpec:
    """The spec of a manifest that takes the place of `replaced`, or else the table's default."""
    spec = metadata.specs()[replaced.partition_spec_id] if replaced else metadata.spec()
    fields = spec.partition_type(metadata.schema()).fields
    kinds = [field.field_type for field in fields]
    if replaced and types.UnknownType() in kinds:
        pairs = zip(kinds, _written_types(replaced.manifest_path), strict=True)
        kinds = [written if kind == types.UnknownType() else kind for kind, written in pairs]
    typed = ManifestSpec.model_validate({"spec-id": spec.spec_id, "fields": spec.fields})
    # Optional even for a required column: `void` gives null, and so does a null struct around it.
    typed._type = types.StructType(
        *(
            types.NestedField(field.field_id, field.name, _storable(kind), required=False)
            for field, kind in zip(fields, kinds, strict=True)
        )
    )
    return typed


def _written_types(path: str) -> list[types.IcebergType]:
    partition: Any = written_schema(_fetch(path), path).find_type(_PARTITION)
    return [field.field_type for field in partition.fields]


def _storable(kind: types.IcebergType) -> types.IcebergType:
    """Any type will do for a field that holds only nulls."""
    return kind if kind.is_primitive and kind != types.UnknownType() else types.IntegerType()


def write_entries(
    location: str,
    metadata: TableMetadata,
    spec: ManifestSpec,
    snapshot_id: int,
    entries: Iterable[ManifestEntry],
) -> ManifestFile:
    """Writes a manifest, and returns its record for the manifest list."""
    schema, version = metadata.schema(), metadata.format_version
    with store_errors(location):
        output = file_io().new_output(location)
        with write_manifest(version, spec, schema, output, snapshot_id, "deflate") as writer:
            for entry in entries:
                if entry.status == ManifestEntryStatus.DELETED:
                    writer.delete(entry)
                elif entry.snapshot_id == snapshot_id:
                    writer.add(entry)
                else:
                    writer.existing(entry)
        manifest = writer.to_manifest_file()
    if any(isinstance(f.field_type, _NO_AGREED_ORDER) for f in spec.partition_type(schema).fields):
        manifest[_SUMMARIES] = None
    return manifest
