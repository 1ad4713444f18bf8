"""Tokens, time-outs and retries, and what is said of a commit that meets trouble."""

import threading
from dataclasses import replace

import pytest

from carbon.local.ports import free_ports
from storage.catalog import TableChange
from storage.catalog.config import Login
from storage.catalog.upstream import connect, connection
from storage.errors import CatalogUnavailable, CommitConflict, CommitUnknown
from tests.storage.catalog.examples import (
    add_snapshot,
    definition,
    require,
    set_ref,
)
from tests.storage.catalog.upstream.client import ADMIN
from tests.storage.catalog.upstream.stand_in import HANG_UP, Request, error_model

TOKENS, ORDERS = "/oauth/tokens", "/tables/orders"


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(connection, "FIRST_PAUSE", 0)


def append(table, number=1):
    first = require("ref-snapshot-id", ref="main", snapshot_id=None)
    snapshot = add_snapshot(number, table.location, timestamp_ms=table.metadata["last-updated-ms"])
    return TableChange(table.ref, [first], [snapshot, set_ref(number)], table)


def snapshots(catalog, table):
    return [each["snapshot-id"] for each in catalog.load_table(table.ref).metadata["snapshots"]]


def test_a_token_is_kept_until_it_runs_out_or_is_refused(lakekeeper, admin):
    admin.warehouses(), admin.warehouses()
    assert len(lakekeeper.sent(TOKENS)) == 1

    lakekeeper.tokens.clear()
    lakekeeper.token_seconds = 0
    admin.create_warehouse("new", "new/")
    asked = len(lakekeeper.sent(TOKENS))
    assert [each.name for each in admin.warehouses()] == ["new"]
    assert len(lakekeeper.sent(TOKENS)) == asked + 1


def test_logins_that_fail_say_so_and_keep_their_secrets(lakekeeper):
    def listing(**login):
        return connect(lakekeeper.config(admin_login=Login(**login))).warehouses()

    lakekeeper.tokens["static-token"] = ADMIN
    assert (listing(token="static-token"), lakekeeper.sent(TOKENS)) == ([], [])
    lakekeeper.fail("/warehouse", 403, body=error_model(403, "static-token may not"))
    for login, kind, says in [
        (
            {"token": "static-token"},
            CatalogUnavailable,
            "403 to GET /management/v1/warehouse: .* … may not",
        ),
        ({"token": "wrong-token"}, CatalogUnavailable, "401"),
        ({"credential": f"{ADMIN}:wrong-token"}, CatalogUnavailable, "no token: it answered 401"),
    ]:
        with pytest.raises(kind, match=says) as refused:
            listing(**login)
        assert "-token" not in f"{refused.value} {Login(**login)}"


def test_a_read_is_tried_again_and_no_failure_looks_like_absence(lakekeeper, catalog, table):
    for status in (500, HANG_UP, 429):
        lakekeeper.fail(ORDERS, status, times=2)
        assert catalog.load_table(table.ref) == table
    for status, times, body in [(502, 3, None), (404, 1, "<html>"), (200, 1, {}), (302, 1, None)]:
        lakekeeper.fail(ORDERS, status, times=times, body=body)
        with pytest.raises(CatalogUnavailable):
            catalog.load_table(table.ref)
    lakekeeper.fail("/namespaces", 200, times=9, body={"namespaces": [], "next-page-token": "a"})
    with pytest.raises(CatalogUnavailable, match="circle"):
        list(catalog.tables(table.ref.warehouse_id))


def test_a_commit_whose_answer_is_lost_is_unknown_and_is_sent_once(lakekeeper, catalog, ref):
    for status in (500, 502, 503, 504, HANG_UP, 200):
        table = catalog.create_table(replace(ref, name=f"t{status}"), definition())
        lakekeeper.fail(f"/tables/t{status}", status, served=1, body="<html>")
        with pytest.raises(CommitUnknown):
            catalog.commit([append(table)])
        assert (len(lakekeeper.sent(f"/tables/t{status}")), snapshots(catalog, table)) == (1, [1])


def test_a_commit_that_was_not_acted_on_is_sent_again(lakekeeper, catalog, table):
    lakekeeper.fail(ORDERS, 429)
    lakekeeper.fail(ORDERS, 503, headers={"Retry-After": "0"})
    catalog.commit([append(table)])
    assert snapshots(catalog, table) == [1]


def test_a_409_is_a_conflict_only_once_the_table_shows_it(lakekeeper, catalog, table):
    lakekeeper.fail(ORDERS, None, served=2)  # A proxy sends it twice.
    [after] = catalog.commit([append(table)])
    assert after == catalog.load_table(table.ref) != table

    with pytest.raises(CommitConflict, match="created concurrently"):
        catalog.commit([append(table, 2)])

    lakekeeper.fail(ORDERS, 409)
    lakekeeper.fail(ORDERS, 500, times=3)
    with pytest.raises(CommitUnknown):
        catalog.commit([append(table, 2)])


def test_a_transaction_that_lands_in_part_is_unknown(lakekeeper, admin, catalog, table):
    other = catalog.create_table(replace(table.ref, name="other"), definition())
    lakekeeper.fail("/transactions", 409, before=lambda: admin.commit([append(table)]))
    with pytest.raises(CommitUnknown, match="in part"):
        catalog.commit([append(table), append(other)])


def test_a_transaction_that_is_accepted_and_not_applied_is_sent_again(lakekeeper, catalog, table):
    other = catalog.create_table(replace(table.ref, name="other"), definition())
    lakekeeper.fail("/transactions", 200, body={})
    catalog.commit([append(table), append(other)])
    assert snapshots(catalog, table) == snapshots(catalog, other) == [1]


def test_a_catalog_that_is_silent_or_down_is_given_up_on(lakekeeper):
    answer = threading.Event()
    lakekeeper.fail("/warehouse", 500, times=2, before=answer.wait)
    lakekeeper.tokens["t"] = ADMIN
    client = connection.Connection(lakekeeper.config(seconds=0.2), Login(token="t"))
    try:
        for method, kind in (("GET", CatalogUnavailable), ("POST", CommitUnknown)):
            with pytest.raises(kind, match="ReadTimeout"):
                client.call(method, f"http://127.0.0.1:{lakekeeper.server_port}/warehouse")
    finally:
        answer.set()
    with pytest.raises(CatalogUnavailable, match="cannot be reached"):
        client.call("POST", f"http://127.0.0.1:{free_ports(1)[0]}/warehouse")


def test_the_stand_in_notices_what_is_not_in_the_spec(lakekeeper):
    spec, path = lakekeeper.management, "/management/v1/warehouse"
    assert spec.request_faults("POST", path, {}, {"warehouse-name": "w"})
    assert spec.request_faults("GET", path, {"warehouseStatus": ["gone"]}, None)
    assert spec.answer_faults("GET", path, 200, {"warehouses": [{"name": "w"}]})
    lakekeeper.serve(Request("GET", path, {"status": ["active"]}, None), "")
    assert lakekeeper.breaches.pop() == f"{path} takes no status"
