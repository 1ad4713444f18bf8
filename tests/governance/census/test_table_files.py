"""Files as other engines write them, in each version of the format."""

import gzip
import json
from uuid import uuid4

import pytest
from pyiceberg.avro.file import AvroOutputFile
from pyiceberg.manifest import (
    DATA_FILE_TYPE,
    MANIFEST_ENTRY_SCHEMAS,
    MANIFEST_LIST_FILE_SCHEMAS,
    manifest_entry_schema_with_data_file,
)
from pyiceberg.typedef import Record

from governance.census import manifest_cache
from governance.census.manifest_cache import MANIFESTS
from governance.census.table_files import TableFiles, reachable
from governance.models import Manifest
from storage.catalog import Occupant, TableRef
from storage.catalog.metadata import new_table
from storage.errors import NoSuchObject
from storage.objects import open_store
from storage.tables.files import CorruptFile, file_io
from storage.tables.table import table_definition
from tests.support.estate import SHAPE

ROOT = "s3://lakehouse/t"
ADDED, REMOVED = 1, 2


def record(fields, **values):
    return Record(*(values.get(f.name, 0 if f.required else None) for f in fields))


def avro(name, schema, records):
    output = file_io().new_output(f"{ROOT}/metadata/{name}.avro")
    with AvroOutputFile(output, schema, name) as file:
        file.write_block(records)
    return output.location


def manifest(version, name, *entries):
    fields = DATA_FILE_TYPE[version].fields
    known = {"file_format": "PARQUET", "partition": Record(), "file_size_in_bytes": 10}
    schema = manifest_entry_schema_with_data_file(version, DATA_FILE_TYPE[version])
    records = [
        record(
            MANIFEST_ENTRY_SCHEMAS[version].fields,
            status=status,
            data_file=record(fields, file_path=path, content=content, **known),
        )
        for status, content, path in entries
    ]
    return avro(name, schema, records)


def snapshot(version, number, *manifests):
    if version == 1 and number == 1:
        return {"snapshot-id": number, "manifests": manifests}
    schema = MANIFEST_LIST_FILE_SCHEMAS[version]
    records = [record(schema.fields, manifest_path=path) for path in manifests]
    return {"snapshot-id": number, "manifest-list": avro(f"snap-{number}", schema, records)}


def table(snapshots, **more):
    document = new_table(table_definition(SHAPE, {}), uuid=uuid4(), location=ROOT, now_ms=0)
    refs = {"main": {"snapshot-id": 2, "type": "branch"}}
    document |= {"current-snapshot-id": 2, "refs": refs, "snapshots": snapshots, **more}
    file = f"{ROOT}/metadata/2.gz.metadata.json"
    open_store().put(file, gzip.compress(json.dumps(document).encode()))
    return Occupant(TableRef(uuid4(), (), "t"), uuid4(), ROOT, file, dropped=True)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_kind_of_file_is_reached(planes, version, monkeypatch):
    monkeypatch.setattr(manifest_cache, "FETCHED_AT_ONCE", 2)
    deletes = [[], ["pos.parquet", "eq.parquet"], ["vector.puffin"]][version - 1]
    tagged = manifest(version, "tagged", (ADDED, 0, "s3a://lakehouse/t/data/Old"))
    current = manifest(
        version,
        "current",
        (ADDED, 0, f"{ROOT}/data/é"),
        (ADDED, 0, "s3://lakehouse/imports/far"),
        (REMOVED, 0, f"{ROOT}/data/removed"),
        *((ADDED, n, f"{ROOT}/data/{name}") for n, name in enumerate(deletes, 1)),
    )
    named = {
        "metadata-log": [{"metadata-file": f"{ROOT}/metadata/1.metadata.json"}],
        "statistics": [{"statistics-path": f"{ROOT}/metadata/a.stats"}],
        "partition-statistics": [{"statistics-path": f"{ROOT}/metadata/b.parquet"}],
    }
    written = table([snapshot(version, 1, tagged), snapshot(version, 2, current)], **named)
    metadata = {open_store().location(each.key) for each in open_store().list(ROOT)}

    assert reachable(written) == metadata | {
        "s3://lakehouse/imports/far",
        *(f"{ROOT}/data/{name}" for name in ("Old", "é", *deletes)),
        *(f"{ROOT}/metadata/{name}" for name in ("1.metadata.json", "a.stats", "b.parquet")),
        f"{ROOT}/metadata/version-hint.text",
    }
    measured = TableFiles.of(written)
    assert (measured.scan_files, measured.scan_bytes) == (2, 20)
    assert list(measured.in_order()) == sorted(measured.in_order())
    asked = ["s3://lakehouse/imports/far", f"{ROOT}/data/é"]
    assert MANIFESTS.referenced_by_other_tables(asked) == {asked[0]}


def test_a_damaged_or_lost_manifest_is_an_error_and_is_not_remembered(planes):
    store, file = open_store(), manifest(2, "m", (ADDED, 0, f"{ROOT}/data/a"))
    written, whole = table([snapshot(2, 2, file)]), store.get(file)

    for damaged in (b"", b"not avro", whole[:40], whole[:-1], whole[:-20]):
        store.put(file, damaged)
        with pytest.raises(CorruptFile):
            reachable(written)
    store.delete([file])
    with pytest.raises(NoSuchObject):
        reachable(written)
    assert not Manifest.objects.filter(location=file)
