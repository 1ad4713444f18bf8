"""What needs an owner now."""

from dataclasses import dataclass

from django.db.models import Count
from django.http import HttpResponse
from django.utils.translation import gettext as _

from governance.access.principals import active_owners
from governance.admin.alarms import alarms
from governance.admin.frame import Request, render
from governance.admin.views.censuses import census_status
from governance.admin.views.decisions import waiting_for, without_plans
from governance.census.check import Check
from governance.census.checks import CHECKS
from governance.models import (
    Census,
    Dataset,
    Decision,
    Finding,
    Installation,
    Phase,
    Severity,
    Workspace,
)
from governance.rollout.kinds.set_phase import standings


@dataclass(frozen=True)
class Tally:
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
        **alarms(),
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


def _tallies(census: Census | None) -> list[Tally]:
    found = Finding.objects.filter(state=Finding.State.OPEN).values_list("kind")
    counts = dict(found.annotate(n=Count("*")))
    seen = census.counts if census else {}
    tallies = [
        Tally(check, counts.get(kind, 0), seen.get(kind) is not None)
        for kind, check in CHECKS.items()
    ]
    return sorted(tallies, key=lambda tally: Severity.worst_first(tally.check.severity))
