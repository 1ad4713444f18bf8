"""One-row appends leave metadata in proportion to their number, and lose no history."""

import pytest

from storage.catalog.metadata.properties import DELETE_AFTER_COMMIT, PREVIOUS_VERSIONS_MAX
from storage.objects import open_store
from storage.tables import table as tables
from storage.tables.data_files import WIDE_ROW_BYTES
from tests.storage.rows.examples import arrow_reader, shape_of

SHAPE = shape_of(id="long")


def append(table, count):
    for n in range(count):
        table.append(arrow_reader(id=[n]), {})


def stored(table, ending=""):
    files = open_store().list(f"{table.loaded.location}/metadata")
    return [each.size for each in files if each.key.endswith(ending)]


@pytest.mark.exhaustive
def test_twice_the_appends_leave_about_twice_the_metadata_and_every_snapshot(create):
    append(table := create(SHAPE), 1)
    first = table.snapshot_id
    append(table, 299)
    before = sum(stored(table))
    append(table, 300)
    assert sum(stored(table)) < 2.4 * before
    assert len(stored(table, ".metadata.json")) <= 101
    assert len(table.loaded.metadata["snapshots"]) == 600
    assert len(table.scan(snapshot_id=first).read_all()) == 1


def test_very_wide_rows_get_files_of_their_own_and_keep_their_order(create):
    table = create(shape_of(id="long", text="string"), {"write.parquet.row-group-size-bytes": "99"})
    table.append(arrow_reader(id=[1, 2, 3], text=["a", "b" * 2 * WIDE_ROW_BYTES, "c"]), {})
    assert table.loaded.metadata["snapshots"][0]["summary"]["added-data-files"] == "3"
    assert table.scan().read_all()["id"].to_pylist() == [1, 2, 3]
    assert table.scan(row_filter="id = 2 AND text > 'b'").read_all()["id"].to_pylist() == [2]


def test_an_append_parses_no_snapshot_but_the_current_one(create, monkeypatch):
    append(table := create(SHAPE), 3)
    parse, parsed = tables.parse_metadata, []
    monkeypatch.setattr(tables, "parse_metadata", lambda d: parsed.append(d) or parse(d))
    append(table, 1)
    assert [len(each["snapshots"]) for each in parsed] == [1]


@pytest.mark.parametrize(
    ("stated", "outcome"),
    [({}, "true"), ({DELETE_AFTER_COMMIT: "false"}, "false"), ({"gc.enabled": "false"}, None)],
)
def test_another_catalog_is_asked_to_delete_old_files_once_all_are_of_carbons_time(
    create, catalog, monkeypatch, stated, outcome
):
    monkeypatch.setattr(type(catalog), "deletes_old_metadata", False)
    append(table := create(SHAPE, stated | {PREVIOUS_VERSIONS_MAX: "2"}), 3)
    properties = table.loaded.metadata["properties"]
    assert properties.get(DELETE_AFTER_COMMIT) == stated.get(DELETE_AFTER_COMMIT)
    append(table, 2)
    assert table.loaded.metadata["properties"].get(DELETE_AFTER_COMMIT) == outcome
