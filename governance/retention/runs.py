"""Scheduling and running retention over every table. Only one run is under way at a time."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial

from django.db import transaction
from django.utils import timezone

from governance import jobs, locks
from governance.access import audit
from governance.gate.adoption import undeclared
from governance.models import Census, ExpiredFile, Principal, Restore, RetentionRun
from governance.refusals import Refusal
from governance.retention.snapshots import due, expire_snapshots, remove_files
from storage import interlock
from storage.catalog import LoadedTable, open_catalog_as_admin
from storage.errors import NoSuchWarehouse, StorageError
from storage.tables.expiry import collects_garbage

logger = logging.getLogger(__name__)

EVERY = timedelta(hours=6)
MOST_NAMED = 200
FIGURES = (
    *("tables", "no_policy", "gc_disabled", "left_alone"),
    *("tables_expired", "snapshots_expired", "refs_expired", "files_removed"),
)


def keep_schedule() -> None:
    if _is_due() and locks.is_free("retention"):
        jobs.enqueue("run_retention")


def run_if_due() -> None:
    """The worker's part. A message that comes twice does nothing."""
    with locks.alone("retention") as ours:
        if ours and _is_due():
            run_retention()


def run_retention() -> RetentionRun:
    """Goes on with a run whose worker died, if there is one: what it did is not done twice."""
    interlock.before_write()
    with locks.alone("retention", wait=True):
        run = RetentionRun.objects.filter(finished_at=None).first() or RetentionRun.objects.create()
        recounted = dict.fromkeys(("tables", "no_policy", "gc_disabled", "left_alone"), 0)
        run.figures, run.left_alone = dict.fromkeys(FIGURES, 0) | run.figures | recounted, {}
        for table in _tables():
            run.figures["tables"] += 1
            if "retention" in undeclared(table):
                run.figures["no_policy"] += 1
            elif not collects_garbage(table.metadata):
                run.figures["gc_disabled"] += 1
            else:
                _attempt(run, table.location, partial(_expire_if_due, table))
        for location in list(ExpiredFile.objects.values_list("table", flat=True).distinct()):
            _attempt(run, location, partial(remove_files, location))
        with transaction.atomic():
            run.finished_at = timezone.now()
            run.save()
            audit.record("retention-ran", run, actor=Principal.system(), **run.figures)
    return run


def _is_due() -> bool:
    """The first run waits too, so that a new owner sees a census before anything expires."""
    if interlock.engaged() or Restore.objects.unsettled().exists():
        return False
    since = timezone.now() - EVERY
    if last := RetentionRun.objects.order_by("-started_at").first():
        return last.finished_at is None or last.started_at < since
    return Census.objects.measured().filter(finished_at__lt=since).exists()


def _tables() -> Iterator[LoadedTable]:
    catalog = open_catalog_as_admin()
    for warehouse in catalog.warehouses():
        with suppress(NoSuchWarehouse):
            yield from catalog.tables(warehouse.id)


def _expire_if_due(table: LoadedTable) -> Counter[str]:
    return expire_snapshots(table) if due(table, timezone.now()) else Counter()


def _attempt(run: RetentionRun, location: str, work: Callable[[], Counter[str]]) -> None:
    """One table's trouble stops no other. The next run tries it again."""
    try:
        done = work()
    except Exception as error:
        done, why = Counter(left_alone=1), str(error)
        if not isinstance(error, Refusal | StorageError):
            logger.exception("Retention failed at %s.", location)
            why = f"{type(error).__name__}; see the worker's log."
        if len(run.left_alone) < MOST_NAMED:
            run.left_alone[location] = why
    if +done:
        run.figures |= {name: run.figures[name] + count for name, count in done.items()}
        run.save()
