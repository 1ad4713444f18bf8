"""Schedules and performs retention runs, which expire every table's old snapshots."""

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
from governance.access.privileges import require_operator
from governance.gate.layout import undeclared
from governance.maintenance.legacy_retention import tables_in_doubt, withdraw_legacy_policy
from governance.maintenance.snapshot_expiry import due, expire_snapshots, remove_files
from governance.models import Census, ExpiredFile, Principal, Restore, RetentionRun
from governance.refusals import Conflict, Refusal
from storage import interlock
from storage.catalog import LoadedTable, TableRef, open_catalog_as_admin
from storage.errors import NoSuchWarehouse, StorageError
from storage.messages import _
from storage.tables.expiry import collects_garbage

logger = logging.getLogger(__name__)

State = Census.State

EVERY = timedelta(hours=6)
RETRY_AFTER = timedelta(minutes=10)
MAX_NAMED = 200
RECOUNTED = ("tables", "no_policy", "gc_disabled", "left_alone")  # From 0, if a run is resumed.
SUMMED = ("tables_expired", "snapshots_expired", "refs_expired", "files_removed")
FIGURES = (*RECOUNTED, *SUMMED, "policies_withdrawn")


@transaction.atomic
def request_run(*, actor: Principal) -> RetentionRun:
    """Queues a run, or returns the one that is queued already."""
    require_operator(actor, _("run retention"))
    interlock.before_write()
    if Restore.objects.unsettled().exists():
        why = _("Nothing expires while a restore is unsettled. Propose settle-restore first.")
        raise Conflict(why)
    locks.transaction_lock(locks.Lock.RETENTION_QUEUE)
    waiting = RetentionRun.objects.filter(state=State.QUEUED).select_for_update().first()
    jobs.enqueue("run_retention")
    return waiting or RetentionRun.objects.create(requester=actor)


def schedule_retention() -> None:
    """Sends the task when a run is due, or when its message or worker was lost."""
    if _is_due() and locks.is_free(locks.Lock.RETENTION):
        jobs.enqueue("run_retention")


def run_if_due() -> None:
    """Runs in the worker, one at a time. A message that comes twice does nothing."""
    with locks.session_lock(locks.Lock.RETENTION) as ours:
        if ours and _is_due():
            run_retention()


def run_retention() -> RetentionRun:
    """Takes up the oldest unfinished run, or a new one. What it did is not done twice."""
    interlock.before_write()
    with locks.session_lock(locks.Lock.RETENTION, wait=True):
        unfinished = RetentionRun.objects.filter(finished_at=None).order_by("requested_at")
        run = unfinished.first() or RetentionRun.objects.create()
        run.figures = dict.fromkeys(FIGURES, 0) | run.figures | dict.fromkeys(RECOUNTED, 0)
        run.left_alone = {}
        run.state, run.started_at = State.RUNNING, run.started_at or timezone.now()
        run.save()
        try:
            _go_through_tables(run)
        except StorageError as error:
            run.state, run.error = State.FAILED, str(error)
        else:
            run.state = State.PARTIAL if run.figures["left_alone"] else State.COMPLETE
        with transaction.atomic():
            run.finished_at = timezone.now()
            run.save()
            actor = run.requester or Principal.system()
            audit.record("retention-ran", run, actor=actor, **run.figures)
    return run


def _is_due() -> bool:
    """Even the first run waits, so that a new owner sees a census before anything expires."""
    if interlock.engaged() or Restore.objects.unsettled().exists():
        return False
    now = timezone.now()
    if last := RetentionRun.objects.order_by("-started_at").first():  # One that waits sorts first.
        if last.started_at is None or last.finished_at is None:
            return True
        return last.started_at < now - (RETRY_AFTER if last.state == State.FAILED else EVERY)
    return Census.objects.measured().filter(finished_at__lt=now - EVERY).exists()


def _go_through_tables(run: RetentionRun) -> None:
    in_doubt = tables_in_doubt()
    for table in _tables(run):
        run.figures["tables"] += 1
        if "retention" in undeclared(table) and table.uuid not in in_doubt:
            run.figures["no_policy"] += 1
        elif not collects_garbage(table.metadata):
            run.figures["gc_disabled"] += 1
        else:
            _attempt(run, table.location, partial(_expire, table, table.uuid in in_doubt))
    for location in list(ExpiredFile.objects.values_list("table", flat=True).distinct()):
        _attempt(run, location, partial(remove_files, location))


def _tables(run: RetentionRun) -> Iterator[LoadedTable]:
    def unreadable(ref: TableRef, error: StorageError) -> None:
        _skip(run, str(ref), str(error))

    catalog = open_catalog_as_admin()
    for warehouse in catalog.warehouses():
        with suppress(NoSuchWarehouse):
            yield from catalog.tables(warehouse.id, unreadable=unreadable)


def _expire(table: LoadedTable, in_doubt: bool) -> Counter[str]:
    if in_doubt and (withdrawn := withdraw_legacy_policy(table)):
        return withdrawn
    return expire_snapshots(table) if due(table, timezone.now()) else Counter()


def _attempt(run: RetentionRun, location: str, work: Callable[[], Counter[str]]) -> None:
    """Does one table's work. If that fails, it is skipped until the next run."""
    try:
        done = work()
    except Exception as error:
        why = str(error)
        if not isinstance(error, Refusal | StorageError):
            logger.exception("Retention failed at %s.", location)
            why = _("{name}; see the worker's log.").format(name=type(error).__name__)
        _skip(run, location, why)
        return
    if +done:
        run.figures |= {name: run.figures[name] + count for name, count in done.items()}
        run.save()


def _skip(run: RetentionRun, table: str, why: str) -> None:
    run.figures["left_alone"] += table not in run.left_alone
    if len(run.left_alone) < MAX_NAMED:
        run.left_alone[table] = why
    run.save()
