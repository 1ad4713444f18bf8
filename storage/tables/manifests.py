"""Reading and writing manifests, with their partition values kept exact."""

import struct
from collections.abc import Iterable
from typing import Any

from pyiceberg.avro.file import AvroFile
from pyiceberg.avro.reader import DoubleReader
from pyiceberg.manifest import ManifestEntry, ManifestEntryStatus, ManifestFile, write_manifest
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.typedef import Record
from pyiceberg.types import (
    DoubleType,
    FloatType,
    IcebergType,
    IntegerType,
    NestedField,
    StructType,
    UnknownType,
    UUIDType,
)

from storage.tables.files import file_io, reaching

PARTITION_FIELD_ID = 102
_SUMMARIES = 13  # the position of `partitions` in a manifest list's record

# Java sorts UUIDs as signed, and -0.0 below 0.0, so it would misread a summary of these types.
_NO_AGREED_ORDER = UUIDType | FloatType | DoubleType


def _read_double(reader: DoubleReader, decoder: Any) -> Any:
    return struct.unpack("<d", decoder.read(8))[0]


# PyIceberg's compiled decoder rounds each double to a float, and its reader takes no other.
DoubleReader.read = _read_double  # type: ignore[method-assign,assignment]


def live_entries(manifest: ManifestFile) -> list[ManifestEntry]:
    return manifest.fetch_manifest_entry(file_io())


class ManifestSpec(PartitionSpec):
    """A partition spec that knows its fields' types, even where their columns are gone."""

    _type: StructType

    def partition_type(self, schema: Schema) -> StructType:
        return self._type

    def partition_to_path(self, data: Record, schema: Schema) -> str:
        """Only tells partitions apart, for a snapshot's summary. No file is named by it."""
        return f"{self.spec_id}/{data!r}"


def manifest_spec(metadata: TableMetadata, replaced: ManifestFile | None = None) -> ManifestSpec:
    """The spec of a manifest that takes the place of `replaced`, or else the table's default."""
    spec = metadata.specs()[replaced.partition_spec_id] if replaced else metadata.spec()
    fields = spec.partition_type(metadata.schema()).fields
    kinds = [field.field_type for field in fields]
    if replaced and UnknownType() in kinds:
        pairs = zip(kinds, _written_types(replaced), strict=True)
        kinds = [written if kind == UnknownType() else kind for kind, written in pairs]
    typed = ManifestSpec.model_validate({"spec-id": spec.spec_id, "fields": spec.fields})
    # Optional even for a required column: `void` gives null, and so does a null struct around it.
    typed._type = StructType(
        *(
            NestedField(field.field_id, field.name, _storable(kind), required=False)
            for field, kind in zip(fields, kinds, strict=True)
        )
    )
    return typed


def _written_types(manifest: ManifestFile) -> list[IcebergType]:
    with AvroFile[Record](file_io().new_input(manifest.manifest_path)) as file:
        partition: Any = file.schema.find_type(PARTITION_FIELD_ID)
    return [field.field_type for field in partition.fields]


def _storable(kind: IcebergType) -> IcebergType:
    """Any type will do for a field that holds only nulls."""
    return kind if kind.is_primitive and kind != UnknownType() else IntegerType()


def write_entries(
    location: str,
    metadata: TableMetadata,
    spec: ManifestSpec,
    snapshot_id: int,
    entries: Iterable[ManifestEntry],
) -> ManifestFile:
    schema = metadata.schema()
    with reaching(location):
        output = file_io().new_output(location)
        with write_manifest(
            metadata.format_version, spec, schema, output, snapshot_id, "deflate"
        ) as writer:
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
