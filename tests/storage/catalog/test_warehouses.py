"""What any catalog must do with warehouses and grants. Uses the interface alone."""

from uuid import uuid4

import pytest
from django.conf import settings

from storage.catalog import TableChange
from storage.errors import AlreadyExists, BadRequest, NoSuchWarehouse, NotPermitted
from tests.storage.catalog.examples import definition, set_properties
from tests.storage.catalog.test_concurrency import WRITERS, race

ANOTHER = "oidc~another"  # Lakekeeper takes no other form.


def test_a_new_warehouse_is_seen_by_the_administrator_alone_until_it_is_granted(admin, catalog):
    created = admin.create_warehouse("new", "prod/new/")
    owners = admin.grantees(created.id)
    admin.grant(created.id, ANOTHER)
    assert (admin.warehouses(), catalog.warehouses()) == ([created], [])

    for _ in range(2):
        admin.grant(created.id, settings.CATALOG_IDENTITY)

    assert catalog.warehouses() == [catalog.warehouse(created.id)] == [created]
    assert admin.grantees(created.id) - owners == {ANOTHER, settings.CATALOG_IDENTITY}


def test_without_a_grant_every_call_finds_no_warehouse(admin, catalog, warehouse, ref):
    table = admin.create_table(ref, definition())  # In Lakekeeper its creator would keep it.
    admin.grant(warehouse.id, ANOTHER)
    admin.revoke(warehouse.id, settings.CATALOG_IDENTITY)
    for call in (
        lambda: catalog.warehouse(warehouse.id),
        lambda: list(catalog.tables(warehouse.id)),
        lambda: list(catalog.dropped_tables(warehouse.id)),
        lambda: catalog.create_table(table.ref, definition()),
        lambda: catalog.load_table(table.ref),
        lambda: catalog.commit([TableChange(table.ref, [], [set_properties({"a": "b"})])]),
        lambda: catalog.drop_table(table.ref, purge=True),
    ):
        with pytest.raises(NoSuchWarehouse):
            call()
    assert admin.load_table(table.ref) == table


def test_only_the_administrator_manages_warehouses_and_grants(catalog, warehouse):
    for call in (
        lambda: catalog.create_warehouse("new", "new/"),
        lambda: catalog.delete_warehouse(warehouse.id),
        lambda: catalog.grantees(warehouse.id),
        lambda: catalog.grant(warehouse.id, "friend"),
        lambda: catalog.revoke(warehouse.id, "rival"),
    ):
        with pytest.raises(NotPermitted):
            call()


@pytest.mark.parametrize(
    ("name", "prefix"),
    [("main", "other/"), ("new", "prod/main/"), ("new", "prod/"), ("new", "prod/main/sub/")],
)
def test_a_taken_name_or_an_overlapping_prefix_is_refused(admin, warehouse, name, prefix):
    with pytest.raises(AlreadyExists, match="main"):
        admin.create_warehouse(name, prefix)
    assert admin.warehouses() == [warehouse]


def test_a_sibling_prefix_is_no_overlap(admin, warehouse):
    assert admin.create_warehouse("new", "prod/main2/").key_prefix == "prod/main2/"


def test_a_prefix_must_be_plain_folder_names(admin):
    for prefix in ("", "/", "a", "/a/", "a//", "a/../", "a*/", "${x}/", "a/\n", "a/" * 300):
        with pytest.raises(BadRequest, match="key prefix"):
            admin.create_warehouse("new", prefix)


def test_a_warehouse_with_a_live_or_restorable_table_is_not_deleted(admin, warehouse, table):
    with pytest.raises(BadRequest, match="still holds"):
        admin.delete_warehouse(warehouse.id)
    admin.drop_table(table.ref, purge=False)
    with pytest.raises(BadRequest, match="still holds"):
        admin.delete_warehouse(warehouse.id)


def test_deleting_a_warehouse_frees_its_name_and_prefix_and_ends_its_grants(admin, warehouse):
    admin.delete_warehouse(warehouse.id)
    again = admin.create_warehouse(warehouse.name, warehouse.key_prefix)
    assert settings.CATALOG_IDENTITY not in admin.grantees(again.id)
    for call in (admin.delete_warehouse, admin.grantees):
        with pytest.raises(NoSuchWarehouse):
            call(uuid4())


def test_racing_warehouses_never_overlap(admin):
    results = race(lambda writer: admin.create_warehouse(f"w{writer}", "a/" * (writer + 1)))
    assert results.count(AlreadyExists) == WRITERS - 1
