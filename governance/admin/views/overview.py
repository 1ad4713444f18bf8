"""The overview: alarms, the next step, and the problems behind the findings."""

from dataclasses import dataclass
from datetime import datetime

from django.conf import settings
from django.db.models import Count, OuterRef, Q, Subquery
from django.http import HttpResponse
from django.utils import timezone
from django.utils.translation import gettext as _

from governance import jobs
from governance.access.principals import active_owners
from governance.admin.censuses import census_status
from governance.admin.decisions import waiting_for, without_plans
from governance.admin.pictures import findings_over_time, migration_progress
from governance.admin.ports import is_held
from governance.admin.shortcuts import Request, render
from governance.admin.views.plans import standing, with_buttons
from governance.census.check import Check
from governance.census.checks import CHECKS
from governance.models import (
    Canary,
    Census,
    Dataset,
    Decision,
    Delivery,
    Finding,
    Heartbeat,
    Installation,
    Phase,
    Port,
    Restore,
    Severity,
    SyncLog,
    SyncRequest,
    Workspace,
)
from governance.planning.exposure import current_exposure
from governance.planning.goals import current_goals
from governance.planning.kinds.run_plan import RunPlan
from governance.planning.problems import current_problems

# How many problems are in sight.
LEADING = 4


@dataclass(frozen=True)
class CheckCount:
    check: Check
    open: int
    # False where the latest census could not read all that the check looks at.
    measured: bool


def show(request: Request) -> HttpResponse:
    status = census_status()
    tallies = _tallies(status.measured)
    pending = Decision.objects.filter(state=Decision.State.PENDING, step=None)
    oldest_first = without_plans(pending).select_related("proposer").order_by("proposed_at")
    waiting = waiting_for(request.user, oldest_first)
    approved = Decision.objects.filter(state__in=Decision.OPEN).exclude(decider=None)
    counted = Dataset.objects.live().values_list("storage_backend").annotate(n=Count("*"))
    substrates = dict(counted.order_by("-n"))
    phase, exposure = Installation.current_phase(), current_exposure()
    goals, problems = current_goals(exposure), current_problems(exposure)
    broker_answers = jobs.broker_answers()
    return render(
        request,
        "overview",
        _("Overview"),
        status=status,
        broker_answers=broker_answers,
        # Without the broker they cannot be heard, whether they run or not.
        silent=silent_processes() if broker_answers else [],
        standing=standing(request.user, goals),
        problems=with_buttons(problems[:LEADING], goals),
        lesser=with_buttons(problems[LEADING:], goals),
        exposure=exposure,
        progress=migration_progress() if phase != Phase.P5 else "",
        over_time=findings_over_time(),
        restore=Restore.objects.unsettled().first(),
        failed_canaries=failed_canaries(),
        failed_mirrors=failed_mirrors(),
        failing_destinations=failing_destinations(),
        waiting=waiting,
        # A plan has a place of its own at the top.
        is_awaited=any(each.kind != RunPlan.kind for each in waiting),
        underway=approved.order_by("state", "scheduled_for")[:10],
        waiting_for_others=pending.count() - len(waiting),
        troubles=[tally for tally in tallies if tally.open or not tally.measured],
        clear=[tally for tally in tallies if tally.measured and not tally.open],
        open_findings=sum(tally.open for tally in tallies) if status.measured else None,
        accepted=Finding.objects.filter(state=Finding.State.ACCEPTED).count(),
        substrates=substrates,
        datasets=sum(substrates.values()),
        phase=phase,
        migrating=phase != Phase.P5,
        has_tenant=Workspace.objects.exists(),
        has_second_owner=active_owners().count() > 1,
    )


def _tallies(census: Census | None) -> list[CheckCount]:
    """Counts each check's open findings: the worst first, and then the most numerous."""
    found = Finding.objects.filter(state=Finding.State.OPEN).values_list("kind")
    counts = dict(found.annotate(n=Count("*")))
    seen = census.counts if census else {}
    tallies = [
        CheckCount(check, counts.get(kind, 0), seen.get(kind) is not None)
        for kind, check in CHECKS.items()
    ]
    return sorted(tallies, key=lambda each: (Severity.worst_first(each.check.severity), -each.open))


def silent_processes() -> list[tuple[str, datetime | None]]:
    """Returns each process that has gone silent, with when it was last heard, if ever."""
    now = timezone.now()
    return [(of, now - age if age else None) for of, age in Heartbeat.silent().items()]


def failing_destinations() -> list[Delivery]:
    """Returns each destination's latest attempt, where that was a retry and failed."""
    tried = Delivery.objects.filter(destination__in=settings.NOTIFY, attempted_at__isnull=False)
    latest = tried.order_by("destination", "-attempted_at").distinct("destination")
    return [each for each in latest if each.error and each.attempts > 1]


def failed_canaries() -> list[tuple[Port, Canary]]:
    """Returns each port's latest canary, if it is held or was lately rolled back."""
    ports = Port.objects.in_bulk(field_name="name")
    latest = Canary.objects.filter(port__in=ports).order_by("port", "-started_at").distinct("port")
    since = timezone.now() - settings.KEEP_OBSERVATIONS
    return [
        (ports[canary.port], canary)
        for canary in latest
        if is_held(canary, ports[canary.port])
        or (canary.state == Canary.State.ROLLED_BACK and canary.stepped_at > since)
    ]


def failed_mirrors() -> list[Dataset]:
    """Returns mirrors whose last sync failed, with its `sync_error`, or is being retried."""
    newest = SyncLog.objects.filter(dataset=OuterRef("pk")).order_by("-started_at")[:1]
    failed = SyncLog.objects.filter(status=SyncLog.Status.FAILED).values("dataset")
    retrying = SyncRequest.objects.filter(failures__gt=0).values("dataset")
    tables = Dataset.objects.tables().filter(id__in=failed.union(retrying)).with_oracle()
    synced = tables.annotate(
        sync_status=Subquery(newest.values("status")), sync_error=Subquery(newest.values("error"))
    )
    stopped = Q(sync_status=SyncLog.Status.FAILED, caught_up=False) | Q(id__in=retrying)
    return [each for each in synced.filter(stopped).order_by("name") if not each.native]
