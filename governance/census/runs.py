"""Requesting, scheduling and running censuses. Only one runs at a time."""

import logging
from collections.abc import Callable

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from governance import jobs, locks
from governance.access.privileges import require_operator
from governance.census import figures, findings
from governance.census.checks import CHECKS
from governance.census.planes import Planes
from governance.models import Census, Installation, Principal

logger = logging.getLogger(__name__)

MOST_ATTEMPTS = 3
MOST_UNKNOWNS_KEPT = 100  # Of each kind.

Progress = Callable[[Census], None]


def request_census(*, actor: Principal) -> Census:
    require_operator(actor, "run a census")
    return queue(Census.Trigger.REQUEST, actor)


@transaction.atomic
def queue(trigger: Census.Trigger, requester: Principal, *, send: bool = True) -> Census:
    """A census that has not started yet will do for everyone who asks meanwhile."""
    locks.hold("census-queue")
    waiting = Census.objects.filter(state=Census.State.QUEUED).select_for_update().first()
    if send:
        jobs.enqueue("run_censuses")
    return waiting or Census.objects.create(trigger=trigger, requester=requester)


def keep_schedule() -> None:
    """Queues a census when one is due, and nudges one whose message or worker was lost."""
    recent = Census.objects.filter(requested_at__gt=timezone.now() - settings.CENSUS_EVERY)
    if Census.objects.filter(state__in=Census.UNFINISHED).exists():
        if locks.is_free("census"):
            jobs.enqueue("run_censuses")
    elif not recent.exists() and Installation.objects.exists():
        queue(Census.Trigger.SCHEDULE, Principal.system())


def run_censuses(*, wait: bool = False, progress: Progress = lambda census: None) -> None:
    with locks.alone("census", wait=wait) as ours:
        # With the lock in hand, one that says it is running has lost its worker.
        unfinished = Census.objects.filter(state__in=Census.UNFINISHED).order_by("requested_at")
        while ours and (census := unfinished.first()):
            if census.attempts == MOST_ATTEMPTS:
                _finish(census, Census.State.FAILED, error="Its worker died each time that it ran.")
                continue
            try:
                _run(census, progress)
            except Exception as error:
                logger.exception("Census %s failed.", census.id)
                _finish(census, Census.State.FAILED, error=f"{type(error).__name__}; see the log.")


def _run(census: Census, progress: Progress) -> None:
    _update(
        census,
        state=Census.State.RUNNING,
        started_at=timezone.now(),
        attempts=census.attempts + 1,
        steps=len(CHECKS),
    )
    planes, reports = Planes(), {}
    for done, check in enumerate(CHECKS.values()):
        _update(census, step=check.kind, steps_done=done)
        progress(census)
        reports[check.kind] = check.run(planes)
    unknowns = [
        {
            "kind": kind,
            "subject": unknown.subject and unknown.subject.name,
            "plane": unknown.plane,
            "reason": unknown.reason,
        }
        for kind, report in reports.items()
        for unknown in report.unknowns[:MOST_UNKNOWNS_KEPT]
    ]
    measured = figures.measure(planes)
    with transaction.atomic():
        for kind, report in reports.items():
            findings.reconcile(CHECKS[kind], report, planes.now)
        _finish(
            census,
            Census.State.PARTIAL if unknowns else Census.State.COMPLETE,
            counts={kind: report.count for kind, report in reports.items()},
            figures=measured,
            unknowns=unknowns,
            steps_done=len(CHECKS),
        )


def _finish(census: Census, state: Census.State, **results: object) -> None:
    _update(census, state=state, finished_at=timezone.now(), step="", **results)


def _update(census: Census, **changes: object) -> None:
    for name, value in changes.items():
        setattr(census, name, value)
    census.save(update_fields=changes)
