from datetime import timedelta
from threading import Event

import pytest
import time_machine
from django.utils import timezone

from governance import tasks
from governance.datasets.commits import table_of
from governance.datasets.drops import drop_object
from governance.datasets.views import view_of
from governance.decisions import approval
from governance.maintenance import relocation
from governance.maintenance.table_locks import lock_location
from governance.models import Binding, Dataset, Decision, FormerLocation, Mirror, Relocation
from storage.catalog import open_catalog_as_admin
from storage.errors import CatalogUnavailable, CommitUnknown
from storage.objects import open_store
from storage.tables.relocate import TableCopy
from tests.support.estate import everything, source
from tests.support.legacy import census, decide, open_findings, proposal
from tests.support.queue import tick
from tests.support.threads import apart

EAST = {"workspace": "east"}


class Crash(BaseException):
    """Nothing catches it, so nothing is tidied."""


def rows(*ids):
    return [{"id": each, "tail": "a"} for each in ids]


def fresh(dataset):
    return Dataset.objects.with_related().get(id=dataset.id)


def ids(estate, dataset):
    return sorted(row["id"] for row in estate.read(dataset))


def place(dataset):
    """The first folder of its location, on which the binding and the catalog agree."""
    binding = Binding.objects.get(dataset=dataset)
    if binding.table_uuid:
        live = open_catalog_as_admin().tables(binding.warehouse_id)
        assert (binding.ref, binding.location) in [(each.ref, each.location) for each in live]
    return binding.location.split("/")[3]


def names_under(location):
    return sorted(each.key.rpartition("/")[2] for each in open_store().list(location))


@pytest.mark.slow
def test_a_tenant_moves_out_is_dedicated_and_comes_back(sharing, carry_out, refused, queue):
    estate, store = sharing, open_store()
    native, mirror = estate.create("native"), estate.create("mirror", storage_backend="postgres")
    volume = estate.create("photos", kind="volume", shape=None)
    view = estate.create("recent", kind="view", shape=None, view_definition="SELECT * FROM native")
    dropped = estate.create("dropped")
    drop_object(dropped.id, purge=False, actor=estate.app)
    view_of(view)
    store.put(f"{volume.binding.location}/a/b.jpg", b"photo")
    for each in (native, mirror):
        estate.append(each, rows(1, 2))
    carry_out(estate, "set-write-flag", object=mirror.id, mode="mirror")
    old, uuid = everything()["bucket"], native.binding.table_uuid
    denied = {"Nothing would be denied": ["mirror", "native", "photos"]}
    assert refused(estate, "dedicate-storage", **EAST) == denied

    moved = carry_out(estate, "relocate-tenant", **EAST)

    assert moved.preview["figures"] == {"tables": 2, "views": 1, "volumes": 1}
    assert [c["subject"] for c in moved.preview["changes"] if c["action"] == "keep"] == ["dropped"]
    assert moved.outcome["moved"] == FormerLocation.objects.count() == 4
    assert {place(each) for each in (native, mirror, volume, estate.create("new"))} == {"prod"}
    assert "/prod/" in view_of(fresh(view)).metadata_location
    assert old <= everything()["bucket"]
    assert table_of(fresh(native)).loaded.uuid == uuid
    assert store.get(f"{fresh(volume).binding.location}/a/b.jpg") == b"photo"
    estate.append(mirror, rows(3))
    queue.drain()
    assert Mirror.objects.get().rows_copied == 1
    assert table_of(fresh(mirror)).row_count == 3
    assert census().usage.get(level="bucket").tables == 3

    dedicated = carry_out(estate, "dedicate-storage", **EAST)
    assert "1 table would be denied once restored" in dedicated.preview["harms"][0]
    assert list(refused(estate, "return-tenant", **EAST)) == ["Storage is not dedicated"]
    carry_out(estate, dedicated)
    carry_out(estate, moved)
    assert {place(one) for one in (native, mirror, volume, estate.create("last"))} == {"warehouse"}
    assert ids(estate, native) == [1, 2]


@pytest.mark.slow
def test_what_a_move_leaves_behind_stays_its_tenants_and_is_no_growth(sharing, carry_out):
    table = sharing.create()
    sharing.append(table, rows(1, 2))
    before = census().usage.get(level="tenant", name="east")

    carry_out(sharing, "relocate-tenant", **EAST)

    for hours in (0, 24 * 60):  # The catalog forgets the old table in between.
        with time_machine.travel(timezone.now() + timedelta(hours=hours)):
            open_catalog_as_admin().purge_expired()
        taken = census()
        after = taken.usage.get(level="tenant", name="east")
        assert (after.former_objects, after.former_bytes) == (
            before.total_objects,
            before.total_bytes,
        )
        assert after.data_bytes == before.data_bytes
        assert after.total_bytes == taken.figures["storage"]["total_bytes"]


@pytest.mark.slow
def test_a_promotions_snapshot_still_vouches_for_its_leftover_rows(sharing, carry_out):
    table = sharing.create(storage_backend="postgres")
    sharing.append(table, rows(1))
    carry_out(sharing, "promote", object=table.id)
    sharing.open(table).replace(source(rows(2)))
    carry_out(sharing, "relocate-tenant", **EAST)
    assert open_findings() == {("leftover-rows", "flights")}


@pytest.mark.slow
def test_no_row_is_lost_and_no_read_fails_while_a_table_moves(sharing, carry_out):
    table, stop = sharing.create(), Event()
    sharing.append(table, rows(0))

    def write():
        number = 0
        while not stop.wait(0.05):
            number += 1
            sharing.append(table, rows(number))
        return number

    def read():
        while not stop.wait(0.1):
            assert 0 in ids(sharing, table)

    writer, reader = apart(write), apart(read)
    try:
        carry_out(sharing, "relocate-tenant", **EAST)
    finally:
        stop.set()
    reader.result()
    written = writer.result()
    assert place(table) == "prod"
    assert ids(sharing, table) == list(range(written + 1))


@pytest.mark.slow
def test_it_gives_way_to_a_writer_and_in_the_end_makes_it_wait(sharing, carry_out, monkeypatch):
    table, catch_up, writes = sharing.create(), TableCopy.catch_up, []

    def overtaken(copy, loaded):
        file = catch_up(copy, loaded)
        if len(writes) <= relocation.UNLOCKED_ATTEMPTS:
            writes.append(apart(sharing.append, table, rows(len(writes))).result(timeout=30))
        return file

    monkeypatch.setattr(TableCopy, "catch_up", overtaken)
    carry_out(sharing, "relocate-tenant", **EAST)
    assert (place(table), ids(sharing, table)) == ("prod", [0, 1, 2, 3])


@pytest.mark.parametrize("finisher", ["sweep", "task"])
def test_a_crash_between_the_catalog_and_the_binding_is_finished(
    sharing, queue, monkeypatch, finisher, refused
):
    table = sharing.create()
    sharing.append(table, rows(1))

    def crash(*args):
        raise Crash

    decision = decide(sharing, "relocate-tenant", **EAST)
    with monkeypatch.context() as crashing:
        crashing.setattr(relocation, "_finish", crash)
        with pytest.raises(Crash):
            tasks.carry_out_decision(str(decision.id))
    assert "/warehouse/" in fresh(table).binding.location
    assert ids(sharing, table) == [1]
    assert list(refused(sharing, "return-tenant", **EAST)) == ["No move is under way"]

    relocation.sweep_relocations() if finisher == "sweep" else queue.drain()

    sharing.append(table, rows(2))
    assert (place(table), ids(sharing, table)) == ("prod", [1, 2])
    assert (Relocation.objects.count(), FormerLocation.objects.count()) == (0, 1)


@pytest.mark.slow
def test_a_killed_worker_is_resumed(sharing, worker):
    tables = [sharing.create(f"t{number}") for number in range(14)]
    for number, table in enumerate(tables):
        sharing.append(table, rows(number))
    with lock_location(tables[-1].binding.location):  # So that it cannot end before the kill.
        decision = apart(lambda: decide(sharing, "relocate-tenant", **EAST)).result()
        state = Decision.objects.filter(id=decision.id)
        worker.wait_until(lambda: state.get().outcome.get("done"))
        worker.kill()
    shown = sharing.api(sharing.viewer).get(f"/decisions/{decision.id}").json()
    assert shown["state"] == "applying"
    assert 0 < shown["outcome"]["done"] < shown["outcome"]["total"] == 14
    assert [ids(sharing, each) for each in tables] == [[number] for number in range(14)]

    worker.start()
    tick()
    worker.wait_until(lambda: state.get().state != "applying")

    assert (state.get().state, state.get().outcome["moved"]) == ("applied", 14)
    assert [ids(sharing, each) for each in tables] == [[number] for number in range(14)]
    assert {place(each) for each in tables} == {"prod"}
    folders = {key.split("/")[2] for key in everything()["bucket"] if key.startswith("prod/")}
    assert len(folders) == 14


def test_a_damaged_table_stays_and_the_others_move(sharing, carry_out, refused):
    sound, damaged, store = sharing.create("sound"), sharing.create("damaged"), open_store()
    sharing.append(damaged, rows(1))
    store.delete_prefix(f"{damaged.binding.location}/data")

    failed = carry_out(sharing, "relocate-tenant", ends="failed", **EAST)

    assert "1 of 2 are done" in failed.note
    assert f"{damaged.handle}: There is no object at {damaged.binding.location}/data" in failed.note
    assert (place(sound), place(damaged), Relocation.objects.count()) == ("prod", "warehouse", 0)
    assert len([key for key in everything()["bucket"] if key.startswith("prod/")]) == 1
    open_catalog_as_admin().drop_table(damaged.binding.ref, purge=True)
    absent = {"The catalog has every table": ["damaged"]}
    assert refused(sharing, "relocate-tenant", **EAST) == absent


def test_a_relocation_waits_out_an_outage_of_the_store(sharing, queue, store_outage, time_machine):
    table = sharing.create()
    decision = decide(sharing, "relocate-tenant", **EAST)
    with store_outage():
        approval.carry_out(decision.id)
    decision.refresh_from_db()
    assert (decision.state, decision.outages) == ("applying", 1)

    time_machine.move_to(decision.resume_at + timedelta(seconds=1))
    approval.send_due()
    queue.drain()
    decision.refresh_from_db()
    assert (decision.state, decision.note, place(table)) == ("applied", "", "prod")


def test_a_swap_of_unknown_outcome_is_waited_out_too(sharing, monkeypatch):
    table = sharing.create()

    def unanswered(*args):
        raise CommitUnknown("The catalog did not answer")

    decision = decide(sharing, "relocate-tenant", **EAST)
    with monkeypatch.context() as outage:
        outage.setattr(relocation, "_swap", unanswered)
        approval.carry_out(decision.id)
    decision.refresh_from_db()
    assert (decision.state, decision.outages) == ("applying", 1)
    assert names_under(Relocation.objects.get().target_location)

    approval.carry_out(decision.id)
    decision.refresh_from_db()
    assert (decision.state, place(table)) == ("applied", "prod")


def test_a_copy_cut_short_by_an_outage_is_removed_after_a_day(sharing, carry_out, monkeypatch):
    table = sharing.create()

    def outage(*args):
        raise CatalogUnavailable("The catalog is down")

    before = everything()["bucket"]
    monkeypatch.setattr(relocation, "_swap", outage)
    monkeypatch.setattr(approval, "MAX_OUTAGES", 0)
    carry_out(sharing, "relocate-tenant", ends="failed", **EAST)
    relocation.sweep_relocations()
    assert names_under(Relocation.objects.get().target_location)
    Relocation.objects.update(started_at=timezone.now() - timedelta(hours=25))
    relocation.sweep_relocations()
    assert (everything()["bucket"], place(table)) == (before, "warehouse")
    assert not Relocation.objects.exists()


def test_a_late_write_to_a_volume_follows_it(sharing, carry_out):
    store, volume = open_store(), sharing.create("photos", kind="volume", shape=None)
    old = volume.binding.location
    for name in ("kept", "deleted"):
        store.put(f"{old}/{name}", b"first")
    carry_out(sharing, "relocate-tenant", **EAST)
    new = fresh(volume).binding.location
    store.delete([f"{new}/deleted"])
    for name in ("late", "kept"):
        store.put(f"{old}/{name}", b"with an old credential")
    store.put(f"{new}/kept", b"newest")

    FormerLocation.objects.update(left_at=timezone.now() - timedelta(hours=2))
    relocation.sweep_relocations()

    assert names_under(new) == ["kept", "late"]
    assert store.get(f"{new}/kept") == b"newest"
    assert FormerLocation.objects.get().copied_through is None


def test_work_in_the_tenant_does_not_make_the_proposal_stale(sharing, queue):
    decision = proposal(sharing, "relocate-tenant", **EAST)
    table = sharing.create()
    assert sharing.api(sharing.owner).post(f"/decisions/{decision.id}/approve").status_code == 200
    queue.drain()
    assert place(table) == "prod"
