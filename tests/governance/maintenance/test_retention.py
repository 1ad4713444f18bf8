from datetime import timedelta

import pytest
from django.db.models import F

from governance.census.table_files import reachable
from governance.gate.layout import Retention
from governance.maintenance import retention_runs, snapshot_expiry
from governance.models import (
    AuditRecord,
    Census,
    Dataset,
    ExpiredFile,
    Mirror,
    Relocation,
    RetentionRun,
)
from governance.refusals import Observing
from storage import interlock
from storage.catalog import TableChange, open_catalog
from storage.catalog.builtin.catalog import BuiltinCatalog
from storage.tables.expiry import SNAPSHOT_AGE, SNAPSHOTS_KEPT
from tests.governance.iceberg_rest.engine import files, set_property
from tests.support.cleanup import commit, history, loaded, set_ref
from tests.support.estate import Crash, everything, source
from tests.support.legacy import census, decide, open_findings, proposal
from tests.support.queue import tick

pytestmark = pytest.mark.slow


def rewritten(estate, name="flights", times=3):
    dataset = estate.create(name, retention=Retention(snapshot_days=0, snapshots_kept=1))
    for number in range(times):
        estate.open(dataset).replace(source([{"id": number}]))
    return dataset


def is_tidy(dataset):
    table = loaded(dataset)
    return files(table.location) <= reachable(table)


def test_a_table_expires_though_its_writers_have_deleted_the_file_that_the_run_saw(estate):
    seen = loaded(dataset := rewritten(estate))
    commit(estate, dataset, set_property("write.metadata.previous-versions-max", "1"))
    estate.append(dataset, [{"id": 9}])
    assert seen.metadata_location not in files(seen.location)
    assert snapshot_expiry.expire_snapshots(seen)["snapshots_expired"] == 3


def test_the_worker_expires_on_schedule_and_removes_the_files_a_run_later(estate, queue):
    def tick_after(hours):
        ago = timedelta(hours=hours)
        Census.objects.update(finished_at=F("finished_at") - ago)
        RetentionRun.objects.update(started_at=F("started_at") - ago)
        ExpiredFile.objects.update(expired_at=F("expired_at") - ago)
        tick()
        return "carbon.run_retention" in queue.drain()

    dataset = rewritten(estate, times=4)
    first, second = [each["snapshot-id"] for each in loaded(dataset).metadata["snapshots"][:2]]
    commit(estate, dataset, set_ref("v1", first), set_ref("old", second, **{"max-ref-age-ms": 1}))
    census()
    before, sealed = files(dataset.binding.location), dataset.transactions.count()

    assert [tick_after(hours) for hours in (5, 2, 0)] == [False, True, False]
    assert history(loaded(dataset)) == [[0], [3]]
    assert files(dataset.binding.location) > before
    assert dataset.transactions.count() == sealed + 1
    assert Dataset.objects.with_oracle().get().sealed
    ran = AuditRecord.objects.get(action="retention-ran").detail
    assert (ran["snapshots_expired"], ran["refs_expired"], ran["files_removed"]) == (2, 1, 0)

    assert tick_after(7)
    gone = before - files(dataset.binding.location)
    assert len(gone) == RetentionRun.objects.latest("started_at").figures["files_removed"]
    assert sum(each.endswith(".parquet") for each in gone) == 2
    assert (history(loaded(dataset)), is_tidy(dataset)) == ([[0], [3]], True)


@pytest.mark.usefixtures("impatient")
def test_some_tables_are_left_alone_and_an_observer_leaves_all(estate):
    silent, sharing, moving, muddled = (rewritten(estate, name, 2) for name in "abcd")
    removal = {"action": "remove-properties", "removals": [SNAPSHOT_AGE, SNAPSHOTS_KEPT]}
    commit(estate, silent, removal)
    commit(estate, sharing, set_property("gc.enabled", "false"))
    commit(estate, muddled, set_property(SNAPSHOT_AGE, "-1"))
    Relocation.objects.create(
        decision=proposal(estate, "relocate-tenant", workspace="east"),
        source_location=moving.binding.location,
        target_warehouse_id=moving.binding.warehouse_id,
        target_location=f"{moving.binding.location}-next",
    )
    before = everything()["bucket"]

    run = retention_runs.run_retention()

    assert everything()["bucket"] == before
    counts = {name: count for name, count in run.figures.items() if count}
    assert counts == {"tables": 4, "no_policy": 1, "gc_disabled": 1, "left_alone": 2}
    assert run.left_alone[moving.binding.location] == "Its table is being relocated."

    Relocation.objects.all().delete()
    RetentionRun.objects.update(finished_at=None)
    before = everything()
    interlock.engage(lambda: Observing("Carbon only observes."))
    try:
        retention_runs.run_if_due()
        with pytest.raises(Observing):
            retention_runs.run_retention()
    finally:
        interlock.engage(None)
    assert everything() == before


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("lands", [False, True])
def test_a_crash_around_the_commit_loses_no_file_and_leaves_none(estate, monkeypatch, lands):
    dataset, real = rewritten(estate), BuiltinCatalog.commit

    def crash(catalog, changes):
        if lands:
            real(catalog, changes)
        raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(BuiltinCatalog, "commit", crash)
        with pytest.raises(Crash):
            retention_runs.run_retention()
    assert ExpiredFile.objects.exists()

    snapshot_expiry.remove_files(dataset.binding.location)

    assert history(loaded(dataset)) == ([[2]] if lands else [[0], [1], [2]])
    assert is_tidy(dataset)
    retention_runs.run_if_due()
    assert RetentionRun.objects.get().finished_at
    assert (history(loaded(dataset)), dataset.transactions.count()) == ([[2]], 5)


@pytest.mark.usefixtures("impatient")
def test_a_mirror_stays_verified_and_unsealed(estate, queue):
    dataset = estate.create(storage_backend="postgres")
    decide(estate, "set-write-flag", object=dataset.id, mode="mirror")
    for number in range(3):
        estate.append(dataset, [{"id": number}])
        queue.drain()
    policy = {"action": "set-properties", "updates": Retention(0, 1).properties}
    open_catalog().commit([TableChange(loaded(dataset).ref, [], [policy])])

    assert retention_runs.run_retention().figures["tables_expired"] == 1

    assert (history(loaded(dataset)), open_findings()) == ([[0, 1, 2]], set())
    estate.append(dataset, [{"id": 3}])
    queue.drain()
    assert (Mirror.objects.get().method, history(loaded(dataset))[-1]) == ("append", [0, 1, 2, 3])
