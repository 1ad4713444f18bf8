"""The files that a table's metadata and its manifests name, in format versions 1 to 3."""

import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pyiceberg.avro.decoder import new_decoder
from pyiceberg.avro.file import MAGIC, META_SCHEMA, SYNC_SIZE, AvroFileHeader
from pyiceberg.avro.reader import Reader
from pyiceberg.avro.resolver import construct_reader
from pyiceberg.manifest import DataFileContent, ManifestEntryStatus
from pyiceberg.types import StructType
from pyiceberg.utils.schema_conversion import AvroSchemaConversion

from storage.catalog.interface import Json
from storage.objects import open_store
from storage.tables.files import CorruptFile

_HEADER = construct_reader(META_SCHEMA, {-1: AvroFileHeader})
# Fields have these ids in every version, wherever a writer puts them.
_MANIFEST_PATH, _STATUS, _DATA_FILE, _PATH, _SIZE, _CONTENT = 500, 0, 2, 100, 104, 134

Positions = dict[int, int]  # By field id.


@dataclass(frozen=True)
class ManifestContents:
    """What a manifest or a manifest list names. The totals leave delete files out."""

    files: list[str]
    data_files: int = 0
    data_bytes: int = 0


@dataclass(frozen=True)
class SnapshotFiles:
    current: bool
    manifest_list: str | None
    manifests: list[str]  # Version 1 may name them in place of a list.


def canonical(location: str) -> str:
    """Hadoop has two more names for the same scheme."""
    return re.sub(r"^s3[an]?://", "s3://", location, flags=re.IGNORECASE)


def normalized(location: str) -> str:
    """The object that a client reads which, like Hadoop's, resolves `//`, `.` and `..`."""
    scheme, separator, path = location.partition("://")
    return f"{scheme}{separator}{posixpath.normpath(path)}" if path else location


def snapshots(metadata: Json) -> list[SnapshotFiles]:
    """All that have not expired, which takes in every branch and tag."""
    main = (metadata.get("refs") or {}).get("main", {})
    current = main.get("snapshot-id", metadata.get("current-snapshot-id"))
    return [
        SnapshotFiles(each["snapshot-id"] == current, canonical(each["manifest-list"]), [])
        if "manifest-list" in each
        else SnapshotFiles(
            each["snapshot-id"] == current, None, list(map(canonical, each["manifests"]))
        )
        for each in metadata.get("snapshots") or ()
    ]


def auxiliary_files(metadata: Json) -> set[str]:
    """Files that belong to the table, though it can be read without them."""
    statistics = [
        *(metadata.get("statistics") or ()),
        *(metadata.get("partition-statistics") or ()),
    ]
    named = [
        *(entry["metadata-file"] for entry in metadata.get("metadata-log") or ()),
        *(entry["statistics-path"] for entry in statistics),
        f"{metadata['location'].rstrip('/')}/metadata/version-hint.text",
    ]
    return set(map(canonical, named))


def read_manifest_list(location: str) -> ManifestContents:
    with _decoding(location) as records:
        return ManifestContents([canonical(record[at[_MANIFEST_PATH]]) for record, at in records])


def read_manifest(location: str) -> ManifestContents:
    """Data files, delete files and deletion vectors, less those that it records as removed."""
    files, sizes = [], []
    with _decoding(location) as entries:
        for entry, at in entries:
            if entry[at[_STATUS]] != ManifestEntryStatus.DELETED:
                file = entry[at[_DATA_FILE]]
                files.append(canonical(file[at[_PATH]]))
                if _CONTENT not in at or file[at[_CONTENT]] == DataFileContent.DATA:
                    sizes.append(file[at[_SIZE]])
    return ManifestContents(files, len(sizes), sum(sizes))


@contextmanager
def _decoding(location: str) -> Iterator[Iterator[tuple[Any, Positions]]]:
    data = open_store().get(location)
    try:
        yield _records(data)
    except Exception as error:  # Each codec and decoder has errors of its own.
        raise CorruptFile(f"Cannot read {location}: {error!s:.200}") from error


def _records(data: bytes) -> Iterator[tuple[Any, Positions]]:
    """PyIceberg's own loop takes a file that was cut short for a whole one with fewer entries."""
    if not data.startswith(MAGIC):
        raise ValueError("it is not Avro")
    decoder, sync = new_decoder(data), data[-SYNC_SIZE:]
    header = _HEADER.read(decoder)
    if header.sync != sync:
        raise ValueError("it is cut short")
    (reader, positions), codec = _reader(header.meta["avro.schema"]), header.compression_codec()
    while decoder.tell() < len(data):
        count, block = decoder.read_int(), decoder.read_bytes()
        if decoder.read(SYNC_SIZE) != sync:
            raise ValueError("a block is damaged")
        records = new_decoder(codec.decompress(block) if codec else block)
        for _ in range(count):
            yield reader.read(records), positions


@lru_cache(maxsize=256)
def _reader(written: str) -> tuple[Reader, Positions]:
    """Making one takes longer than reading a small manifest with it."""
    schema = AvroSchemaConversion().avro_to_iceberg(json.loads(written))
    nested = [field.field_type for field in schema.fields if field.field_id == _DATA_FILE]
    positions = {
        field.field_id: position
        for struct in (schema.as_struct(), *nested)
        if isinstance(struct, StructType)
        for position, field in enumerate(struct.fields)
    }
    return construct_reader(schema), positions
