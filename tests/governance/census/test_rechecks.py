import random
from datetime import UTC, datetime, timedelta

import pytest
from django.db.models import F

from governance.census import bucket_scan, rechecks, runs
from governance.census.changes import diff
from governance.census.counters import member_hash, object_hash
from governance.datasets.drops import drop_object
from governance.models import Census, Finding, Principal, TableListing
from storage.objects import StoredObject, open_store
from tests.support.legacy import census, mirror_of

ROWS = [{"id": 1, "tail": "a"}]


@pytest.fixture(autouse=True)
def large_bucket(monkeypatch, settings):
    """As if a listing of the bucket took many pages, and every object were old."""
    monkeypatch.setattr(rechecks, "OBJECTS_IN_A_PAGE", 1)
    monkeypatch.setattr(bucket_scan, "GRACE", timedelta(seconds=-60))
    settings.CENSUS_EVERY = timedelta(0)


def scheduled():
    taken = runs.queue("schedule", Principal.system(), send=False)
    runs.run_censuses()
    taken.refresh_from_db()
    assert taken.state == "complete"
    return taken


def filled(estate, name):
    dataset = estate.create(name)
    estate.append(dataset, ROWS)
    return dataset


def lose_a_file(dataset):
    store = open_store()
    store.delete([store.location(next(store.list(f"{dataset.binding.location}/data")).key)])


def still_open():
    return sorted(Finding.objects.filter(state="open").values_list("kind", "key"))


@pytest.mark.slow
def test_a_recheck_lists_only_the_changed_table_and_keeps_the_rest(estate, tap, settings):
    store, busy, quiet = open_store(), filled(estate, "busy"), filled(estate, "quiet")
    lose_a_file(quiet)
    for location in (store.location("stray"), f"{quiet.binding.location}/data/stray"):
        store.put(location, b"x")
    whole, found = census(), still_open()
    estate.append(busy, [{"id": 2}])
    settings.S3_ENDPOINT = tap.url

    taken = scheduled()

    [listing] = [path for path in tap.requests if "list-type" in path and "probe" not in path]
    assert busy.binding.location.removeprefix(store.location("")) in listing
    assert not taken.lists_bucket
    assert (still_open(), taken.counts) == (found, whole.counts)
    assert [taken.counts[k] for k in ("missing-table", "orphan-object", "unreferenced-file")] == [
        1
    ] * 3
    assert Finding.objects.get(kind="orphan-object").last_seen == whole.started_at
    assert taken.figures["storage"] == whole.figures["storage"]
    assert diff(whole, taken).storage == []


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(3))
def test_a_recheck_finds_what_a_whole_listing_does_in_the_tables_that_changed(estate, seed):
    chance, store = random.Random(seed), open_store()
    tables = [filled(estate, f"t{n}") for n in range(4)]
    mirror_of(estate, ROWS)
    census()
    for n in range(8):
        table = chance.choice(tables)
        stray = f"{table.binding.location}/data/stray"
        estate.append(table, [{"id": 10 + n}])
        match chance.randrange(5):
            case 0:
                lose_a_file(table)
            case 1 | 2:
                store.delete([stray]) if store.exists(stray) else store.put(stray, b"x")
            case 3:
                drop_object(table.id, purge=False, actor=estate.app)
                tables[tables.index(table)] = filled(estate, f"new{n}")

        taken, found = scheduled(), still_open()

        assert not taken.lists_bucket
        assert (census().counts, still_open()) == (taken.counts, found)


@pytest.mark.slow
def test_a_large_busy_table_is_listed_by_fewer_censuses(estate, settings):
    table = filled(estate, "busy")
    census()
    estate.append(table, [{"id": 2}])
    settings.CENSUS_EVERY = timedelta(minutes=15)
    before = TableListing.objects.get()

    scheduled()
    assert TableListing.objects.get().version == before.version

    TableListing.objects.update(
        listed_at=F("listed_at") - before.total_objects * timedelta(minutes=15)
    )
    scheduled()
    assert TableListing.objects.get().total_objects > before.total_objects


@pytest.mark.slow
def test_the_whole_bucket_is_listed_at_first_on_schedule_and_on_request(estate, settings):
    filled(estate, "flights")
    assert scheduled().lists_bucket
    assert not scheduled().lists_bucket

    runs.queue("schedule", Principal.system(), send=False)
    assert census().lists_bucket

    Census.objects.update(started_at=F("started_at") - settings.CENSUS_LIST_EVERY)
    assert scheduled().lists_bucket


@pytest.mark.parametrize("key", ["a", 'año "1"\\\n/😀'])
def test_an_objects_hash_is_the_one_that_accepted_findings_have_stored(key):
    at = datetime(2026, 1, 2, 3, 4, 5, 678000, UTC)

    assert object_hash(StoredObject(key, 7, at)) == member_hash(key, 7, at.timestamp())
