from governance.access.grants import grant
from governance.models import Dataset, Grant, IdempotentRequest
from governance.vending.credentials import data_privilege
from storage.objects import open_store
from tests.support.credentials import READ, WRITE, Holder, events
from tests.support.estate import refusal, sql


def ask(api, dataset, privilege=READ, **options):
    return api.post(f"/objects/{dataset.id}/credentials", {"privilege": privilege}, **options)


def test_a_table_and_a_volume_each_get_a_credential_that_works(estate):
    table, volume = estate.create(), estate.create("scans", kind="volume", shape=None)
    files = [f"{each.binding.location}/a" for each in (table, volume)]
    for file in files:
        open_store().put(file, b"bytes")

    for_table, for_volume = ask(estate.api(), table), ask(estate.api(), volume, WRITE)

    assert (for_table.status_code, for_table["Cache-Control"]) == (200, "no-store")
    assert for_table.json()["prefix"] == f"{table.binding.location}/"
    assert [len(Holder(for_table.json()).can(file)) for file in files] == [2, 0]
    assert [len(Holder(for_volume.json()).can(file)) for file in files] == [0, 4]
    assert estate.api().get("/access-events", action="vend").json()["count"] == 2


def test_each_refusal_is_typed_and_is_an_access_event(estate):
    table, rows = estate.create(), estate.create("rows", storage_backend="postgres")
    grant(estate.operator, [READ], table, actor=estate.owner)

    assert refusal(ask(estate.api(), table, "MANAGE")) == (400, "invalid")
    assert refusal(ask(estate.api(estate.owner), table)) == (403, "forbidden")
    assert refusal(ask(estate.api(estate.operator), table, WRITE)) == (403, "forbidden")
    assert refusal(ask(estate.api(estate.west_app), table)) == (404, "not-found")
    assert refusal(ask(estate.api(), rows)) == (409, "no-bytes")
    sql("UPDATE tenant_warehouses SET key_prefix = 'elsewhere/'")
    assert refusal(ask(estate.api(), table)) == (403, "out-of-tenant")

    assert events("principal", "dataset", "outcome", "detail__code") == [
        ("owner", table.id, "refused", "forbidden"),
        ("operator", table.id, "refused", "forbidden"),
        ("west-app", table.id, "refused", "not-found"),
        ("east-app", rows.id, "refused", "no-bytes"),
        ("east-app", table.id, "refused", "out-of-tenant"),
    ]


def test_a_mirror_is_read_only_and_only_while_it_is_caught_up(estate):
    table = estate.create()
    sql("UPDATE datasets SET storage_backend = 'postgres'")
    table = Dataset.objects.with_related().get(id=table.id)
    assert data_privilege(estate.app, table) == WRITE  # Sealed, though not yet declared.
    assert ask(estate.api(), table, WRITE).status_code == 200

    sql("UPDATE dataset_transactions SET metadata = '{}'")
    assert data_privilege(estate.app, table) == READ
    assert ask(estate.api(), table).status_code == 200
    assert refusal(ask(estate.api(), table, WRITE)) == (403, "mirror-read-only")

    sql("UPDATE iceberg_sync_log SET status = 'pending'")
    assert refusal(ask(estate.api(), table)) == (409, "mirror-lags")


def test_an_idempotency_key_is_bound_to_its_body_and_keeps_no_secret(estate):
    table = estate.create()
    assert ask(estate.api(), table, key="once").status_code == 200
    assert bytes(IdempotentRequest.objects.get().body) == b""

    again = ask(estate.api(), table, key="once")
    assert (again["Cache-Control"], bool(again.json()["session_token"])) == ("no-store", True)
    assert refusal(ask(estate.api(), table, WRITE, key="once")) == (422, "idempotency-key-reused")

    Grant.objects.filter(privilege__in=[READ, WRITE]).delete()
    assert refusal(ask(estate.api(), table, key="once")) == (403, "forbidden")
    assert events() == [("vend", "granted"), ("vend", "granted"), ("vend", "forbidden")]
