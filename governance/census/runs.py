"""Requests, schedules and runs censuses. Only one runs at a time.

A census advances by steps: its plan, each of its parts, its conclusion. A task takes one step and
goes to the back of the queue, so other work never waits for a whole census.
"""

import logging
import time
from collections.abc import Callable
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from governance import jobs, locks
from governance.access.privileges import require_operator
from governance.census import parts
from governance.census.check import Scope
from governance.census.conclusion import conclude
from governance.models import Census, Installation, Principal
from governance.refusals import Refusal
from storage.messages import _

logger = logging.getLogger(__name__)

STALLED_AFTER = timedelta(seconds=5)

ProgressCallback = Callable[[Census], None]


def request_census(*, actor: Principal) -> Census:
    require_operator(actor, _("run a census"))
    return queue(Census.Trigger.REQUEST, actor)


@transaction.atomic
def queue(trigger: Census.Trigger, requester: Principal, *, send: bool = True) -> Census:
    """Queues a census, or returns the one that is queued. One on request lists the whole bucket."""
    locks.transaction_lock(locks.Lock.CENSUS_QUEUE)
    waiting = Census.objects.filter(state=Census.State.QUEUED).select_for_update().first()
    if send:
        jobs.enqueue("run_censuses")
    census = waiting or Census(trigger=trigger, requester=requester, lists_bucket=False)
    census.lists_bucket |= trigger == Census.Trigger.REQUEST
    census.save()
    return census


def list_bucket_unless_recent() -> None:
    """Runs a census that lists the whole bucket, unless one has just done so. Waits for it."""
    recent = timezone.now() - settings.CENSUS_EVERY
    if not Census.objects.listings().filter(started_at__gte=recent).exists():
        queue(Census.Trigger.REQUEST, Principal.system())
        run_censuses(wait=True)


def schedule_census() -> None:
    """Queues a census when one is due, and resends one whose message or worker was lost."""
    now = timezone.now()
    recent = Census.objects.filter(requested_at__gt=now - settings.CENSUS_EVERY)
    if census := _current():
        is_stalled = not census.progressed_at or census.progressed_at < now - STALLED_AFTER
        if is_stalled and any(locks.is_free(locks.Lock.CENSUS_SLOT, slot) for slot in _slots()):
            jobs.enqueue("run_censuses")
    elif not recent.exists() and Installation.objects.exists():
        queue(Census.Trigger.SCHEDULE, Principal.system())


def run_censuses(*, wait: bool = False, progress: ProgressCallback = lambda census: None) -> None:
    """Runs them in this process. With `wait`, until none is left, even if others hold parts."""
    while census := _current():
        progress(census)
        if not _step(census):
            if not wait:
                return
            time.sleep(0.1)


def run_step() -> None:
    """Takes one step in a worker. The slots keep a census from taking every worker there is."""
    for slot in _slots():
        with locks.session_lock(locks.Lock.CENSUS_SLOT, slot) as ours:
            if not ours:
                continue
            census = _current()
            next_tasks = _step(census) if census else 0
        # Outside the slot, which the next task may need at once.
        if next_tasks and _current():
            for __ in range(next_tasks):
                jobs.enqueue("run_censuses")
        return


def _slots() -> range:
    return range(max(1, settings.CENSUS_WORKERS))


def _current() -> Census | None:
    return Census.objects.filter(state__in=Census.UNFINISHED).order_by("requested_at").first()


def _step(census: Census) -> int:
    """Returns how many workers could go on from here: none if it found nothing free to do."""
    try:
        if census.parts.filter(result__isnull=True).exists():
            return _run_a_part(census)
        with locks.session_lock(locks.Lock.CENSUS) as ours:
            return _plan_or_conclude(census) if ours else 0
    except Exception as error:
        # Only a refusal is quoted: another error's message might hold a row or a secret.
        generic = _("{name}; see the log.").format(name=type(error).__name__)
        _fail(census, error.detail if isinstance(error, Refusal) else generic)
        # Only now: without the database it cannot be failed, and goes on when that is back.
        logger.exception("Census %s failed.", census.id)
        return 1


def _run_a_part(census: Census) -> int:
    undone = census.parts.filter(result__isnull=True)
    by_table = undone.filter(scope=Scope.TABLES)
    ready = undone.exclude(scope=Scope.PREFIX) if by_table.exists() else undone
    for part_id in ready.order_by("id").values_list("id", flat=True):
        with locks.session_lock(locks.Lock.CENSUS_PART, part_id) as ours:
            if ours and (part := undone.filter(id=part_id).first()):
                parts.run(part)
                opened_prefixes = part.scope == Scope.TABLES and not by_table.exists()
                return len(_slots()) if opened_prefixes else 1
    return 0


def _plan_or_conclude(census: Census) -> int:
    census.refresh_from_db()
    if census != _current() or census.parts.filter(result__isnull=True).exists():
        return 1  # Somebody else was first.
    # Planning and concluding take one attempt each, unless their worker dies.
    planned = census.parts.exists()
    if census.attempts >= parts.MAX_ATTEMPTS + planned:
        _fail(census, _("Its worker died each time that it ran."))
        return 1
    census.attempts += 1
    census.state, census.started_at = Census.State.RUNNING, census.started_at or timezone.now()
    census.save(update_fields=["attempts", "state", "started_at"])
    if planned:
        conclude(census)
        return 1
    census.refresh_from_db()  # Until it was running, a request could join it.
    parts.plan(census)
    return len(_slots())


@transaction.atomic
def _fail(census: Census, error: str) -> None:
    unfinished = Census.objects.filter(id=census.id, state__in=Census.UNFINISHED)
    now = timezone.now()
    if unfinished.update(state=Census.State.FAILED, finished_at=now, step="", error=error):
        census.parts.all().delete()
        census.usage.all().delete()
