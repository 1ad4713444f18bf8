"""Writes the notice of each event. Each line starts with Carbon's words, not a user's."""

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
from storage.messages import _, join, ngettext

SERIOUS = Severity.HIGH.and_worse()
MAX_NAMED = 5


def decision_waits(decision: Decision) -> None:
    failed = [guard["name"] for guard in decision.guards if not guard["passed"]]
    lines = [
        _("Proposed by {proposer}.").format(proposer=quoted(decision.proposer)),
        _("Reason: {reason}").format(reason=quoted(decision.reason)),
    ]
    if failed:
        guards = quoted(join("; ", failed))
        lines.append(_("It cannot be approved yet. Failing: {guards}").format(guards=guards))
    post(
        Notice.Kind.DECISION_WAITING,
        decision.id,
        title=_("A decision waits: {title}").format(title=quoted(decision.title)),
        text=join("\n", lines),
        path=f"/decisions/{decision.id}/",
        data={
            "decision": decision.id,
            "kind": decision.kind,
            "proposer": decision.proposer.name,
            "guards_pass": None if decision.is_withheld and not failed else not failed,
        },
    )


def canary_failed(canary: Canary) -> None:
    port = Port.objects.filter(name=canary.port).first()
    if canary.state == Canary.State.HELD:
        outcome = _("It is held at {share}%, and waits for an owner.").format(share=canary.share)
    else:
        outcome = _("It was rolled back from {share}%.").format(share=canary.share)
    post(
        Notice.Kind.CANARY_FAILED,
        canary.id,
        title=_("The canary of {port} failed").format(port=quoted(canary.port)),
        text=join("\n", [outcome, _("Cause: {because}").format(because=quoted(canary.because))]),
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
    kinds = ", ".join(f"{n:,} {kind}" for kind, n in counts.items())
    lines = [_("By kind: {kinds}.").format(kinds=kinds)]
    lines += [
        _(finding.severity.title()) + f", {finding.kind}: {quoted(finding.subject)}"
        for finding in serious.worst_first()[:MAX_NAMED]
    ]
    if total > MAX_NAMED:
        lines.append(_("And {n:,} more.").format(n=total - MAX_NAMED))
    post(
        Notice.Kind.FINDINGS_OPENED,
        census.id,
        title=ngettext("A new serious finding", "{n:,} new serious findings", total),
        text=join("\n", lines),
        path="/findings/",
        data={"census": census.id, "total": total, "counts": counts},
    )


@transaction.atomic
def census_overdue(now: datetime) -> None:
    """Posts one notice for each gap in which a whole turn of the schedule gave no findings."""
    if not settings.NOTIFY:
        return
    last = Census.objects.measured().values_list("finished_at", flat=True).first()
    since = last or Installation.objects.values_list("took_over_at", flat=True).first()
    if since is None or now - since <= 2 * settings.CENSUS_EVERY:
        return
    post(
        Notice.Kind.CENSUS_OVERDUE,
        since.isoformat(),
        title=_("The census is overdue"),
        text=_(
            "No census has given findings since {since:%Y-%m-%d %H:%M} UTC, so what the console "
            "shows may be out of date."
        ).format(since=since),
        path="/censuses/",
        data={"last_census_at": last},
    )
