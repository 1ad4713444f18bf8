"""What only Lakekeeper tells, and what a crash or another user of an upstream can leave."""

from dataclasses import replace
from datetime import timedelta

import orjson
import pytest
import time_machine
from django.utils import timezone

from storage.catalog.interface import OtherOccupant
from storage.catalog.upstream import connect, connection
from storage.errors import CatalogUnavailable, CommitUnknown, NotPermitted, Unsupported
from storage.objects import open_store
from tests.storage.catalog.examples import definition, files
from tests.storage.catalog.test_moves import copy_of
from tests.storage.catalog.upstream.client import ADMIN, namespace_path
from tests.storage.catalog.upstream.fake_lakekeeper import Table
from tests.storage.catalog.upstream.stand_in import error_model
from tests.storage.catalog.upstream.test_connection import append


@pytest.fixture
def kept(lakekeeper, warehouse):
    return lakekeeper.keeper.warehouses[str(warehouse.id)]


def later(**by):
    return time_machine.travel(timezone.now() + timedelta(**by))


def test_carbon_holds_every_grant_where_the_authorizer_keeps_none(lakekeeper, admin, warehouse):
    admin.revoke(warehouse.id, "carbon")
    assert admin.grantees(warehouse.id) == {ADMIN}

    lakekeeper.keeper.keeps_grants = False
    assert admin.grantees(warehouse.id) == {"carbon"}
    with pytest.raises(Unsupported, match="keeps no grants"):
        admin.grant(warehouse.id, "oidc~another")
    with pytest.raises(Unsupported, match="STORAGE_KEY"):
        connect(lakekeeper.config(storage_key="")).create_warehouse("new", "new/")


def test_a_warehouse_in_another_bucket_is_described_as_such(admin, warehouse, kept):
    kept.described["storage-profile"]["bucket"] = "other"
    assert admin.warehouse(warehouse.id).key_prefix == "s3://other/prod/main/"


def test_every_request_asks_for_no_credential(lakekeeper, admin, table):
    list(admin.tables(table.ref.warehouse_id))
    asked = {each.headers.get("X-Iceberg-Access-Delegation") for each in lakekeeper.sent("/tables")}
    assert asked == {"client-managed"}


def test_a_commit_that_lost_a_deadlock_is_looked_into_and_sent_again(lakekeeper, admin, table):
    deadlock = {"body": error_model(503, "deadlock detected", "CatalogBackendError")}
    lakekeeper.fail("/tables/orders", 503, **deadlock)
    [after] = admin.commit([append(table)])
    assert [each["snapshot-id"] for each in after.metadata["snapshots"]] == [1]

    other = admin.create_table(replace(table.ref, name="other"), definition())
    lakekeeper.fail("/tables/other", 503, served=1, **deadlock)
    admin.commit([append(other)])
    assert sum(each.method == "POST" for each in lakekeeper.sent("/tables/other")) == 1


def test_transactions_name_their_tables_in_one_order(lakekeeper, admin, table):
    first = admin.create_table(replace(table.ref, name="a"), definition())
    admin.commit([append(table), append(first)])
    [sent] = lakekeeper.sent("/transactions")
    assert [each["identifier"]["name"] for each in sent.body["table-changes"]] == ["a", "orders"]


def test_a_database_that_keeps_failing_leaves_a_commit_unknown(
    lakekeeper, admin, table, monkeypatch
):
    monkeypatch.setattr(connection, "FIRST_PAUSE", 0)
    path = f"POST {namespace_path(table.ref)}/tables/orders"
    lakekeeper.fail(path, 503, times=99, body=error_model(503, "no pool", "CatalogBackendError"))
    with pytest.raises(CommitUnknown, match=r"503 to POST .*no pool"):
        admin.commit([append(table)])


def test_generic_tables_keep_their_places(lakekeeper, admin, warehouse, table, kept):
    lakekeeper.keeper.version, place = "0.13.3", open_store().location("prod/main/lance")
    kept.generic_tables[table.ref.namespace, "vectors"] = place
    coverage = admin.coverage([warehouse], [])
    assert coverage.others == (OtherOccupant("generic table", "sales.eu.vectors", place),)
    assert coverage.covers(f"{place}2/a")

    lakekeeper.drop(table.ref)
    kept.deleted[str(table.uuid)][0]["typ"] = "generic-table"
    assert not admin.coverage([warehouse], []).covers(f"{place}2/a")

    lakekeeper.fail("/lakekeeper/v1", 404, body="A proxy has no such route")
    with pytest.raises(CatalogUnavailable, match="generic-tables"):
        admin.coverage([warehouse], [])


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
