from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from django.db import DatabaseError, connections, transaction

from governance.datasets.commits import sweep_commits, table_of
from governance.models import Dataset, PendingCommit
from storage.errors import BadValue
from storage.tables.table import IcebergTable
from tests.support.estate import Crash, everything, sql


def crash_after_commit(estate, dataset, **options):
    with transaction.atomic():
        estate.append(dataset, [{"id": 1}], **options)
        transaction.set_rollback(True)


def test_each_commit_is_a_sealed_transaction_that_the_oracle_accepts(estate):
    dataset = estate.create()

    written = estate.append(dataset, [{"id": 1}, {"id": 2}])

    dataset = Dataset.objects.with_oracle().get()
    assert dataset.latest_transaction_id == written.transaction_id
    assert (dataset.sealed, dataset.caught_up, dataset.row_count) == (True, True, 2)


def test_a_write_that_cannot_record_its_sync_row_fails_and_writes_nothing(estate):
    dataset = estate.create()
    before = everything()
    sql("ALTER TABLE iceberg_sync_log ADD CONSTRAINT frozen CHECK (false) NOT VALID")
    try:
        with pytest.raises(DatabaseError):
            estate.append(dataset, [{"id": 1}])
    finally:
        sql("ALTER TABLE iceberg_sync_log DROP CONSTRAINT frozen")

    assert everything() == before


def test_a_bad_row_leaves_no_transaction_file_or_intent(estate):
    dataset = estate.create()
    before = everything()

    with pytest.raises(BadValue, match="row 2"):
        estate.append(dataset, [{"id": 1}, {"id": 1.5}])

    assert everything() == before
    assert not PendingCommit.objects.exists()


def test_the_sweep_records_a_commit_that_landed_before_a_crash(estate):
    dataset = estate.create()
    crash_after_commit(estate, dataset)
    assert dataset.transactions.count() == 1

    sweep_commits()

    assert dataset.transactions.count() == 2
    assert Dataset.objects.get().row_count == 1
    assert not PendingCommit.objects.exists()


def test_the_sweep_declares_the_columns_that_an_evolve_added_before_a_crash(estate):
    dataset = estate.create()
    with transaction.atomic():
        estate.open(dataset).evolve([{"name": "seats", "type": "int"}])
        transaction.set_rollback(True)

    sweep_commits()

    assert Dataset.objects.get().shape["columns"][-1]["name"] == "seats"


def test_a_retry_after_that_crash_does_not_write_twice(estate):
    dataset, attempt = estate.create(), uuid4()
    crash_after_commit(estate, dataset, transaction_id=attempt)

    estate.append(dataset, [{"id": 1}], transaction_id=attempt)

    assert estate.read(dataset) == [{"id": 1, "tail": None}]


@pytest.mark.parametrize("then", ["sweep", "retry"])
def test_files_of_a_commit_that_never_landed_are_removed(estate, monkeypatch, then):
    def crash(*_):
        raise Crash

    dataset, attempt = estate.create(), uuid4()
    before = everything()
    with monkeypatch.context() as patch, pytest.raises(Crash):  # noqa: PT012
        patch.setattr(IcebergTable, "_commit", crash)
        estate.append(dataset, [{"id": 1}], transaction_id=attempt)
    assert everything()["bucket"] > before["bucket"]

    if then == "sweep":
        sweep_commits()
        assert everything() == before
    else:
        estate.append(dataset, [{"id": 1}], transaction_id=attempt)
        assert table_of(dataset).row_count == 1
    assert not PendingCommit.objects.exists()


@pytest.mark.parametrize("substrate", ["iceberg", "postgres"])
def test_concurrent_appends_lose_nothing(estate, substrate):
    dataset = estate.create(storage_backend=substrate)

    def append(n):
        estate.append(dataset, [{"id": n}])
        sweep_commits()
        connections.close_all()

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(append, range(6)))

    assert sorted(row["id"] for row in estate.read(dataset)) == list(range(6))
    assert Dataset.objects.get().row_count == 6
