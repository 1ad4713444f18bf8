"""Staging, registering and undropping. Uses the interface alone."""

from dataclasses import replace
from datetime import timedelta
from uuid import uuid4

import orjson
import pytest
import time_machine
from django.utils import timezone

from storage.catalog import TableChange
from storage.errors import AlreadyExists, BadRequest, NoSuchTable
from storage.objects import open_store
from tests.storage.catalog.examples import definition, files, set_properties, update


def test_a_staged_table_holds_its_name_and_location_and_cannot_be_loaded(catalog, warehouse, ref):
    staged = catalog.stage_table(ref, definition())

    assert not files()
    assert [each.location for each in catalog.occupants(warehouse.id)] == [staged.location]
    with pytest.raises(NoSuchTable):
        catalog.load_table(ref)
    with pytest.raises(AlreadyExists):
        catalog.create_table(ref, definition())
    with pytest.raises(BadRequest, match="no current-schema-id"):
        catalog.commit_staged(ref, [])


def test_a_staged_table_is_born_where_it_was_staged_or_is_purged_in_a_day(catalog, ref):
    staged = catalog.stage_table(ref, definition())
    with time_machine.travel(timezone.now() - timedelta(hours=25)):
        left = catalog.stage_table(replace(ref, name="left"), definition())
    for each in (staged, left):
        open_store().put(f"{each.location}/data/a.parquet", b"rows")
    whole = [
        update("add-schema", schema=staged.metadata["schemas"][0]),
        update("set-current-schema", schema_id=-1),
        update("add-spec", spec={"spec-id": 0, "fields": []}),
        update("set-default-spec", spec_id=-1),
        update("add-sort-order", sort_order={"order-id": 0, "fields": []}),
        update("set-default-sort-order", sort_order_id=-1),
    ]

    born = catalog.commit_staged(staged.ref, whole)

    assert (born.uuid, born.location) == (staged.uuid, staged.location)
    assert catalog.purge_expired() == 1
    assert list(catalog.tables(ref.warehouse_id)) == [born]
    assert files() == {born.metadata_location, f"{born.location}/data/a.parquet"}


def test_register_refuses_an_overlap_in_either_direction(catalog, warehouse, table):
    def register(name, location):
        file = f"{location}/metadata/00000-x.metadata.json"
        own = {"location": location, "table-uuid": str(uuid4())}
        open_store().put(file, orjson.dumps(table.metadata | own))
        return catalog.register_table(replace(table.ref, name=name), file, location)

    folder = open_store().location(warehouse.key_prefix)
    inner = register("inner", f"{folder}a/b")
    for location in (f"{folder}a", f"{folder}a/b", f"{folder}a/b/c", table.location):
        with pytest.raises(AlreadyExists, match="overlaps"):
            register("other", location)
    with pytest.raises(BadRequest, match="must lie below"):
        register("other", open_store().location("elsewhere/t"))

    register("sibling", f"{folder}a/bc")
    assert [each.ref for each in catalog.occupants(warehouse.id, near=inner.location)] == [
        inner.ref
    ]


def test_a_soft_drop_is_undone_until_it_expires_and_may_keep_its_files(catalog, table):
    catalog.drop_table(table.ref, purge=False)
    catalog.undrop_table(table.ref, table.uuid)
    assert catalog.load_table(table.ref) == table

    catalog.drop_table(table.ref, purge=False, until=timezone.now(), keep_files=True)

    with pytest.raises(NoSuchTable):
        catalog.undrop_table(table.ref, table.uuid)
    assert (catalog.purge_expired(), files()) == (1, {table.metadata_location})


def test_a_commit_on_a_stale_base_is_applied_to_the_current_table(catalog, table):
    for name in "ab":
        [now] = catalog.commit([TableChange(table.ref, [], [set_properties({name: ""})], table)])
    assert now.metadata["properties"].keys() >= {"a", "b"}
    assert now.metadata == orjson.loads(catalog.load_table(table.ref).metadata_text)
    assert len(files()) == 3
