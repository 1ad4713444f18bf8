"""A finding's life: opened, seen again, accepted for a while, closed, and reopened."""

from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import F, QuerySet
from django.utils import timezone

from governance import locks
from governance.access import audit
from governance.access.privileges import require_owner
from governance.census.check import Check, Report
from governance.models import Census, Finding, FindingChange, Principal
from governance.refusals import Conflict, Invalid

LONGEST_ACCEPTANCE = timedelta(days=366)
UNACCEPTED = {"accepted_by": None, "accepted_reason": "", "accepted_until": None}


@transaction.atomic
def reconcile(check: Check, report: Report, census: Census) -> None:
    """Brings the findings of one kind up to date. What could not be read stays as it was."""
    locks.hold("findings")
    now = census.started_at
    assert now
    Finding.objects.bulk_create(
        (
            Finding(
                kind=check.kind,
                key=seen.subject.key,
                subject=seen.subject.name,
                workspace_id=seen.subject.workspace_id,
                dataset_id=seen.subject.dataset_id,
                severity=check.severity,
                summary=seen.summary,
                evidence=seen.evidence,
                first_seen=now,
                last_seen=now,
            )
            for seen in {seen.subject.key: seen for seen in report.sightings}.values()
        ),
        batch_size=1000,
        update_conflicts=True,
        unique_fields=["kind", "key"],
        update_fields=[
            "subject",
            "workspace",
            "dataset",
            "severity",
            "summary",
            "evidence",
            "last_seen",
        ],
    )
    findings = Finding.objects.filter(kind=check.kind)
    back = findings.filter(state=Finding.State.CLOSED, last_seen=now)
    _record(census, back | findings.filter(first_seen=now), opened=True)
    back.update(state=Finding.State.OPEN, closed_at=None, reopened=F("reopened") + 1)
    if census.outages or not all(unknown.subject for unknown in report.unknowns):
        return
    unread = {unknown.subject.key for unknown in report.unknowns if unknown.subject}
    unseen = findings.exclude(last_seen=now).exclude(state=Finding.State.CLOSED)
    ids = [pk for pk, key in unseen.values_list("id", "key") if not _lies_under(key, unread)]
    if ids:
        gone = findings.filter(id__in=ids)
        _record(census, gone, opened=False)
        gone.update(state=Finding.State.CLOSED, closed_at=now, **UNACCEPTED)


def _lies_under(key: str, subjects: set[str]) -> bool:
    """The key of a file's finding starts with that of its table."""
    while key and key not in subjects:
        key = key.rpartition("/")[0]
    return bool(key)


def _record(census: Census, findings: QuerySet[Finding], *, opened: bool) -> None:
    FindingChange.objects.bulk_create(
        (
            FindingChange(census=census, finding_id=pk, opened=opened)
            for pk in findings.values_list("id", flat=True)
        ),
        batch_size=1000,
    )


@transaction.atomic
def accept(finding: Finding, *, reason: str, until: datetime, actor: Principal) -> None:
    """Takes it off the list of what needs an owner. Guards still count it."""
    require_owner(actor, "accept a finding")
    if not reason.strip():
        raise Invalid("Say why this finding can be lived with.", field="reason")
    if not timedelta(0) < until - timezone.now() <= LONGEST_ACCEPTANCE:
        raise Invalid("An acceptance expires in the future, and within a year.", field="until")
    locks.hold("findings")
    unclosed = Finding.objects.filter(id=finding.id).exclude(state=Finding.State.CLOSED)
    if not unclosed.update(
        state=Finding.State.ACCEPTED,
        accepted_by=actor,
        accepted_reason=reason,
        accepted_until=until,
    ):
        raise Conflict("This finding is closed, so there is nothing to accept.")
    audit.record("accepted", finding, actor=actor, reason=reason, until=until)
    finding.refresh_from_db()


@transaction.atomic
def withdraw_acceptance(finding: Finding, *, actor: Principal) -> None:
    require_owner(actor, "withdraw an acceptance")
    accepted = Finding.objects.filter(id=finding.id, state=Finding.State.ACCEPTED)
    if accepted.update(state=Finding.State.OPEN, **UNACCEPTED):
        audit.record("acceptance-withdrawn", finding, actor=actor)
    finding.refresh_from_db()


def expire_acceptances(now: datetime) -> None:
    expired = Finding.objects.filter(state=Finding.State.ACCEPTED, accepted_until__lte=now)
    expired.update(state=Finding.State.OPEN, **UNACCEPTED)
