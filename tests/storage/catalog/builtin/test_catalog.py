"""The built-in catalog's own promises: what a load costs, and what failures leave."""

import gzip
from dataclasses import replace
from datetime import timedelta

import pytest
from django.db import connections
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from storage.catalog import TableChange
from storage.catalog.builtin import catalog as builtin
from storage.catalog.builtin import metadata_cache
from storage.catalog.builtin.models import Table
from storage.errors import (
    CatalogUnavailable,
    CommitConflict,
    CommitUnknown,
    NoSuchTable,
    NoSuchWarehouse,
    StoreUnavailable,
)
from storage.objects import open_store
from tests.storage.catalog.examples import (
    COLUMNS,
    column,
    definition,
    files,
    require,
    set_properties,
    struct,
    update,
)


class Crash(BaseException):
    """Like the death of the process, it runs no handler of errors."""


def crash():
    raise Crash


def cut_connection():
    with connections["catalog"].cursor() as cursor:
        cursor.execute("SELECT pg_terminate_backend(pg_backend_pid())")


def commit(catalog, table, name, *requirements):
    return catalog.commit([TableChange(table.ref, requirements, [set_properties({name: "x"})])])[0]


@pytest.fixture
def after_next(monkeypatch):
    """Runs `event` once, just after the next real call of a method."""

    def arrange(owner, method, event):
        real = getattr(owner, method)

        def call(*args):
            monkeypatch.setattr(owner, method, real)
            real(*args)
            event()

        monkeypatch.setattr(owner, method, call)

    return arrange


def test_a_load_is_one_query_and_reads_no_object(catalog, table):
    open_store().delete_prefix(table.location)
    with CaptureQueriesContext(connections["catalog"]) as queries:
        assert catalog.load_table(table.ref) == table
    assert len(queries) == 1


def test_large_metadata_is_sent_once_and_is_never_stale(catalog, table):
    update = {"action": "set-properties", "updates": {"note": "old " * 10_000}}
    [large] = catalog.commit([TableChange(table.ref, [], [update])])
    assert catalog.load_table(table.ref).metadata_text is large.metadata_text

    with connections["catalog"].cursor() as cursor:
        cursor.execute(
            "UPDATE catalog_table SET metadata_text = translate(metadata_text, ' ', '!')"
        )
        assert "old!old!" in catalog.load_table(table.ref).metadata_text
        cursor.execute("DELETE FROM catalog_grant")
    with pytest.raises(NoSuchWarehouse):
        catalog.load_table(table.ref)


@pytest.mark.parametrize("count", [4, 5])
def test_a_listing_reaches_every_page(catalog, ref, monkeypatch, count):
    monkeypatch.setattr(builtin, "PAGE_SIZE", 2)
    created = [catalog.create_table(replace(ref, name=str(n)), definition()) for n in range(count)]
    assert list(catalog.tables(ref.warehouse_id)) == created


def test_a_crashed_create_is_invisible_and_a_purge_of_its_name_clears_it(catalog, ref, after_next):
    after_next(open_store(), "put", crash)
    with pytest.raises(Crash):
        catalog.create_table(ref, definition())

    assert len(files()) == 1
    assert [*catalog.tables(ref.warehouse_id), *catalog.dropped_tables(ref.warehouse_id)] == []
    with pytest.raises(NoSuchTable):
        catalog.load_table(ref)

    catalog.drop_table(ref, purge=True)
    assert (files(), Table.objects.count()) == (set(), 0)


def test_work_cut_short_by_a_store_outage_frees_its_name_and_is_swept(catalog, table, store_outage):
    with store_outage():
        with pytest.raises(StoreUnavailable):
            catalog.drop_table(table.ref, purge=True)
        with pytest.raises(StoreUnavailable):
            catalog.create_table(table.ref, definition())

    again = catalog.create_table(table.ref, definition())
    assert catalog.purge_expired() == 2
    assert (files(), Table.objects.count()) == ({again.metadata_location}, 1)


def test_a_dropped_table_is_purged_when_it_expires_and_no_sooner(catalog, table, monkeypatch):
    catalog.drop_table(table.ref, purge=False)
    live = catalog.create_table(table.ref, definition())
    now = timezone.now()
    for days, purged in ((6.9, 0), (7.1, 1)):
        # Only Django's clock moves: the store refuses a signature from the future.
        monkeypatch.setattr(timezone, "now", lambda days=days: now + timedelta(days=days))
        assert catalog.purge_expired() == purged
    assert files() == {live.metadata_location}


def test_a_commit_that_loses_the_race_is_applied_to_the_winners_state(catalog, table, after_next):
    after_next(open_store(), "put", lambda: commit(catalog, table, "winner"))
    final = commit(catalog, table, "loser", require("current-schema-id", current_schema_id=0))
    assert {"winner", "loser"} <= final.metadata["properties"].keys()
    assert len(files()) == 3


def test_a_loser_whose_requirement_no_longer_holds_leaves_no_file(catalog, table, after_next):
    evolve = [
        update("add-schema", schema=struct(*COLUMNS, column(3, "new"))),
        update("set-current-schema", schema_id=-1),
    ]
    after_next(open_store(), "put", lambda: catalog.commit([TableChange(table.ref, [], evolve)]))
    with pytest.raises(CommitConflict, match="current schema changed"):
        commit(catalog, table, "loser", require("current-schema-id", current_schema_id=0))
    assert files() == {table.metadata_location, catalog.load_table(table.ref).metadata_location}


def test_a_table_that_is_only_required_must_still_be_as_required(catalog, table, after_next):
    other = catalog.create_table(replace(table.ref, name="other"), definition())
    grow = [update("add-schema", schema=struct(column(3, "new")))]
    after_next(open_store(), "put", lambda: catalog.commit([TableChange(other.ref, [], grow)]))
    with pytest.raises(CommitConflict):
        catalog.commit(
            [
                TableChange(table.ref, [], [set_properties({"a": "1"})]),
                TableChange(
                    other.ref, [require("last-assigned-field-id", last_assigned_field_id=2)], []
                ),
            ]
        )
    assert catalog.load_table(table.ref) == table
    assert files(table.location) == {table.metadata_location}


def test_a_connection_lost_before_the_swap_changes_nothing(catalog, table, after_next):
    after_next(open_store(), "put", cut_connection)
    with pytest.raises(CatalogUnavailable):
        commit(catalog, table, "a")
    assert catalog.load_table(table.ref) == table
    assert files() == {table.metadata_location}


def test_a_connection_lost_with_the_commit_unsent_changes_nothing(catalog, table, monkeypatch):
    def lose():
        monkeypatch.undo()
        cut_connection()

    monkeypatch.setattr(connections["catalog"], "_commit", lose)
    with pytest.raises(CatalogUnavailable):
        commit(catalog, table, "a")
    assert catalog.load_table(table.ref) == table
    assert files() == {table.metadata_location}


def test_a_connection_lost_after_the_pointer_moved_is_a_success(catalog, table, after_next):
    after_next(connections["catalog"], "_commit", cut_connection)
    after = commit(catalog, table, "a")
    assert catalog.load_table(table.ref) == after
    assert files() == {table.metadata_location, after.metadata_location}


def test_a_commit_of_unknown_outcome_keeps_its_file(catalog, table, after_next, monkeypatch):
    connection = connections["catalog"]

    def cut_every_connection():
        after_next(connection, "connect", cut_every_connection)
        cut_connection()

    after_next(connection, "_commit", cut_every_connection)
    with pytest.raises(CommitUnknown):
        commit(catalog, table, "a")

    monkeypatch.undo()
    assert files() == {table.metadata_location, catalog.load_table(table.ref).metadata_location}
    assert len(files()) == 2


def test_a_create_whose_answer_is_lost_is_a_success(catalog, ref, after_next):
    after_next(connections["catalog"], "_commit", cut_connection)
    assert catalog.create_table(ref, definition()) == catalog.load_table(ref)


def test_a_commit_during_a_store_outage_changes_nothing(catalog, table, store_outage):
    with store_outage(), pytest.raises(StoreUnavailable):
        catalog.commit([TableChange(table.ref, [], [set_properties({"a": "1"})])])
    assert catalog.load_table(table.ref) == table


def test_a_load_gives_the_files_own_text(catalog, table):
    [after] = catalog.commit([TableChange(table.ref, [], [set_properties({"a": "\0é"})])])
    assert open_store().get(after.metadata_location).decode() == after.metadata_text


def snapshots(table, count):
    manifests = f"{table.location}/metadata/list.avro"
    each = {"timestamp-ms": 1, "manifest-list": manifests}
    return [update("add-snapshot", snapshot=each | {"snapshot-id": n}) for n in range(count)]


def test_a_long_history_is_gzipped_unless_the_table_says_otherwise(catalog, table):
    [long] = catalog.commit([TableChange(table.ref, [], snapshots(table, 100))])

    assert long.metadata_location.endswith(".gz.metadata.json")
    assert gzip.decompress(open_store().get(long.metadata_location)).decode() == long.metadata_text
    metadata_cache._tables.clear()
    assert [catalog.load_table(table.ref)] == list(catalog.tables(table.ref.warehouse_id)) == [long]

    plain = set_properties({"write.metadata.compression-codec": "none"})
    [after] = catalog.commit([TableChange(table.ref, [], [plain])])
    assert open_store().get(after.metadata_location).decode() == after.metadata_text
    assert Table.objects.values_list("metadata_gzip", flat=True).get() == b""


@pytest.mark.parametrize(("collects", "left"), [("true", 1 + 9 + 1), ("false", 16)])
def test_files_that_leave_the_log_are_deleted_but_not_the_one_that_the_table_came_with(
    catalog, table, collects, left
):
    asked = {"write.metadata.previous-versions-max": "10", "gc.enabled": collects}
    catalog.commit([TableChange(table.ref, [], [set_properties(asked)])])
    for number in range(14):
        last = commit(catalog, table, str(number))

    log = {entry["metadata-file"] for entry in last.metadata["metadata-log"]}
    assert files() >= {table.metadata_location, *log, last.metadata_location}
    assert len(files()) == left
