"""No decision or sync removes rows that exist only in Iceberg, unless an owner approved that."""

from datetime import timedelta

import pytest
from django.utils import timezone

from governance.datasets.commits import table_of
from governance.decisions.approval import approve
from governance.models import Dataset, Mirror, WriteFlag
from governance.refusals import Stale
from storage.objects import open_store
from storage.rows.codec import from_records
from tests.governance.door.mirror.test_sync import foreign_write, in_iceberg, oracle, row
from tests.support.estate import SHAPE, sql
from tests.support.legacy import decide, legacy_native, mirror_of, proposal

TEN = [row(key) for key in range(10)]
COPYING = {
    "recopy-mirror": {},
    "set-write-flag": {"mode": "mirror"},
    "repair-identity": {"columns": ["id"]},
    "close-sync": {},
    "promote": {},
}


def mistaken_native(estate, in_postgres=()):
    """Its seal is not one that Carbon knows, so it looks like a mirror."""
    dataset = legacy_native(estate, TEN, in_postgres)
    dataset.transactions.update(metadata={"written_to": "lake"})
    return dataset


def write_to_table(dataset, rows):
    table = table_of(Dataset.objects.get(id=dataset.id))
    table.append(from_records(rows, SHAPE).to_reader(), {})


def prepare(dataset, kind):
    dataset.syncs.all().delete()
    if kind == "close-sync":
        since = timezone.now() - timedelta(days=1)
        dataset.syncs.create(
            transaction=dataset.transactions.first(), status="pending", started_at=since
        )


def carried_out(decision, queue):
    queue.drain()
    decision.refresh_from_db()
    return decision.state


@pytest.fixture
def verified(estate, queue):
    dataset = estate.create(storage_backend="postgres")
    estate.append(dataset, TEN)
    decide(estate, "set-write-flag", object=dataset.id, mode="mirror")
    queue.drain()
    return dataset


@pytest.mark.slow
@pytest.mark.parametrize("kind", COPYING)
def test_a_decision_counts_the_rows_and_removes_only_what_was_approved(estate, queue, kind):
    dataset = mistaken_native(estate, [row(0), row(1, "stale")])
    prepare(dataset, kind)

    first = proposal(estate, kind, object=dataset.id, **COPYING[kind])
    assert first.preview["figures"]["only_in_iceberg"] == 9
    assert first.preview["recommendation"] != "approve"
    assert "loses 9 rows" in first.preview["harms"][0]

    approve(first, actor=estate.owner)
    write_to_table(dataset, [row(10)])
    assert carried_out(first, queue) == "failed"
    assert "would remove 10 rows" in first.note
    assert (len(in_iceberg(dataset)), WriteFlag.objects.exists()) == (11, False)

    prepare(dataset, kind)
    second = decide(estate, kind, object=dataset.id, **COPYING[kind])
    assert carried_out(second, queue) == "applied"
    assert in_iceberg(dataset) == [row(0), row(1, "stale")]


def test_a_count_that_changed_before_approval_is_stale(estate):
    dataset = mistaken_native(estate)
    decision = proposal(estate, "recopy-mirror", object=dataset.id)
    write_to_table(dataset, [row(10)])

    with pytest.raises(Stale, match=r"was 10 rows .* now 11 rows"):
        approve(decision, actor=estate.owner)


def test_the_sync_after_a_write_stops_at_rows_that_postgres_never_had(estate, queue):
    dataset = mistaken_native(estate)
    WriteFlag.objects.create(mode="mirror")

    estate.append(dataset, [row(99)])
    queue.drain()

    assert (in_iceberg(dataset), oracle(dataset)[0]) == (TEN, False)
    assert "would remove 10 rows" in dataset.syncs.get(status="failed").error


@pytest.mark.slow
def test_rows_deleted_in_postgres_after_a_verified_copy_still_sync(estate, verified, queue):
    sql("DELETE FROM dataset_rows WHERE (data ->> 'id')::int > 1")
    foreign_write(verified, row(20), committed_at=timezone.now())
    write_to_table(verified, [row(20)])  # The application's own sync.

    decision = decide(estate, "recopy-mirror", object=verified.id)

    assert (decision.preview["recommendation"], decision.preview["harms"]) == ("approve", [])
    assert carried_out(decision, queue) == "applied"
    assert in_iceberg(verified) == [row(0), row(1), row(20)]


def test_rows_of_a_copy_whose_worker_died_may_go_too(estate, verified, queue):
    Mirror.objects.all().delete()

    estate.open(verified).delete(where="id > 0")
    queue.drain()

    assert in_iceberg(verified) == [row(0)]


def test_a_verified_mirror_that_became_a_native_unseen_counts_all_its_rows(estate, verified):
    sql("DELETE FROM dataset_rows")
    write_to_table(verified, [row(10)])

    preview = proposal(estate, "recopy-mirror", object=verified.id).preview

    assert preview["figures"] == {"only_in_iceberg": 11}


def test_a_table_that_cannot_be_read_counts_as_many_rows_as_it_claims(estate, queue):
    dataset, store = mirror_of(estate, TEN), open_store()
    files = store.list(f"{dataset.binding.location.rstrip('/')}/")
    store.delete([store.location(each.key) for each in files if each.key.endswith(".parquet")])

    decision = decide(estate, "recopy-mirror", object=dataset.id)

    assert "up to 10 rows" in decision.preview["harms"][0]
    assert (carried_out(decision, queue), in_iceberg(dataset)) == ("applied", TEN)


@pytest.mark.parametrize("kind", COPYING)
def test_a_decision_whose_sync_fails_is_not_applied(estate, queue, kind):
    dataset = mirror_of(estate, TEN)
    prepare(dataset, kind)
    decision = decide(estate, kind, object=dataset.id, **COPYING[kind])
    assert decision.state == "applying"
    foreign_write(dataset, {"id": 1.5}, committed_at=timezone.now())

    assert carried_out(decision, queue) == "failed"
    assert "does not fit" in decision.note
    assert (in_iceberg(dataset), WriteFlag.objects.exists()) == (TEN, False)
