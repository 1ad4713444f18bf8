"""Records a restore from a backup, which holds back deletions until a decision settles it."""

from typing import Any

from django.contrib.sessions.models import Session
from django.db import transaction
from django.db.models import Max

from governance.access import audit
from governance.decisions.kind import Kind
from governance.decisions.plan import Change, Guard, Plan, Preview
from governance.decisions.proposals import move
from governance.models import AuditRecord, Census, Clock, Decision, Finding, Installation, Principal
from governance.models.decisions import GuardRun
from governance.models.operations import Heartbeat, Restore
from governance.refusals import Conflict
from storage.messages import _

# The kinds of finding that writes made after the backup show up as.
STRAYS = ("orphan-object", "unreferenced-file", "unlinked-table")


@transaction.atomic
def record_restore() -> Restore:
    if not Installation.objects.exists():
        raise Conflict(_("This database holds no installation of Carbon, so nothing was restored."))
    actor = Principal.system()
    signs = [model.objects.aggregate(at=Max("at"))["at"] for model in (AuditRecord, Heartbeat)]
    knows_until = max(filter(None, [*signs, Installation.get().took_over_at]))
    restore = Restore.objects.create(knows_until=knows_until)
    Session.objects.all().delete()  # Some were logged out of since.
    GuardRun.objects.all().delete()
    for decision in Decision.objects.filter(state=Decision.State.SCHEDULED).select_for_update():
        note = _("A backup was restored, and this may have been cancelled since. Propose it again.")
        move(decision, Decision.State.CANCELLED, note=note, actor=actor)
    audit.record("restored", restore, actor=actor, knows_until=knows_until)
    return restore


class SettleRestore(Kind, frozen=True):
    __doc__ = _(
        "Says that all that was written after a restored backup has been recovered, or given up."
    )
    kind = "settle-restore"
    label = _("Settle a restore from a backup")
    touches_estate = False

    def title(self) -> str:
        return _("Settle the restore from a backup")

    def plan(self) -> Plan:
        restores = list(Restore.objects.unsettled())
        last = max((restore.at for restore in restores), default=None)
        census = next((each for each in Census.objects.listings() if each.read_every_plane), None)
        yes, no = _("Purges and expiry are held back."), _("There is none to settle.")
        unsettled = Guard.that(_("A restore is unsettled"), bool(restores), yes=yes, no=no)
        compared = Guard.that(
            _("A complete census has run since"),
            bool(last and census and census.started_at and census.started_at > last),
            yes=_("It has held the restored database against the bucket."),
            no=_("Run a census, and read what it finds."),
        )
        strays = Finding.objects.filter(kind__in=STRAYS).exclude(state=Finding.State.CLOSED)
        changes = [Change(action="set", subject=str(each), after=_("settled")) for each in restores]
        harm = _("What was written after the backup, and is not recovered, may then be deleted.")
        advice = _("Files that were added to a live table become findings only after three days.")
        preview = Preview(
            summary=_(
                "Purges will be possible again, and dropped tables, abandoned births and old "
                "snapshots will expire again."
            ),
            changes=changes,
            harms=[harm],
            figures={"findings of stray files or tables": strays.count()},
            recommendation="review",
            advice=advice,
            evidence={str(each): _("unsettled") for each in restores},
        )
        return Plan(guards=[unsettled, compared], preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        restores = list(Restore.objects.unsettled())
        Restore.objects.filter(id__in=[each.id for each in restores]).update(settled_at=Clock())
        audit.record_each("settled", restores, actor=actor, decision=decision.id)
        return {"restores": len(restores)}
