"""What a move leaves at its old place: files, credentials, and a census that was under way."""

from datetime import timedelta
from random import Random

import pytest
from django.db.models import F

from governance.census import parts, runs
from governance.datasets import locations
from governance.datasets.drops import sweep_drops
from governance.decisions.kinds.restores import record_restore
from governance.maintenance import relocation
from governance.models import Census, Dataset, Finding, FormerLocation, Relocation, TenantWarehouse
from governance.refusals import Invalid
from storage.objects import open_store
from tests.governance.iceberg_rest.engine import Engine, age, error, files, ok
from tests.support.cleanup import SlowAppend, add_file, finish, history, loaded, put
from tests.support.estate import everything
from tests.support.legacy import census, decide, open_findings


def move(estate, kind="relocate-tenant"):
    finish(decide(estate, kind, workspace="east"))


def location_of(dataset):
    return Dataset.objects.get(id=dataset.id).binding.location


def contents(folder):
    return {at.removeprefix(f"{folder}/"): open_store().get(at) for at in files(folder)}


def sweep_after(**delay):
    ago = timedelta(**delay)
    FormerLocation.objects.update(
        left_at=F("left_at") - ago, copied_through=F("copied_through") - ago
    )
    relocation.sweep_relocations()


def test_files_written_before_a_move_cannot_be_committed_after_it(sharing):
    dataset = sharing.create()
    sharing.append(dataset, [{"id": 1}])
    slow = SlowAppend(sharing, dataset, 2)
    move(sharing)
    before = loaded(dataset)

    with pytest.raises(Invalid, match="has moved"):
        slow.commit()  # Its manifest is at the old place too.
    with pytest.raises(Invalid, match=slow.files[0]):
        add_file(sharing, dataset, slow.files[0])

    assert loaded(dataset) == before
    SlowAppend(sharing, Dataset.objects.get(), 3).commit()
    assert history(loaded(dataset)) == [[1], [1, 3]]


def test_nobody_can_register_what_a_move_left(sharing):
    dataset = sharing.create()
    sharing.append(dataset, [{"id": 1}])
    old = loaded(dataset).metadata_location
    move(sharing)
    age(minutes=16)
    sweep_drops()
    sharing.west.registry.dedicated_storage = False
    sharing.west.registry.save()

    for engine in (Engine(sharing, sharing.west_app, sharing.west), Engine(sharing)):
        assert error(engine.register(old)) == (403, "LocationTaken")


def test_a_table_that_was_registered_there_in_spite_of_that_is_reported(sharing, monkeypatch):
    old = loaded(sharing.create()).metadata_location
    move(sharing)
    age(minutes=16)
    sweep_drops()
    TenantWarehouse.objects.update(dedicated_storage=False)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(locations, "_of_moves", lambda kind, rows: ())
        ok(Engine(sharing, sharing.west_app, sharing.west).register(old))

    assert open_findings() == {("misplaced-table", "adopted")}


def test_a_move_resumed_after_a_restore_deletes_nothing_from_its_first_copy(sharing):
    dataset = sharing.create()
    decision = decide(sharing, "relocate-tenant", workspace="east")
    own = sharing.east.registry
    first = Relocation.objects.create(
        decision=decision,
        dataset=dataset,
        source_location=dataset.binding.location,
        target_warehouse_id=own.warehouse_id,
        target_location=open_store().location(f"{own.key_prefix}first"),
    )
    written_since = put(f"{first.target_location}/data/acknowledged.parquet")
    record_restore()

    finish(decision)

    assert open_store().exists(written_since)
    assert "/prod/" in location_of(dataset)


@pytest.mark.slow
def test_a_census_that_overlaps_a_move_is_partial_and_closes_nothing_of_it(sharing, monkeypatch):
    monkeypatch.setattr(parts, "TABLES_IN_A_RANGE", 1)
    for name in "abc":
        sharing.append(sharing.create(name), [{"id": 1}])
    taken = runs.queue("request", sharing.owner, send=False)
    while not taken.parts.filter(scope="prefix", result__isnull=False).exists():
        runs.run_step()  # Until the new place has been listed, and the old has not.

    move(sharing)
    runs.run_censuses()

    taken.refresh_from_db()
    assert (taken.state, taken.figures["storage"]) == ("partial", None)
    assert sorted(each["subject"] for each in taken.unknowns) == ["a", "b", "c"]
    assert taken.counts["missing-table"] is None
    following = Census.objects.measured().first()
    assert (following.state, following.figures["storage"]["tables"]) == ("complete", 3)
    assert census().state == "complete"
    assert not Finding.objects.exists()


def test_what_old_credentials_do_to_a_volume_follows_it_within_minutes(sharing):
    store, volume = open_store(), sharing.create("photos", kind="volume", shape=None)
    old = volume.binding.location
    for name in ("deleted", "overwritten", "deleted-and-rewritten", "untouched"):
        put(f"{old}/{name}", b"one")
    move(sharing)
    new = location_of(volume)
    store.delete([f"{old}/deleted", f"{old}/deleted-and-rewritten"])
    put(f"{old}/overwritten", b"two")
    put(f"{new}/deleted-and-rewritten", b"new")
    expected = {"overwritten": b"two", "deleted-and-rewritten": b"new", "untouched": b"one"}

    sweep_after(minutes=2)
    assert contents(new) == expected

    store.delete([f"{new}/overwritten"])
    sweep_after(hours=1)
    del expected["overwritten"]
    assert contents(new) == expected

    store.delete_prefix(old)  # As a purge may, from here on.
    sweep_after(minutes=2)
    assert contents(new) == expected


def test_they_follow_it_through_a_second_move(sharing):
    volume = sharing.create("photos", kind="volume", shape=None)
    old = volume.binding.location
    for name in ("deleted", "overwritten"):
        put(f"{old}/{name}", b"one")
    move(sharing)
    open_store().delete([f"{old}/deleted"])
    put(f"{old}/overwritten", b"two")
    move(sharing, "return-tenant")

    sweep_after(hours=2)

    assert contents(location_of(volume)) == {"overwritten": b"two"}


@pytest.mark.parametrize("seed", range(3))
def test_a_moved_volume_ends_as_one_folder_would(sharing, seed):
    """Each name has one writer, who holds either the old credential or the new."""
    random, volume = Random(seed), sharing.create("photos", kind="volume", shape=None)
    old, model = volume.binding.location, {}

    def change(folders):
        for _ in range(8):
            name = random.choice("abcdef")
            at = f"{folders[ord(name) % len(folders)]}/{name}"
            if random.random() < 0.4:
                open_store().delete([at])
                model.pop(name, None)
            else:
                put(at, body := random.randbytes(3))
                model[name] = body

    change([old])
    move(sharing)
    for delay in ({"minutes": 2}, {"seconds": 1}, {"hours": 1}):
        change([old, location_of(volume)])
        sweep_after(**delay)

    assert contents(location_of(volume)) == model


def test_a_volume_that_an_earlier_release_moved_is_followed_too(sharing):
    volume = sharing.create("photos", kind="volume", shape=None)
    old = volume.binding.location
    for name in ("deleted", "overwritten", "kept"):
        put(f"{old}/{name}", b"one")
    newest = max(each.modified_at for each in open_store().list(old))
    move(sharing)
    FormerLocation.objects.update(versions=None, copied_through=newest)
    open_store().delete([f"{old}/deleted"])
    put(f"{old}/overwritten", b"two")
    put(f"{location_of(volume)}/new", b"new")
    before = everything()["bucket"]

    relocation.sweep_relocations()

    assert contents(location_of(volume)) == {"overwritten": b"two", "kept": b"one", "new": b"new"}
    assert len(before - everything()["bucket"]) == 1
