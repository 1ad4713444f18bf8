"""What only Lakekeeper tells, and what a crash or another user of an upstream can leave."""

from dataclasses import replace
from datetime import timedelta

import orjson
import pytest
import time_machine
from django.utils import timezone

from storage.catalog.upstream import connect
from storage.errors import CatalogUnavailable, CommitUnknown, NotPermitted, Unsupported
from storage.objects import open_store
from tests.storage.catalog.examples import definition, files
from tests.storage.catalog.test_moves import copy_of, touch
from tests.storage.catalog.upstream.keeper import ADMIN, SERVER, Table


@pytest.fixture
def kept(lakekeeper, warehouse):
    return lakekeeper.keeper.warehouses[str(warehouse.id)]


def drop_behind_carbon(lakekeeper, ref):
    path = [str(ref.warehouse_id), "namespaces", "\x1f".join(ref.namespace), "tables", ref.name]
    lakekeeper.keeper.serve(ADMIN, "DELETE", path, {}, None)


def later(**by):
    return time_machine.travel(timezone.now() + timedelta(**by))


def test_grants_are_unknown_where_the_authorizer_keeps_none(lakekeeper, admin, warehouse, kept):
    admin.revoke(warehouse.id, "carbon")
    assert admin.grantees(warehouse.id) == {ADMIN}
    kept.inheriting.add(SERVER)
    assert admin.grantees(warehouse.id) == {ADMIN, "carbon"}

    lakekeeper.keeper.keeps_grants = False
    assert admin.grantees(warehouse.id) is None
    with pytest.raises(Unsupported, match="keeps no grants"):
        admin.grant(warehouse.id, "carbon")
    with pytest.raises(Unsupported, match="STORAGE_KEY"):
        connect(lakekeeper.config(storage_key="")).create_warehouse("new", "new/")


def test_an_inactive_or_foreign_warehouse_is_listed_as_what_it_is(admin, warehouse, kept):
    kept.described["status"] = "inactive"
    assert admin.warehouses() == [warehouse]
    with pytest.raises(NotPermitted, match="inactive"):
        admin.occupants(warehouse.id)

    kept.described["storage-profile"]["bucket"] = "other"
    assert admin.warehouse(warehouse.id).key_prefix == "s3://other/prod/main/"


def test_an_inactive_warehouse_keeps_no_other_from_being_purged(lakekeeper, admin, ref):
    table = admin.create_table(ref, definition())
    admin.drop_table(ref, purge=False, until=timezone.now())
    idle = admin.create_warehouse("idle", "idle/")
    lakekeeper.keeper.warehouses[str(idle.id)].described["status"] = "inactive"

    assert admin.purge_expired() == 1
    assert not open_store().exists(table.metadata_location)


def test_its_own_soft_deletes_are_found_in_the_bucket_and_restored(lakekeeper, admin, ref):
    tables = [admin.create_table(replace(ref, name=name), definition()) for name in "abcd"]
    tables[0] = touch(admin, tables[0])
    open_store().delete_prefix(tables[3].location)
    for table in tables:
        drop_behind_carbon(lakekeeper, table.ref)

    *found, lost = admin.dropped_tables(ref.warehouse_id)
    assert [(t.ref, t.location, t.metadata_location) for t in found] == [
        (t.ref, t.location, t.metadata_location) for t in tables[:3]
    ]
    assert not open_store().exists(lost.metadata_location)
    assert [each.dropped for each in admin.occupants(ref.warehouse_id)] == [True] * 4

    admin.undrop_table(tables[0].ref, tables[0].uuid)
    again = admin.register_table(ref, tables[1].metadata_location, tables[1].location)
    assert list(admin.tables(ref.warehouse_id)) == [tables[0], again]


def test_a_drop_is_soft_in_a_warehouse_that_deletes_hard(lakekeeper, admin, table, kept):
    kept.described["delete-profile"] = {"type": "hard"}
    admin.drop_table(table.ref, purge=False, keep_files=True)
    with later(days=8):
        assert admin.purge_expired() == 1

    [drop] = [each for each in lakekeeper.sent("DELETE") if "/tables/" in each.path]
    assert (drop.query["purgeRequested"], files()) == (["false"], {table.metadata_location})


def test_a_drop_cut_short_before_its_rename_never_costs_a_file(lakekeeper, admin, table, kept):
    lakekeeper.fail("/rename", 500)
    with pytest.raises(CommitUnknown):
        admin.drop_table(table.ref, purge=False)
    assert list(admin.dropped_tables(table.ref.warehouse_id)) == []

    with later(days=8):
        assert admin.purge_expired() == 0
    assert (admin.load_table(table.ref), files()) == (table, {table.metadata_location})
    assert [each for each in kept.namespaces if each[:-1] == ("carbon_held",)] == []


def test_a_purge_spares_files_that_another_table_lies_among(admin, table, kept):
    inner = table.metadata | {"location": f"{table.location}/inner"}
    file = f"{inner['location']}/metadata/00000-x.metadata.json"
    open_store().put(file, orjson.dumps(inner))
    kept.tables[table.ref.namespace, "inner"] = Table(file, inner)

    admin.drop_table(table.ref, purge=True)

    assert file in files()


def test_a_move_cut_short_gives_the_table_back(lakekeeper, admin, table, second_warehouse):
    lakekeeper.fail("/register", 500)
    with pytest.raises(CommitUnknown):
        admin.move_table(table, *copy_of(table, second_warehouse))
    assert admin.load_table(table.ref) == table

    with later(minutes=16):
        admin.purge_expired()
    assert list(admin.tables(table.ref.warehouse_id)) == [table]


def test_a_table_that_will_not_load_is_reported_and_never_left_out(lakekeeper, admin, table):
    other, refused = admin.create_table(replace(table.ref, name="other"), definition()), []
    lakekeeper.fail("/tables/orders", 403, times=2)
    with pytest.raises(NotPermitted):
        admin.occupants(table.ref.warehouse_id)

    listed = admin.tables(table.ref.warehouse_id, unreadable=lambda ref, _: refused.append(ref))
    assert (list(listed), refused) == ([other], [table.ref])

    lakekeeper.fail("/warehouse", 404, body="<html>")
    with pytest.raises(CatalogUnavailable):
        admin.warehouse(table.ref.warehouse_id)
