"""The overview: alarms about what has stopped, and what needs an owner now."""

from dataclasses import dataclass
from datetime import datetime

from django.conf import settings
from django.db.models import Count, OuterRef, Q, Subquery
from django.http import HttpResponse
from django.utils import timezone
from django.utils.translation import gettext as _

from governance.access.principals import active_owners
from governance.admin.censuses import census_status
from governance.admin.decisions import waiting_for, without_plans
from governance.admin.ports import is_held
from governance.admin.shortcuts import Request, render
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
from governance.rollout.kinds.set_phase import standings


@dataclass(frozen=True)
class CheckCount:
    check: Check
    open: int
    # False where the latest census could not read all that the check looks at.
    measured: bool


def show(request: Request) -> HttpResponse:
    status = census_status()
    tallies = _tallies(status.measured)
    pending = Decision.objects.filter(state=Decision.State.PENDING).select_related("proposer")
    waiting = waiting_for(request.user, without_plans(pending).order_by("proposed_at"))
    approved = Decision.objects.filter(state__in=Decision.OPEN).exclude(decider=None)
    counted = Dataset.objects.live().values_list("storage_backend").annotate(n=Count("*"))
    substrates = dict(counted.order_by("-n"))
    phase = Installation.current_phase()
    return render(
        request,
        "overview",
        _("Overview"),
        status=status,
        silent=silent_processes(),
        restore=Restore.objects.unsettled().first(),
        failed_canaries=failed_canaries(),
        failed_mirrors=failed_mirrors(),
        failing_destinations=failing_destinations(),
        waiting=waiting,
        underway=approved.order_by("state", "scheduled_for")[:10],
        waiting_for_others=pending.count() - len(waiting),
        troubles=[tally for tally in tallies if tally.open or not tally.measured],
        clear=[tally for tally in tallies if tally.measured and not tally.open],
        open_findings=sum(tally.open for tally in tallies) if status.measured else None,
        accepted=Finding.objects.filter(state=Finding.State.ACCEPTED).count(),
        exposed_pairs=status.measured and status.measured.counts.get("exposed-pair"),
        substrates=substrates,
        datasets=sum(substrates.values()),
        phase=phase,
        migrating=phase != Phase.P5,
        upcoming=next((s.stage for s in standings(with_guards=False) if s.state == "next"), None),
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
