import threading
from contextlib import contextmanager
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from unittest.mock import ANY

import pytest
import time_machine
from django.apps import apps
from django.db import connection
from django.utils import timezone

from governance import jobs, migrations, tasks
from governance.census import parts, runs
from governance.models import Census, CensusPart, Finding
from storage.objects import open_store
from tests.support.estate import sql
from tests.support.legacy import census, mirror_of
from tests.support.queue import Worker

ROWS = [{"id": 1, "tail": "a"}]


@contextmanager
def catalog_outage():
    """The built-in catalog shares the database's server, so only its tables can be taken away."""
    for table in ("catalog_warehouse", "catalog_table"):
        sql(f"ALTER TABLE {table} RENAME TO {table}_away")
    try:
        yield
    finally:
        for table in ("catalog_warehouse", "catalog_table"):
            sql(f"ALTER TABLE {table}_away RENAME TO {table}")


@pytest.mark.parametrize("plane", ["bucket", "catalog"])
def test_with_a_plane_down_it_is_partial_names_it_and_closes_nothing(estate, store_outage, plane):
    store = open_store()
    mirror_of(estate, ROWS)
    store.put(store.location("stray"), b"")
    sql("UPDATE tenant_warehouses SET key_prefix = 'x' || key_prefix")
    before = census()
    store.delete([store.location("stray")])
    sql("UPDATE tenant_warehouses SET key_prefix = substr(key_prefix, 2)")

    with store_outage() if plane == "bucket" else catalog_outage():
        taken = census()

    assert taken.state == "partial"
    assert [(each["plane"], each["subject"]) for each in taken.unknowns] == [(plane, None)]
    assert taken.counts["orphan-object"] is taken.counts["mirror-mismatch"] is None
    assert (taken.figures["storage"], taken.usage.count()) == (None, 0)
    assert Finding.objects.filter(state="open").count() == sum(before.counts.values()) > 0


def test_other_tasks_run_between_parts_and_the_next_census_waits_its_turn(estate, queue):
    estate.create()
    first = runs.queue("request", estate.owner, send=False)
    tasks.run_censuses()
    second = runs.queue("request", estate.owner, send=False)
    jobs.enqueue("sync_mirrors", estate.east.id)

    ran = queue.drain()

    assert 0 < ran.index("carbon.sync_mirrors") < 3
    first, second = (Census.objects.get(id=each.id) for each in (first, second))
    assert (first.state, first.steps, first.steps_done) == ("complete", 3, 3)
    assert first.finished_at < second.started_at
    assert not CensusPart.objects.exists()


@pytest.mark.slow
def test_a_killed_worker_loses_only_the_part_in_its_hands(estate, tap, tmp_path):
    mirror_of(estate, ROWS)
    open_store().put(open_store().location("stray"), b"")
    listing, killed = threading.Event(), threading.Event()
    tap.before_listing = lambda: (listing.set(), killed.wait(60))
    worker = Worker(tmp_path / "worker.log")
    try:
        worker.start(CARBON_S3_ENDPOINT=tap.url)
        taken = runs.request_census(actor=estate.operator)
        worker.wait_until(listing.is_set)
        runs.run_censuses()  # Leaves alone the part that the worker holds.
        taken.refresh_from_db()
        assert (taken.state, taken.step, taken.steps_done) == ("running", "the bucket", 2)

        worker.kill()
        killed.set()
        tap.requests.clear()
        worker.start(CARBON_S3_ENDPOINT=tap.url)
        with time_machine.travel(timezone.now() + timedelta(seconds=10)):
            runs.schedule_census()
        worker.wait_until(Census.objects.measured().exists)
    finally:
        killed.set()
        worker.kill()

    assert (Census.objects.get().state, Finding.objects.get().subject) == ("complete", "stray")
    assert not [path for path in tap.requests if path.endswith((".avro", ".parquet"))]


def test_a_part_that_kills_every_worker_is_unknown_and_the_rest_is_kept(estate):
    estate.create()
    runs.queue("request", estate.owner, send=False)
    runs.run_step()
    CensusPart.objects.filter(scope="prefix").update(attempts=parts.MAX_ATTEMPTS)

    runs.run_censuses()

    taken = Census.objects.get()
    assert (taken.state, taken.unknowns[0]["plane"]) == ("partial", "worker")
    assert (taken.counts["orphan-object"], taken.counts["unlinked-table"]) == (None, 0)


def leave_unfinished_as_the_first_release_did(estate):
    """Every part is done, in the form that it stored, and only the conclusion is left."""
    runs.queue("request", estate.owner, send=False)
    runs.run_step()
    while CensusPart.objects.filter(result__isnull=True).exists():
        runs.run_step()
    for part in CensusPart.objects.all():
        part.result["tallies"] = part.result.pop("counts")
        for report in part.result["reports"].values():
            report["sightings"] = report.pop("results")
        part.save()


@pytest.mark.slow
def test_a_census_that_an_upgrade_interrupted_starts_again_and_misses_nothing(estate, monkeypatch):
    monkeypatch.setattr(parts, "OBJECTS_IN_A_PART", 1)
    estate.create()
    for name in "ab":
        open_store().put(open_store().location(name), b"")
    before = census()
    leave_unfinished_as_the_first_release_did(estate)
    [name] = Path(migrations.__file__).parent.glob("*_restart_unfinished_censuses.py")

    migration = import_module(f"{migrations.__name__}.{name.stem}")
    migration.restart(apps, connection.schema_editor())
    runs.run_censuses()

    after = Census.objects.exclude(id=before.id).get()
    assert (after.state, after.counts["orphan-object"]) == ("complete", 2)
    assert after.figures["storage"] == before.figures["storage"] | {"listed_at": ANY}
    assert before.usage.count() == after.usage.count() > 0


def test_a_part_in_an_old_form_fails_its_census_and_closes_no_finding(estate):
    open_store().put(open_store().location("stray"), b"")
    before = census()
    leave_unfinished_as_the_first_release_did(estate)

    runs.run_censuses()

    assert Census.objects.exclude(id=before.id).get().state == "failed"
    assert Finding.objects.get().state == "open"


def test_a_summary_stays_translatable_through_its_part_and_the_cache_of_row_checks(estate):
    mirror = mirror_of(estate, ROWS)
    sql("DELETE FROM dataset_rows WHERE dataset_id = %s", mirror.id)

    for _ in ("read", "cached"):
        census()
        summary = Finding.objects.get(kind="mirror-mismatch").summary
        assert summary.id == "Its rows: {sides}; {n} only in Iceberg."
        assert summary.params["n"] == "1"
