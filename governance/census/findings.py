"""Opens, closes and reopens findings after a census, and lets an owner accept one for a while."""

from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import F, QuerySet
from django.utils import timezone

from governance import locks
from governance.access import audit
from governance.access.privileges import require_owner
from governance.census.acceptances import STRAY_KINDS, covers, fingerprint_of, members_of
from governance.census.check import Check, CheckReport, CheckResult
from governance.census.grouping import is_group_key
from governance.models import Census, Finding, FindingChange, FormerLocation, Principal
from governance.refusals import Conflict, Invalid, Stale
from storage.messages import _

MAX_ACCEPTANCE = timedelta(days=366)
UPDATED = ("subject", "workspace", "dataset", "severity", "summary", "evidence", "members")
UNACCEPTED = {"accepted_by": None, "accepted_reason": "", "accepted_until": None}


@transaction.atomic
def reconcile(check: Check, report: CheckReport, census: Census, unlisted: set[str]) -> None:
    """Brings the findings of one kind up to date. What was not read or listed stays as it was."""
    locks.transaction_lock(locks.Lock.FINDINGS)
    now = census.started_at
    assert now
    findings = Finding.objects.filter(kind=check.kind)
    accepted = {f.key: f for f in findings.filter(state=Finding.State.ACCEPTED).with_members()}
    seen = {each.subject.key: _finding(check, each, now) for each in report.results}
    outgrown = []
    for key in accepted.keys() & seen.keys():
        if not covers(accepted[key], seen[key]):
            if is_group_key(key) and accepted[key].members:
                # It was accepted after its objects were listed. The next census tells them apart.
                del seen[key]
            else:
                outgrown.append(accepted[key])
    Finding.objects.bulk_create(
        seen.values(),
        batch_size=1000,
        update_conflicts=True,
        unique_fields=["kind", "key"],
        update_fields=(*UPDATED, "last_seen"),
    )
    if outgrown:
        reopened = findings.filter(id__in=[each.id for each in outgrown])
        _record_change(census, reopened, opened=True)
        reopened.update(state=Finding.State.OPEN, **UNACCEPTED)
        audit.record_each("acceptance-outgrown", outgrown, actor=Principal.system())
    back = findings.filter(state=Finding.State.CLOSED, last_seen=now)
    _record_change(census, back | findings.filter(first_seen=now), opened=True)
    back.update(state=Finding.State.OPEN, closed_at=None, reopened=F("reopened") + 1)
    if census.outages or not all(unknown.subject for unknown in report.unknowns):
        return
    unread = unlisted | {unknown.subject.key for unknown in report.unknowns if unknown.subject}
    unseen = findings.exclude(last_seen=now).exclude(state=Finding.State.CLOSED)
    if check.kind in STRAY_KINDS:
        unread |= _still_there([each for key, each in accepted.items() if key not in seen], report)
    ids = [pk for pk, key in unseen.values_list("id", "key") if not _lies_under(key, unread)]
    if ids:
        gone = findings.filter(id__in=ids)
        _record_change(census, gone, opened=False)
        gone.update(state=Finding.State.CLOSED, closed_at=now, **UNACCEPTED)


def count_standing(check: Check, census: Census, unlisted: set[str]) -> int:
    """Counts what earlier censuses found in the places that this one did not list."""
    assert census.started_at
    unseen = Finding.objects.filter(kind=check.kind).exclude(last_seen=census.started_at)
    unseen = unseen.exclude(state=Finding.State.CLOSED)
    rows = unseen.values_list("key", "evidence__bucket__objects")
    return sum(objects or 1 for key, objects in rows if _lies_under(key, unlisted))


def _finding(check: Check, result: CheckResult, now: datetime) -> Finding:
    return Finding(
        kind=check.kind,
        key=result.subject.key,
        subject=result.subject.name,
        workspace_id=result.subject.workspace_id,
        dataset_id=result.subject.dataset_id,
        severity=check.severity,
        summary=result.summary,
        evidence=result.evidence,
        members=result.members,
        first_seen=now,
        last_seen=now,
    )


def _still_there(unseen: list[Finding], report: CheckReport) -> set[str]:
    """The keys of accepted objects that were counted with others, or that a move left behind."""
    if not unseen:
        return set()
    counted = {member for result in report.results for member in result.members}
    left = set(FormerLocation.objects.values_list("location", flat=True))
    return {
        each.key
        for each in unseen
        if not counted.isdisjoint(members_of(each)) or _lies_under(each.key, left)
    }


def _lies_under(key: str, subjects: set[str]) -> bool:
    """Whether it is one of the subjects or inside one: a file's key starts with its table's."""
    while key and key not in subjects:
        key = key.rpartition("/")[0]
    return bool(key)


def _record_change(census: Census, findings: QuerySet[Finding], *, opened: bool) -> None:
    ids = findings.values_list("id", flat=True)
    changes = (FindingChange(census=census, finding_id=pk, opened=opened) for pk in ids)
    FindingChange.objects.bulk_create(changes, batch_size=1000)


@transaction.atomic
def accept(
    finding: Finding, *, reason: str, until: datetime, fingerprint: str = "", actor: Principal
) -> None:
    """Takes it off the list of what needs an owner, until it grows. Guards still count it.

    `fingerprint` is that of the finding as the owner read it.
    """
    require_owner(actor, _("accept a finding"))
    if not reason.strip():
        raise Invalid(_("Say why this finding can be lived with."), field="reason")
    if not timedelta(0) < until - timezone.now() <= MAX_ACCEPTANCE:
        raise Invalid(_("An acceptance expires in the future, and within a year."), field="until")
    locks.transaction_lock(locks.Lock.FINDINGS)
    unclosed = Finding.objects.filter(id=finding.id).exclude(state=Finding.State.CLOSED)
    current = unclosed.first()
    if current and fingerprint_of(current) != (fingerprint or fingerprint_of(finding)):
        raise Stale(_("A census has changed this finding since you read it. Read it again."))
    acceptance = {"accepted_by": actor, "accepted_reason": reason, "accepted_until": until}
    if not unclosed.update(state=Finding.State.ACCEPTED, **acceptance):
        raise Conflict(_("This finding is closed, so there is nothing to accept."))
    audit.record("accepted", finding, actor=actor, reason=reason, until=until, saw=finding.summary)
    finding.refresh_from_db()


@transaction.atomic
def withdraw_acceptance(finding: Finding, *, actor: Principal) -> None:
    require_owner(actor, _("withdraw an acceptance"))
    accepted = Finding.objects.filter(id=finding.id, state=Finding.State.ACCEPTED)
    if accepted.update(state=Finding.State.OPEN, **UNACCEPTED):
        audit.record("acceptance-withdrawn", finding, actor=actor)
    finding.refresh_from_db()


def expire_acceptances(now: datetime) -> None:
    expired = Finding.objects.filter(state=Finding.State.ACCEPTED, accepted_until__lte=now)
    expired.update(state=Finding.State.OPEN, **UNACCEPTED)
