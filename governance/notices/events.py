"""What owners are told, and in which words. Each line starts with Carbon's words, not a user's."""

from datetime import datetime

from django.conf import settings
from django.db import transaction
from django.db.models import Count

from governance.models import (
    Canary,
    Census,
    Decision,
    Finding,
    Installation,
    Notice,
    Port,
    Severity,
)
from governance.notices.outbox import post, quoted

SERIOUS = Severity.HIGH.and_worse()
MAX_NAMED = 5


def decision_waits(decision: Decision) -> None:
    failed = [guard["name"] for guard in decision.guards if not guard["passed"]]
    lines = [f"Proposed by {quoted(decision.proposer)}.", f"Reason: {quoted(decision.reason)}"]
    if failed:
        lines.append(f"It cannot be approved yet. Failing: {quoted('; '.join(failed))}")
    post(
        Notice.Kind.DECISION_WAITING,
        decision.id,
        title=f"A decision waits: {quoted(decision.title)}",
        text="\n".join(lines),
        path=f"/decisions/{decision.id}/",
        data={
            "decision": decision.id,
            "kind": decision.kind,
            "proposer": decision.proposer.name,
            "guards_pass": not failed,
        },
    )


def canary_failed(canary: Canary) -> None:
    port = Port.objects.filter(name=canary.port).first()
    if canary.state == Canary.State.HELD:
        outcome = f"It is held at {canary.share}%, and waits for an owner."
    else:
        outcome = f"It was rolled back from {canary.share}%."
    post(
        Notice.Kind.CANARY_FAILED,
        canary.id,
        title=f"The canary of {quoted(canary.port)} failed",
        text="\n".join([outcome, f"Cause: {quoted(canary.because)}"]),
        path=f"/ports/{port.id}/" if port else "/ports/",
        data={
            "canary": canary.id,
            "port": canary.port,
            "state": canary.state,
            "share": canary.share,
        },
    )


def findings_opened(census: Census) -> None:
    """One notice for all the serious findings that the census opened or reopened."""
    opened = census.changes.filter(opened=True).values("finding")
    serious = Finding.objects.filter(id__in=opened, severity__in=SERIOUS)
    counts = dict(serious.values_list("kind").annotate(Count("id")).order_by("kind"))
    if not (total := sum(counts.values())):
        return
    lines = [f"By kind: {', '.join(f'{n:,} {kind}' for kind, n in counts.items())}."]
    lines += [
        f"{finding.severity.title()}, {finding.kind}: {quoted(finding.subject)}"
        for finding in serious.worst_first()[:MAX_NAMED]
    ]
    if total > MAX_NAMED:
        lines.append(f"And {total - MAX_NAMED:,} more.")
    post(
        Notice.Kind.FINDINGS_OPENED,
        census.id,
        title="A new serious finding" if total == 1 else f"{total:,} new serious findings",
        text="\n".join(lines),
        path="/findings/",
        data={"census": census.id, "total": total, "counts": counts},
    )


@transaction.atomic
def census_overdue(now: datetime) -> None:
    """Once for each gap in which a whole turn of the schedule gave no findings."""
    if not settings.NOTIFY:
        return
    last = Census.objects.measured().values_list("finished_at", flat=True).first()
    since = last or Installation.objects.values_list("took_over_at", flat=True).first()
    if since is None or now - since <= 2 * settings.CENSUS_EVERY:
        return
    post(
        Notice.Kind.CENSUS_OVERDUE,
        since.isoformat(),
        title="The census is overdue",
        text=f"No census has given findings since {since:%Y-%m-%d %H:%M} UTC, "
        "so what the console shows may be out of date.",
        path="/censuses/",
        data={"last_census_at": last},
    )
