"""Moving a table to a copy, and giving it up to another catalog. Uses the interface alone."""

from dataclasses import replace
from datetime import timedelta

import orjson
import pytest
import time_machine
from django.utils import timezone

from storage.catalog import TableChange, TableRef
from storage.errors import CommitConflict, NoSuchTable
from storage.objects import open_store
from tests.storage.catalog.examples import files, set_properties


def touch(catalog, table):
    return catalog.commit([TableChange(table.ref, [], [set_properties({"a": "1"})])])[0]


def copy_of(table, warehouse):
    location = open_store().location(f"{warehouse.key_prefix}copy")
    file = f"{location}/metadata/00000-x.metadata.json"
    open_store().put(file, orjson.dumps(table.metadata | {"location": location}))
    return TableRef(warehouse.id, table.ref.namespace, "copy"), file, location


def test_a_moved_table_still_loads_under_its_old_name_and_takes_no_commit_there(
    admin, table, second_warehouse
):
    moved = admin.move_table(table, *copy_of(table, second_warehouse))

    assert (admin.load_table(moved.ref), admin.load_table(table.ref)) == (moved, table)
    assert (moved.uuid, list(admin.tables(table.ref.warehouse_id))) == (table.uuid, [])
    with pytest.raises(CommitConflict):
        touch(admin, table)


def test_a_table_that_has_changed_is_neither_moved_nor_released(admin, table, second_warehouse):
    changed = touch(admin, table)
    with pytest.raises(CommitConflict):
        admin.move_table(table, *copy_of(table, second_warehouse))
    with pytest.raises(CommitConflict):
        admin.release_table(table)

    assert list(admin.tables(table.ref.warehouse_id)) == [changed]
    assert admin.occupants(second_warehouse.id) == []


def test_a_released_table_is_forgotten_and_its_files_stay(admin, table):
    admin.release_table(table)
    assert admin.load_table(table.ref) == table
    with pytest.raises(CommitConflict):
        touch(admin, table)

    with time_machine.travel(timezone.now() + timedelta(minutes=16)):
        assert admin.purge_expired() == 1

    with pytest.raises(NoSuchTable):
        admin.load_table(table.ref)
    assert files() == {table.metadata_location}


def test_a_purge_forgets_a_moved_table_at_once_and_its_files_stay(admin, table, second_warehouse):
    moved = admin.move_table(table, *copy_of(table, second_warehouse))

    admin.drop_table(table.ref, purge=True)

    assert (admin.occupants(table.ref.warehouse_id), admin.load_table(moved.ref)) == ([], moved)
    assert files() == {table.metadata_location, moved.metadata_location}


def test_a_released_table_can_be_registered_again_at_once(admin, table):
    admin.release_table(table)
    assert admin.register_table(table.ref, table.metadata_location, table.location) == table
    assert touch(admin, table) != table


def test_register_points_a_table_at_another_of_its_own_files(catalog, table):
    touch(catalog, table)
    catalog.register_table(table.ref, table.metadata_location, table.location)
    assert list(catalog.tables(table.ref.warehouse_id)) == [table]
    assert len(catalog.occupants(table.ref.warehouse_id)) == 1


def test_registering_a_dropped_tables_location_cancels_the_drop(catalog, table):
    catalog.drop_table(table.ref, purge=False, until=timezone.now())
    ref = replace(table.ref, name="again")

    again = catalog.register_table(ref, table.metadata_location, table.location)

    assert (catalog.purge_expired(), list(catalog.tables(ref.warehouse_id))) == (0, [again])
    assert files() == {table.metadata_location}
