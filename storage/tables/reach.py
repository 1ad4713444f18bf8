"""The files that a table's metadata and its manifests name, in format versions 1 to 3."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pyiceberg.avro.decoder import new_decoder
from pyiceberg.avro.file import MAGIC, META_SCHEMA, SYNC_SIZE, AvroFileHeader
from pyiceberg.avro.reader import Reader
from pyiceberg.avro.resolver import construct_reader, resolve_reader
from pyiceberg.manifest import DataFileContent, ManifestEntryStatus
from pyiceberg.schema import Schema
from pyiceberg.types import IntegerType, LongType, NestedField, StringType, StructType
from pyiceberg.utils.schema_conversion import AvroSchemaConversion

from storage.catalog.interface import Json
from storage.objects import open_store
from storage.tables.files import CorruptFile

_HEADER = construct_reader(META_SCHEMA, {-1: AvroFileHeader})
# The fields that are needed, which have these ids in every version.
_LIST = Schema(NestedField(500, "manifest_path", StringType(), required=True))
_FILE = StructType(
    NestedField(100, "file_path", StringType(), required=True),
    NestedField(104, "file_size_in_bytes", LongType(), required=True),
    NestedField(134, "content", IntegerType(), required=False),
)
_MANIFEST = Schema(
    NestedField(0, "status", IntegerType(), required=True),
    NestedField(2, "data_file", _FILE, required=True),
)


@dataclass(frozen=True)
class Contents:
    """What a manifest or a manifest list names. The totals leave delete files out."""

    files: list[str]
    data_files: int = 0
    data_bytes: int = 0


@dataclass(frozen=True)
class Snapshot:
    current: bool
    manifest_list: str | None
    manifests: list[str]  # Version 1 may name them in place of a list.


def canonical(location: str) -> str:
    """Hadoop has two more names for the same scheme."""
    return re.sub(r"^s3[an]?://", "s3://", location, flags=re.IGNORECASE)


def snapshots(metadata: Json) -> list[Snapshot]:
    """All that have not expired, which takes in every branch and tag."""
    main = (metadata.get("refs") or {}).get("main", {})
    current = main.get("snapshot-id", metadata.get("current-snapshot-id"))
    return [
        Snapshot(each["snapshot-id"] == current, canonical(each["manifest-list"]), [])
        if "manifest-list" in each
        else Snapshot(each["snapshot-id"] == current, None, list(map(canonical, each["manifests"])))
        for each in metadata.get("snapshots") or ()
    ]


def accessories(metadata: Json) -> set[str]:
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


def read_manifest_list(location: str) -> Contents:
    return Contents([canonical(record[0]) for record in _records(location, is_list=True)])


def read_manifest(location: str) -> Contents:
    """Data files, delete files and deletion vectors, less those that it records as removed."""
    files = [
        entry[1]
        for entry in _records(location, is_list=False)
        if entry[0] != ManifestEntryStatus.DELETED
    ]
    sizes = [file[1] for file in files if file[2] in (None, DataFileContent.DATA)]
    return Contents([canonical(file[0]) for file in files], len(sizes), sum(sizes))


def _records(location: str, *, is_list: bool) -> Iterator[Any]:
    """PyIceberg's own loop takes a file that was cut short for a whole one with fewer entries."""
    data = open_store().get(location)
    try:
        if not data.startswith(MAGIC):
            raise ValueError("it is not Avro")
        sync = data[-SYNC_SIZE:]
        decoder = new_decoder(data)
        header = _HEADER.read(decoder)
        if header.sync != sync:
            raise ValueError("it is cut short")
        reader, codec = _reader(header.meta["avro.schema"], is_list), header.compression_codec()
        while decoder.tell() < len(data):
            count, block = decoder.read_int(), decoder.read_bytes()
            if decoder.read(SYNC_SIZE) != sync:
                raise ValueError("a block is damaged")
            records = new_decoder(codec.decompress(block) if codec else block)
            for _ in range(count):
                yield reader.read(records)
    except Exception as error:  # Each codec and decoder has errors of its own.
        raise CorruptFile(f"Cannot read {location}: {error!s:.200}") from error


@lru_cache(maxsize=256)
def _reader(written: str, is_list: bool) -> Reader:
    """Making one takes longer than reading a small manifest with it."""
    schema = AvroSchemaConversion().avro_to_iceberg(json.loads(written))
    return resolve_reader(schema, _LIST if is_list else _MANIFEST)
