"""Syncs take turns, however steadily their mirrors are written to."""

from datetime import timedelta

import pytest

from governance import jobs, locks
from governance.door.handle import open_dataset
from governance.door.mirror import sync, turns
from governance.models import Dataset, Mirror, SyncRequest, WriteFlag
from tests.operations.test_queues import waiting
from tests.support.threads import apart


@pytest.fixture
def write(estate, queue):
    """Appends a row to the mirror of this name, which starts with its tenant's."""
    WriteFlag.objects.create(mode="mirror")
    numbers = iter(range(1000))

    def write(name):
        workspace = name[:4]
        actor = estate.app if workspace == "east" else estate.west_app
        dataset = Dataset.objects.filter(name=name).first() or estate.create(
            name, workspace=workspace, storage_backend="postgres", actor=actor
        )
        open_dataset(dataset.id, actor=actor).append([{"id": next(numbers)}])

    return write


@pytest.mark.slow
def test_tenants_take_turns_and_so_do_the_mirrors_of_each(write, queue, monkeypatch):
    busy, order, copy = ["east1", "east2", "east3"], [], sync.sync

    def while_written_to(dataset_id, **options):
        order.append(Dataset.objects.get(id=dataset_id).name)
        copy(dataset_id, **options)
        for name in reversed(busy) if len(order) < 7 else ():
            write(name)
        assert waiting(jobs.Queue.WORK) <= 2

    monkeypatch.setattr(sync, "sync", while_written_to)
    for name in [*busy, *busy, "west1"]:
        write(name)
    queue.drain()

    assert order[:7] == ["east1", "west1", "east2", "east3", *busy]
    assert not SyncRequest.objects.exists()
    assert all(each.caught_up for each in Dataset.objects.with_oracle())


def test_many_steadily_written_mirrors_are_paced_until_the_writes_stop(
    estate, write, queue, monkeypatch
):
    monkeypatch.setattr(turns, "MAX_UNPACED", 1)
    monkeypatch.setattr(turns, "PAUSE_SECONDS", 600)
    monkeypatch.setattr(turns, "SYNCED_WITHIN", timedelta(hours=1))
    monkeypatch.setattr(turns, "WRITTEN_WITHIN", timedelta(hours=1))
    steady = ["east1", "east2", "east3"]

    def left_after_turns():
        for _ in range(5):
            turns.take_turn(estate.east.id)
        return sorted(SyncRequest.objects.values_list("dataset__name", flat=True))

    for name in steady:
        write(name)
    assert left_after_turns() == []

    for name in [*steady, "east4"]:
        write(name)
    assert left_after_turns() == ["east2", "east3"]

    write("east1")
    Mirror.objects.filter(dataset__name="east3").update(synced_at="2020-01-01T00:00Z")
    assert left_after_turns() == ["east1", "east2"]

    monkeypatch.setattr(turns, "WRITTEN_WITHIN", timedelta())
    queue.drain()
    assert all(each.caught_up for each in Dataset.objects.with_oracle())


def test_a_tenant_has_only_its_share_of_the_workers_processes(estate, write, queue, settings):
    settings.WORK_AT_ONCE = 1
    write("east1")
    write("west1")

    with jobs.turn("sync", estate.east.id):
        apart(queue.drain).result()
    assert [each.dataset.name for each in SyncRequest.objects.all()] == ["east1"]

    turns.send_due()
    queue.drain()
    assert not SyncRequest.objects.exists()


def test_a_mirror_that_a_decision_holds_does_not_hold_up_the_others(write, queue):
    write("east1")
    write("east2")

    with locks.session_lock(locks.Lock.SYNC, Dataset.objects.get(name="east1").id):
        apart(queue.drain).result()

    assert [each.dataset.name for each in SyncRequest.objects.all()] == ["east1"]


def test_a_turn_is_over_only_when_it_has_had_its_time_and_other_work_waits(planes, monkeypatch):
    fresh = jobs.Turn()
    monkeypatch.setattr(jobs, "TURN_SECONDS", 0)
    assert not jobs.Turn().is_over

    jobs.enqueue("judge_observations")
    assert (jobs.Turn().is_over, fresh.is_over) == (True, False)
