"""Reading metadata files, among them Apache Iceberg's own samples."""

import gzip
import os
import re
from pathlib import Path

import orjson
import pytest

from storage.catalog import metadata
from storage.catalog.metadata import files, requirements, updates
from storage.errors import BadRequest
from tests.storage.catalog.examples import Table, read_by_pyiceberg, set_properties


@pytest.fixture
def reference(pytestconfig):
    folder = Path(pytestconfig.rootpath).parent / "shared" / "reference"
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"Apache Iceberg's spec and sample files are not in {folder}")
    return folder


def sample(reference, name):
    return (reference / "iceberg-metadata" / f"TableMetadata{name}.json").read_bytes()


def test_every_update_and_requirement_of_the_spec_is_known(reference):
    spec = (reference / "iceberg-rest-1.11.0.yaml").read_text()
    named = set(re.findall(r" ([a-z-]+): '#/components/schemas/(?:\w+Update|Assert\w+)'", spec))
    of_views = {"add-view-version", "set-current-view-version", "assert-view-uuid"}
    assert named - of_views == {*updates.ACTIONS, *requirements.TYPES}


@pytest.mark.parametrize(
    "name",
    [
        "V1Valid",
        "V2Valid",
        "V2ValidMinimal",
        "V3ValidMinimal",
        "StatisticsFiles",
        "PartitionStatisticsFiles",
    ],
)
def test_a_commit_to_a_valid_sample_changes_only_what_it_names(reference, name):
    data = sample(reference, name)
    table = Table(document=metadata.parse(metadata.decode_file(gzip.compress(data))))
    table.commit(set_properties({"a": "b"}))

    before = read_by_pyiceberg(data)
    changed = {key for key, value in before if getattr(table.read, key) != value}
    assert changed == {"properties", "last_updated_ms", "metadata_log"}
    assert table["snapshots"] == orjson.loads(data).get("snapshots", [])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("UnsupportedVersion", "Unsupported format version"),
        ("V1MissingSchemaType", "type is missing"),
        ("V2CurrentSchemaNotFound", "current-schema-id must be the id of one of the schemas"),
        ("V2MissingLastPartitionId", "last-partition-id is missing"),
        ("V2MissingPartitionSpecs", "partition-specs is missing"),
        ("V2MissingSchemas", "schemas is missing"),
        ("V2MissingSortOrder", "sort-orders is missing"),
    ],
)
def test_an_invalid_sample_is_refused_with_its_cause(reference, name, cause):
    with pytest.raises(BadRequest, match=cause):
        metadata.parse(sample(reference, name))


@pytest.mark.parametrize(
    "data", [b"", b"[]", b"\xff", b"\x1f\x8bxx", gzip.compress(b"{}", mtime=0)[:-4]]
)
def test_a_damaged_file_is_refused(data):
    with pytest.raises(BadRequest, match="metadata"):
        metadata.parse(metadata.decode_file(data))


def test_a_file_is_not_unpacked_past_the_limit(monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1 << 20)
    with pytest.raises(BadRequest, match="more than 1 MiB"):
        metadata.decode_file(gzip.compress(bytes(2 << 20)))
