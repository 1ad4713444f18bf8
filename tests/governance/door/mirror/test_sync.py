import json
from datetime import timedelta
from itertools import count
from uuid import uuid4

import psycopg
import pytest
import time_machine
from django.db import connection
from django.utils import timezone

from governance.datasets.commits import table_of
from governance.door.mirror import sync, turns
from governance.models import (
    Dataset,
    DeletedKey,
    EstateMessage,
    Installation,
    Mirror,
    SyncRequest,
    WriteFlag,
)
from governance.refusals import GuardFailed
from storage.rows.codec import to_records
from storage.rows.shape import Shape
from storage.tables.table import IcebergTable
from tests.support.estate import COLUMNS, sql
from tests.support.legacy import decide, legacy_native, mirror_of, open_findings, undo
from tests.support.queue import tick
from tests.support.servers import postgres


def row(key, tail="a"):
    return {"id": key, "tail": tail}


def in_iceberg(dataset):
    table = table_of(Dataset.objects.get(id=dataset.id))
    return sorted(to_records(table.scan().read_all()), key=lambda record: record["id"])


def oracle(dataset):
    facts = Dataset.objects.with_oracle().get(id=dataset.id)
    return facts.caught_up, facts.claims_identity


def last_sync():
    return Mirror.objects.values_list("method", "rows_copied").get()


def foreign_write(dataset, record, *, committed_at):
    """By an application that does not say which rows it changed."""
    transaction = dataset.transactions.create(status="committed", committed_at=committed_at)
    sql(
        "INSERT INTO dataset_rows (dataset_id, data) VALUES (%s, %s)",
        dataset.id,
        json.dumps(record),
    )
    return transaction


@pytest.fixture
def mirror(estate, queue):
    dataset = estate.create(storage_backend="postgres")
    estate.append(dataset, [row(1), row(2)])
    decide(estate, "set-write-flag", object=dataset.id, mode="mirror")
    queue.drain()
    return dataset


@pytest.mark.slow
def test_a_mirror_follows_each_kind_of_write_copying_only_what_changed(estate, mirror, queue):
    handle = estate.open(mirror)
    assert (in_iceberg(mirror), oracle(mirror)) == ([row(1), row(2)], (True, True))

    handle.append([row(3)])
    assert oracle(mirror) == (False, True)
    queue.drain()
    assert last_sync() == ("append", 1)

    handle.upsert([row(2, "b"), row(4)])
    handle.delete(keys=[{"id": 1}, {"id": 4}])
    handle.append([row(1, "again")])
    queue.drain()
    assert last_sync() == ("merge", 2)
    assert in_iceberg(mirror) == [row(1, "again"), row(2, "b"), row(3)]

    handle.upsert([row(2, "c")])  # Its file holds other rows, which are written again.
    queue.drain()
    assert last_sync() == ("merge", 1)

    handle.replace([row(9)])
    queue.drain()
    assert (last_sync(), in_iceberg(mirror)) == (("replace", 1), [row(9)])
    assert set(mirror.syncs.values_list("status", flat=True)) == {"succeeded"}
    assert (DeletedKey.objects.count(), SyncRequest.objects.count()) == (0, 0)
    assert open_findings() == set()


@pytest.mark.slow
def test_added_and_widened_columns_are_followed(estate, mirror, queue):
    handle = estate.open(mirror)
    handle.evolve([{"name": "seats", "type": "int"}])
    queue.drain()
    handle.evolve([{"name": "seats", "type": "long"}])
    handle.append([row(3) | {"seats": 2**40}])
    queue.drain()

    assert [record["seats"] for record in in_iceberg(mirror)] == [None, None, 2**40]
    assert last_sync() == ("append", 1)


def test_a_transaction_that_committed_late_is_not_passed_over(estate, mirror, queue):
    late = foreign_write(mirror, row(7), committed_at=timezone.now() - timedelta(days=1))
    mirror.transactions.create(status="aborted")

    estate.append(mirror, [row(3)])
    queue.drain()

    assert [record["id"] for record in in_iceberg(mirror)] == [1, 2, 3, 7]
    assert late.syncs.get().status == "succeeded"


@pytest.mark.slow
def test_a_value_that_does_not_fit_stops_the_sync_and_names_its_row(estate, mirror, queue):
    foreign_write(mirror, {"id": 1.5}, committed_at=timezone.now())
    [(row_id,)] = sql("SELECT id FROM dataset_rows WHERE data ->> 'id' = '1.5'")

    estate.append(mirror, [row(3)])
    queue.drain()

    error = mirror.syncs.get(status="failed").error
    assert error.startswith(f"Row {row_id} ")
    assert error.endswith("does not fit column 'id'. Fix it.")
    assert (in_iceberg(mirror), oracle(mirror)[0]) == ([row(1), row(2)], False)

    sql("DELETE FROM dataset_rows WHERE id = %s", row_id)
    decide(estate, "recopy-mirror", object=mirror.id)
    queue.drain()
    assert (len(in_iceberg(mirror)), oracle(mirror)[0]) == (3, True)


def test_a_copy_that_reads_back_wrong_is_never_called_a_success(estate, mirror, queue, monkeypatch):
    def garbling(write):
        def garbled(table, reader, summary):
            rows = reader.read_all()
            return write(
                table, rows.set_column(1, "tail", [["?"] * len(rows)]).to_reader(), summary
            )

        return garbled

    monkeypatch.setattr(IcebergTable, "append", garbling(IcebergTable.append))
    monkeypatch.setattr(IcebergTable, "replace", garbling(IcebergTable.replace))
    estate.append(mirror, [row(3)])
    queue.drain()

    error = mirror.syncs.get(status="failed").error
    assert "read back" in error
    assert EstateMessage.find(error).id == error  # So the console can translate it.
    assert not oracle(mirror)[0]


def test_an_outage_is_waited_out(estate, mirror, queue, store_outage):
    with store_outage():
        estate.append(mirror, [row(3)])
        queue.drain()
    assert mirror.syncs.filter(status="pending").count() == 1

    with time_machine.travel(timezone.now() + timedelta(minutes=1)):
        turns.send_due()
        queue.drain()

    assert (len(in_iceberg(mirror)), oracle(mirror)[0]) == (3, True)


def test_a_worker_killed_between_the_commit_and_the_log_copies_once(estate, mirror, worker):
    with psycopg.connect(postgres.url()) as blocker:
        blocker.execute("LOCK carbon.governance_mirror IN SHARE MODE")
        estate.append(mirror, [row(3)])
        worker.wait_until(lambda: len(in_iceberg(mirror)) == 3)
        worker.kill()
    assert not oracle(mirror)[0]

    worker.start()
    worker.wait_until(lambda: turns.send_due() or oracle(mirror)[0])

    assert in_iceberg(mirror) == [row(1), row(2), row(3)]


@pytest.mark.slow
def test_another_writers_sync_is_left_alone_until_a_decision_closes_it(estate, queue):
    dataset = mirror_of(estate, [row(1)])
    WriteFlag.objects.create(mode="mirror")
    theirs = foreign_write(dataset, row(2), committed_at=timezone.now())
    dataset.syncs.create(transaction=theirs, status="pending")
    with pytest.raises(GuardFailed, match="over an hour"):
        decide(estate, "close-sync", object=dataset.id)
    dataset.syncs.filter(status="pending").update(started_at=timezone.now() - timedelta(days=3))

    estate.append(dataset, [row(3)])
    tick()
    queue.drain()
    assert in_iceberg(dataset) == [row(1)]
    Installation.objects.update(phase="P4")
    with pytest.raises(GuardFailed, match="stuck-sync"):
        decide(estate, "set-phase", phase="P5")

    decide(estate, "close-sync", object=dataset.id)
    queue.drain()

    assert (in_iceberg(dataset), open_findings()) == ([row(1), row(2), row(3)], set())


def test_a_native_that_lost_its_seal_is_not_overwritten_as_a_mirror(estate, queue):
    dataset = legacy_native(estate, [row(1), row(2)], [])
    foreign_write(dataset, row(3), committed_at=timezone.now())

    sync.request_sync(dataset)
    queue.drain()

    assert in_iceberg(dataset) == [row(1), row(2)]


@pytest.mark.slow
def test_identity_is_repaired_only_with_a_true_key_and_the_log_tells_the_truth(estate, queue):
    dataset = mirror_of(estate, [row(1), row(2)], shape=Shape.parse(COLUMNS, []))
    assert open_findings() == {("missing-identity", "mirror")}
    with pytest.raises(GuardFailed, match="2 share theirs"):
        decide(estate, "repair-identity", object=dataset.id, columns=["tail"])

    repair = decide(estate, "repair-identity", object=dataset.id, columns=["id"])
    queue.drain()
    assert (open_findings(), oracle(dataset)) == (set(), (True, True))

    undo(estate, repair)
    queue.drain()
    assert oracle(dataset) == (True, False)


def test_a_request_for_a_dataset_that_is_gone_is_dropped(estate):
    SyncRequest.objects.create(dataset_id=uuid4())

    turns.send_due()

    assert not SyncRequest.objects.exists()


def test_a_write_between_any_two_queries_is_not_taken_for_another_writers(estate, mirror):
    estate.append(mirror, [row(1)])
    keys = count(2)

    def then_write(execute, *query):
        result = execute(*query)
        connection.execute_wrappers.remove(then_write)
        estate.append(mirror, [row(next(keys))])
        connection.execute_wrappers.append(then_write)
        return result

    with connection.execute_wrapper(then_write):
        assert sync.obstacle(mirror) is None
    assert mirror.syncs.filter(status="pending").count() > 1
