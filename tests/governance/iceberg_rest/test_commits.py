import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from django.db import connection, connections
from django.test.utils import CaptureQueriesContext

from governance.access import audit
from governance.datasets.commits import sweep_commits
from governance.iceberg_rest import lookup, tables
from governance.models import Dataset, IdempotentRequest, PendingCommit
from storage.catalog.builtin.catalog import BuiltinCatalog
from tests.governance.iceberg_rest.engine import (
    FIELDS,
    VENDED,
    Engine,
    appending,
    error,
    files,
    identifier,
    ok,
    set_property,
    table,
)
from tests.support.estate import sql
from tests.support.legacy import legacy_native, mirror_of


def actions(dataset):
    return [record.action for record in audit.timeline(dataset)][::-1]


@pytest.fixture(params=["in one transaction", "by intent"])
def either_protocol(request, monkeypatch):
    """The second is that of an upstream catalog."""
    monkeypatch.setattr(BuiltinCatalog, "joins_transactions", request.param != "by intent")


@pytest.mark.usefixtures("either_protocol")
def test_a_commit_is_a_sealed_transaction_and_keeps_the_index_true(engine):
    properties = {"format-version": "3", "write.target-file-size-bytes": "1024"}
    metadata = ok(engine.create(properties=properties))["metadata"]
    assert metadata["properties"]["write.target-file-size-bytes"] == "1024"
    assert "history.expire.max-snapshot-age-ms" in metadata["properties"]
    requires, updates = appending(metadata, 5, **{"first-row-id": 0, "added-rows": 5, "odd": [1]})
    ok(engine.commit(*updates, requires=requires))
    assert actions(Dataset.objects.get()) == ["born"]

    nested = {"type": "list", "element-id": 5, "element": "decimal(9, 2)", "element-required": True}
    added = [
        {"id": 3, "name": "payload", "type": "variant", "required": False},
        {"id": 4, "name": "fares", "type": nested, "required": False},
    ]
    committed = engine.commit(
        {"action": "add-schema", "schema": {"type": "struct", "fields": FIELDS + added}},
        {"action": "set-current-schema", "schema-id": -1},
    )

    assert ok(committed)["metadata"]["snapshots"][0]["odd"] == [1]
    assert engine.load(etag=committed["ETag"]).status_code == 304
    dataset = Dataset.objects.with_oracle().get()
    assert (dataset.sealed, dataset.caught_up, dataset.transactions.count()) == (True, True, 3)
    assert (dataset.row_count, dataset.size_bytes) == (5, 64)
    assert [column["type"] for column in dataset.shape["columns"][2:]] == [
        "variant",
        {"type": "list", "element": "decimal(9,2)", "element-required": True},
    ]
    assert actions(dataset) == ["born", "altered"]
    assert not PendingCommit.objects.exists()


@contextmanager
def queries_by_connection():
    counts = {}
    with ExitStack() as stack:
        made = {c.alias: stack.enter_context(CaptureQueriesContext(c)) for c in connections.all()}
        yield counts
    counts |= {alias: len(queries) for alias, queries in made.items() if queries}


def test_a_load_is_one_query_and_a_commit_is_one_transaction(engine, monkeypatch):
    monkeypatch.setattr(lookup, "FRESH_SECONDS", 60)
    ok(engine.create())
    with queries_by_connection() as load:
        requires, updates = appending(ok(engine.load())["metadata"])
    with queries_by_connection() as commit:
        ok(engine.commit(*updates, requires=requires))

    assert (load, commit) == ({"default": 1}, {"default": 9})


def test_a_load_sees_at_once_what_another_process_has_done(engine):
    ok(engine.create(properties={"a": "old"}))
    ok(engine.load())

    sql("UPDATE catalog_table SET metadata_text = replace(metadata_text, '\"old\"', '\"new\"')")
    assert ok(engine.load())["metadata"]["properties"]["a"] == "new"
    assert ok(engine.commit(set_property("b")))["metadata"]["properties"]["a"] == "new"
    sql("DELETE FROM catalog_grant")
    assert engine.load().status_code >= 400
    assert engine.commit(set_property("c")).status_code >= 400


@pytest.mark.parametrize(
    ("revocation", "status"),
    [
        ("DELETE FROM governance_grant", 404),
        ("UPDATE governance_apitoken SET revoked_at = now()", 401),
    ],
)
def test_access_that_ends_while_a_body_is_on_its_way_stops_the_commit(
    engine, monkeypatch, revocation, status
):
    def read_slowly(body, read=tables.read_commit):
        sql(revocation)
        time.sleep(lookup.FRESH_SECONDS)
        return read(body)

    ok(engine.create())
    monkeypatch.setattr(tables, "read_commit", read_slowly)

    assert engine.commit(set_property("x"), key="k").status_code == status
    assert Dataset.objects.get().transactions.count() == 1


def test_a_count_that_no_column_can_hold_is_unknown(engine):
    summary = {"operation": "append", "total-records": "9" * 30, "total-files-size": "9" * 5000}
    _, updates = appending(ok(engine.create())["metadata"], summary=summary)
    ok(engine.commit(*updates))
    assert Dataset.objects.values_list("row_count", "size_bytes").get() == (None, None)


@pytest.mark.slow
def test_eight_writers_lose_no_commit_and_leave_no_stray_file(engine):
    ok(engine.create())

    def write(_):
        statuses = []
        while statuses.count(200) < 3:
            requires, updates = appending(ok(engine.load())["metadata"])
            statuses.append(engine.commit(*updates, requires=requires).status_code)
            connections.close_all()
        return statuses

    with ThreadPoolExecutor(8) as writers:
        statuses = {status for each in writers.map(write, range(8)) for status in each}

    assert statuses <= {200, 409}
    loaded = ok(engine.load())
    log = [entry["metadata-file"] for entry in loaded["metadata"]["metadata-log"]]
    assert len(loaded["metadata"]["snapshots"]) == len(log) == 24
    assert files(loaded["metadata"]["location"]) == {*log, loaded["metadata-location"]}
    dataset = Dataset.objects.get()
    assert (dataset.row_count, dataset.transactions.count()) == (24, 25)
    assert not PendingCommit.objects.exists()


@pytest.mark.usefixtures("either_protocol")
def test_a_commit_that_loses_the_race_is_409_and_leaves_no_file(engine):
    metadata = ok(engine.create())["metadata"]
    (requires, first), (_, second) = appending(metadata), appending(metadata)
    ok(engine.commit(*first, requires=requires))
    before = files(metadata["location"])

    assert error(engine.commit(*second, requires=requires)) == (409, "CommitFailed")

    assert files(metadata["location"]) == before
    assert Dataset.objects.get().transactions.count() == 2


def test_a_transaction_changes_both_tables_or_neither(engine):
    loaded = {name: ok(engine.create(name)) for name in ("a", "b")}

    def transact():
        changes = [
            {"identifier": identifier(name), "requirements": requires, "updates": updates}
            for name, result in loaded.items()
            for requires, updates in [appending(result["metadata"])]
        ]
        return engine.send("POST", "transactions/commit", {"table-changes": changes})

    loaded["a"] = ok(engine.commit(set_property("x"), name="a"))
    fresh = ok(engine.commit(*appending(loaded["b"]["metadata"])[1], name="b"))
    assert error(transact()) == (409, "CommitFailed")
    assert ok(engine.load("a"))["metadata-location"] == loaded["a"]["metadata-location"]
    assert ok(engine.load("b"))["metadata-location"] == fresh["metadata-location"]
    assert len(files(loaded["a"]["metadata"]["location"])) == 2

    loaded["b"] = fresh
    ok(transact())
    counts = [(d.row_count, d.transactions.count()) for d in Dataset.objects.order_by("name")]
    assert counts == [(1, 3), (2, 3)]


@pytest.mark.usefixtures("either_protocol")
def test_a_transaction_that_names_a_table_twice_applies_both_changes_in_order(engine):
    metadata = ok(engine.create("t"))["metadata"]
    requires, updates = appending(metadata)
    added = updates[0]["snapshot"]
    after = {"snapshots": [added], "current-snapshot-id": added["snapshot-id"]}
    after |= {"last-sequence-number": 1, "refs": {"main": {"snapshot-id": added["snapshot-id"]}}}

    def transact(*changes):
        named = [
            {"identifier": identifier("t"), "requirements": requires, "updates": updates}
            for requires, updates in changes
        ]
        return engine.send("POST", "transactions/commit", {"table-changes": named})

    assert error(transact((requires, updates), appending(metadata))) == (409, "CommitFailed")
    assert ok(engine.load("t"))["metadata"] == metadata

    ok(transact((requires, updates), appending(metadata | after), ([], [set_property("x")])))
    loaded = ok(engine.load("t"))["metadata"]
    first, second = loaded["snapshots"]
    assert first["snapshot-id"] == second["parent-snapshot-id"] == added["snapshot-id"]
    assert loaded["current-snapshot-id"] == second["snapshot-id"]
    assert len(loaded["metadata-log"]) == 1
    assert "x" in loaded["properties"]
    assert Dataset.objects.get().transactions.count() == 2


def test_a_key_replays_its_own_request_and_no_other(estate, engine):
    created = ok(engine.create(key="create", way=VENDED))
    assert ok(engine.create(key="create"))["metadata"] == created["metadata"]
    requires, updates = appending(created["metadata"])
    first = ok(engine.commit(*updates, requires=requires, key="k"))

    assert ok(engine.commit(*updates, requires=requires, key="k")) == first
    assert Dataset.objects.get().transactions.count() == 2
    reused = (422, "IdempotencyKeyReused")
    assert error(engine.commit(set_property("x"), key="k")) == reused
    assert error(engine.commit(*updates, name="other", requires=requires, key="k")) == reused
    assert error(engine.send("DELETE", table(), key="k")) == reused
    stranger = Engine(estate, estate.west_app)
    assert error(stranger.commit(*updates, requires=requires, key="k")) == (404, "NoSuchTable")
    secret = created["config"]["s3.secret-access-key"].encode()
    assert not any(secret in bytes(kept.body) for kept in IdempotentRequest.objects.all())

    assert error(engine.create(key="taken")) == (409, "AlreadyExists")
    ok(engine.send("DELETE", table(), key="drop"))
    ok(engine.send("DELETE", table(), key="drop"))
    assert error(engine.create(key="taken")) == (409, "AlreadyExists")


@contextmanager
def index_lost_after(method, monkeypatch):
    commit = getattr(BuiltinCatalog, method)

    def commit_then_lose_the_index(catalog, changes):
        committed = commit(catalog, changes)
        with connections["journal"].cursor() as cursor:
            backend = connection.connection.info.backend_pid
            cursor.execute("SELECT pg_terminate_backend(%s, 5000)", [backend])
        return committed

    with monkeypatch.context() as patch:
        patch.setattr(BuiltinCatalog, method, commit_then_lose_the_index)
        yield
    connection.close()


def test_the_pointer_the_seal_and_the_key_are_lost_together(engine, monkeypatch):
    created = ok(engine.create())
    requires, updates = appending(created["metadata"], 3)

    with index_lost_after("commit_in_transaction", monkeypatch):
        answer = engine.commit(*updates, requires=requires, key="k")

    assert error(answer) == (500, "CommitStateUnknown")
    assert ok(engine.load())["metadata"] == created["metadata"]
    assert not IdempotentRequest.objects.exists()
    for _ in range(2):
        retried = ok(engine.commit(*updates, requires=requires, key="k"))
        assert len(retried["metadata"]["snapshots"]) == 1
    dataset = Dataset.objects.get()
    assert (dataset.row_count, dataset.transactions.count()) == (3, 2)


@pytest.mark.parametrize("key", ["k", None])
def test_a_connection_lost_after_an_upstream_pointer_moved_is_never_a_409(engine, monkeypatch, key):
    monkeypatch.setattr(BuiltinCatalog, "joins_transactions", False)
    metadata = ok(engine.create())["metadata"]
    requires, updates = appending(metadata, 3)
    updates += [
        {"action": "add-schema", "schema": {"type": "struct", "fields": FIELDS[:1]}},
        {"action": "set-current-schema", "schema-id": -1},
    ]

    with index_lost_after("commit", monkeypatch):
        answer = engine.commit(*updates, requires=requires, key=key)

    assert error(answer) == (500, "CommitStateUnknown")
    assert ok(engine.load())["metadata-location"] in files(metadata["location"])
    if key:
        replayed = ok(engine.commit(*updates, requires=requires, key=key))
        assert len(replayed["metadata"]["snapshots"]) == 1
    else:
        sweep_commits()
    dataset = Dataset.objects.get()
    assert (dataset.row_count, dataset.transactions.count()) == (3, 2)
    assert (len(dataset.shape["columns"]), actions(dataset)) == (1, ["born", "altered"])


def test_no_location_in_a_commit_may_leave_the_table(engine):
    metadata = ok(engine.create())["metadata"]
    other = ok(engine.create("neighbour"))["metadata"]["location"]
    statistics = {"snapshot-id": 1, "file-size-in-bytes": 1, "statistics-path": f"{other}/s"}
    for outside in (other, f"{metadata['location']}x", f"{metadata['location']}/../x"):
        for update in (
            set_property("write.data.path", outside),
            set_property("write.metadata.path", outside),
            {"action": "set-location", "location": outside},
            appending(metadata, **{"manifest-list": f"{outside}/list.avro"})[1][0],
            {"action": "set-partition-statistics", "partition-statistics": statistics},
        ):
            assert error(engine.commit(update)) == (400, "BadRequest")
    elsewhere = {"write.data.path": other}
    assert error(engine.create("new", properties=elsewhere)) == (400, "BadRequest")
    assert ok(engine.load())["metadata"] == metadata


def test_engines_read_a_mirror_that_is_caught_up_and_never_write_one(estate, engine):
    mirror = mirror_of(estate, [{"id": 1}])
    legacy_native(estate, [{"id": 1}], [])
    estate.create("plain", storage_backend="postgres")

    assert engine.names() == ["mirror", "native"]
    ok(engine.commit(set_property("x"), name="native"))
    ok(engine.load("mirror", way=VENDED))
    assert sql("SELECT privilege FROM access_events") == [("TABLE_READ_DATA",)]
    assert error(engine.commit(set_property("x"), name="mirror")) == (403, "MirrorReadOnly")
    assert error(engine.send("DELETE", table("mirror"))) == (403, "MirrorReadOnly")
    assert error(engine.load("plain")) == (400, "NoIcebergTable")

    estate.append(mirror, [{"id": 2}])
    assert error(engine.load("mirror")) == (400, "MirrorLags")
    assert error(engine.send("GET", f"{table('mirror')}/credentials")) == (400, "MirrorLags")
