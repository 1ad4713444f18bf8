"""What any catalog must do with tables. Uses the interface alone."""

from dataclasses import replace
from datetime import timedelta
from uuid import UUID

import pytest
from django.db import transaction
from pyiceberg.table import StaticTable

from storage.catalog import TableChange, metadata
from storage.errors import AlreadyExists, BadRequest, CommitConflict, NoSuchTable, Unsupported
from storage.objects import contains, open_store, overlaps
from tests.storage.catalog.examples import (
    add_snapshot,
    column,
    definition,
    files,
    require,
    set_properties,
    struct,
    update,
)


def change(table, properties, *requirements):
    return TableChange(table.ref, requirements, [set_properties(properties)])


def stored(table):
    return metadata.parse(metadata.decode_file(open_store().get(table.metadata_location)))


def read_by_pyiceberg(table):
    return StaticTable.from_metadata(table.metadata_location, open_store().file_io_properties())


def test_a_created_table_loads_lists_and_is_read_by_pyiceberg(catalog, warehouse, table):
    assert catalog.load_table(table.ref) == table
    assert list(catalog.tables(warehouse.id)) == [table]
    assert files() == {table.metadata_location}
    read = read_by_pyiceberg(table)
    assert (read.metadata.table_uuid, read.location()) == (table.uuid, table.location)
    assert read.schema().column_names == ["id", "city"]


def test_the_catalog_assigns_the_location_whatever_is_asked_for(backend, catalog, warehouse, table):
    other = catalog.create_table(
        replace(table.ref, name="a/../b"), definition(location=table.location)
    )
    folder = UUID(other.location.removeprefix(open_store().location(warehouse.key_prefix)))
    assert folder == other.uuid or backend != "builtin"  # An upstream chooses the UUID later.
    assert not overlaps(other.location, table.location)


def test_names_are_kept_as_written_or_refused(backend, catalog, ref):
    refs = [
        replace(ref, namespace=namespace, name=name)
        for namespace, name in [
            (("a", "b"), "c"),
            (("a.b",), "c"),
            (("a",), "b.c"),
            (("a",), "B.c"),
            ((), "c"),
            (("a",), "s'; --" if backend == "rest" else "%s'; --"),  # Jetty takes no % in a path.
            (('{x,"y"}', "NULL"), "é +"),
        ]
    ]
    if backend != "builtin":
        for each in [each for each in refs if each.namespace in ((), ("a.b",))]:
            with pytest.raises(BadRequest, match=r"(?i)namespace"):
                catalog.create_table(each, definition())
            refs.remove(each)
    if backend == "lakekeeper":  # It ignores the case of names. test_answers.py shows the refusal.
        refs.remove(replace(ref, namespace=("a",), name="B.c"))
        with pytest.raises(BadRequest, match=r"cannot contain '\+'"):
            catalog.create_table(refs[-1], definition())
        refs[-1] = replace(refs[-1], name="é é")
    created = [catalog.create_table(each, definition()) for each in refs]
    assert [catalog.load_table(each) for each in refs] == created
    assert {listed.ref for listed in catalog.tables(ref.warehouse_id)} == set(refs)


def test_a_refused_create_leaves_nothing(catalog, table):
    fresh = replace(table.ref, name="fresh")
    with pytest.raises(AlreadyExists, match=r"sales\.eu\.orders"):
        catalog.create_table(table.ref, definition())
    with pytest.raises(BadRequest, match="an Iceberg type"):
        catalog.create_table(fresh, definition(schema=struct(column(1, "a", "varchar"))))
    with pytest.raises(BadRequest, match="inside the table's location"):
        catalog.create_table(fresh, definition(properties={"write.data.path": table.location}))
    for name in ("", "a\0b", "\ud800", "x" * 2000):
        with pytest.raises(BadRequest, match="name"):
            catalog.create_table(replace(table.ref, name=name), definition())

    assert files() == {table.metadata_location}
    with pytest.raises(NoSuchTable):
        catalog.drop_table(fresh, purge=True)


def test_a_commit_moves_the_pointer_to_a_file_with_the_same_content(backend, catalog, table):
    text = "é" if backend == "lakekeeper" else "\0é"
    [after] = catalog.commit(
        [change(table, {"a": text}, require("table-uuid", uuid=str(table.uuid)))]
    )

    assert catalog.load_table(table.ref) == after
    assert after.metadata_location.startswith(f"{table.location}/metadata/00001-")
    assert stored(after) == after.metadata
    assert read_by_pyiceberg(after).properties["a"] == text


def test_a_commit_that_changes_nothing_writes_nothing(catalog, table):
    assert catalog.commit([change(table, {})]) == [table]
    assert catalog.commit([]) == []
    assert files() == {table.metadata_location}


def test_several_tables_change_together_or_not_at_all(catalog, table):
    other = catalog.create_table(replace(table.ref, name="other"), definition())
    stale = require("current-schema-id", current_schema_id=7)
    with pytest.raises(CommitConflict, match="current schema changed"):
        catalog.commit([change(table, {"a": "1"}), change(other, {"a": "2"}, stale)])
    with pytest.raises(BadRequest, match="only once"):
        catalog.commit([change(table, {"a": "1"}), change(table, {"a": "2"})])
    assert files() == {table.metadata_location, other.metadata_location}

    after = catalog.commit([change(other, {"a": "2"}), change(table, {"a": "1"})])

    assert after == [catalog.load_table(other.ref), catalog.load_table(table.ref)]
    assert [each.metadata["properties"]["a"] for each in after] == ["2", "1"]


def test_a_commit_outlives_the_callers_rollback(catalog, table):
    with transaction.atomic():
        after = catalog.commit([change(table, {"a": "1"})])
        transaction.set_rollback(True)
    assert [catalog.load_table(table.ref)] == after


def test_a_commit_cannot_name_a_neighbours_files(catalog, table):
    other = catalog.create_table(replace(table.ref, name="other"), definition())
    with pytest.raises(BadRequest, match="inside the table's location"):
        catalog.commit([TableChange(table.ref, [], [add_snapshot(1, other.location)])])


def test_a_table_moved_within_its_location_is_still_purged_whole(backend, catalog, table):
    moved = update("set-location", location=f"{table.location}/v2")
    if backend == "builtin":
        [after] = catalog.commit([TableChange(table.ref, [], [moved])])
        assert contains(f"{table.location}/v2", after.metadata_location)
    else:
        with pytest.raises(Unsupported, match="must stay"):
            catalog.commit([TableChange(table.ref, [], [moved])])
    catalog.drop_table(table.ref, purge=True)
    assert files() == set()


def test_metadata_is_gzipped_while_the_table_asks_for_it(catalog, ref):
    codec = "write.metadata.compression-codec"
    zipped = catalog.create_table(ref, definition(properties={codec: "gzip"}))
    [plain] = catalog.commit([change(zipped, {codec: "none"})])

    for table, is_zipped in ((zipped, True), (plain, False)):
        data = open_store().get(table.metadata_location)
        assert table.metadata_location.endswith(".gz.metadata.json") == is_zipped
        assert data.startswith(b"\x1f\x8b") == is_zipped
        assert stored(table) == table.metadata
        assert read_by_pyiceberg(table).metadata.table_uuid == table.uuid


@pytest.mark.parametrize(("delete", "kept"), [("false", 6), ("true", 3)])
def test_files_that_leave_the_log_are_deleted_only_on_request(catalog, ref, delete, kept):
    properties = {
        "write.metadata.previous-versions-max": "2",
        "write.metadata.delete-after-commit.enabled": delete,
    }
    versions = [catalog.create_table(ref, definition(properties=properties))]
    for number in range(5):
        versions += catalog.commit([change(versions[0], {"n": str(number)})])

    written = [version.metadata_location for version in versions]
    assert metadata.file_history(versions[-1].metadata, written[-1]) == written[-3:]
    assert files() == set(written[-kept:])


def test_a_soft_drop_keeps_the_files_and_frees_the_name(catalog, warehouse, table):
    catalog.drop_table(table.ref, purge=False)

    [dropped] = catalog.dropped_tables(warehouse.id)
    assert (dropped.ref, dropped.uuid) == (table.ref, table.uuid)
    assert dropped.expires_at - dropped.dropped_at == timedelta(days=7)
    assert files() == {dropped.metadata_location}
    assert list(catalog.tables(warehouse.id)) == []
    for call in (
        lambda: catalog.load_table(table.ref),
        lambda: catalog.commit([change(table, {"a": "1"})]),
        lambda: catalog.drop_table(table.ref, purge=False),
    ):
        with pytest.raises(NoSuchTable):
            call()
    assert catalog.create_table(table.ref, definition()).uuid != table.uuid


def test_a_purge_takes_every_file_but_spares_an_earlier_table_of_the_name(catalog, table):
    catalog.drop_table(table.ref, purge=False)
    second = catalog.create_table(table.ref, definition())
    open_store().put(f"{second.location}/data/a.parquet", b"rows")

    catalog.drop_table(table.ref, purge=True)

    with pytest.raises(NoSuchTable):
        catalog.drop_table(table.ref, purge=True)
    assert files() == {table.metadata_location}
    assert [each.uuid for each in catalog.dropped_tables(table.ref.warehouse_id)] == [table.uuid]
