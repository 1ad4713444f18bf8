"""Ends as stale the waiting decisions whose evidence has changed, without waiting for an owner."""

from contextlib import suppress
from datetime import timedelta

from django.db import transaction
from django.db.models import Max, QuerySet
from django.utils import timezone

from governance import jobs, locks
from governance.decisions.kind import Kind, kind_of
from governance.decisions.plan import Plan, some_of
from governance.decisions.proposals import move
from governance.i18n import as_json
from governance.models import Census, Decision, Principal
from governance.refusals import Invalid, Refusal, Stale
from storage.errors import StorageError
from storage.messages import _, clause

# Heavy guards are run again after a decision, but after a census only this often.
HEAVY_REVIEW_EVERY = timedelta(hours=1)


def waiting() -> QuerySet[Decision]:
    return Decision.objects.filter(state__in=Decision.WAITING)


def plan_unless_stale(decision: Decision, kind: Kind) -> Plan:
    """Returns its plan as it is now, or raises `Stale` with what has changed."""
    try:
        plan = kind.plan()
    except Invalid as gone:  # Its params made sense when it was filed.
        raise stale_for([clause(gone.detail)]) from None
    if changed := kind.changed_since(decision, plan):
        raise stale_for(changed)
    return plan


def stale_for(changed: list[str]) -> Stale:
    why = _("The evidence has changed since the proposal: {changed}. Propose anew.")
    return Stale(why.format(changed=some_of(changed)))


@transaction.atomic
def expire(decisions: QuerySet[Decision], why: str) -> None:
    """Ends those that still wait. One that is locked is being settled at this moment."""
    unsettled = decisions.filter(state__in=Decision.WAITING)
    for decision in unsettled.select_for_update(skip_locked=True, no_key=True):
        move(decision, Decision.State.STALE, note=why, actor=Principal.system())


def expire_twins(applied: Decision) -> None:
    why = _("Another proposal of the same change has been applied.")
    expire(Decision.objects.filter(kind=applied.kind, params=applied.params), why)


def review(decision: Decision) -> Plan | None:
    """Runs its guards again. Returns None if it has gone stale, which it then stays."""
    try:
        return plan_unless_stale(decision, kind_of(decision))
    except Stale as stale:
        expire(Decision.objects.filter(id=decision.id), stale.detail)
        return None


def send_due() -> None:
    if _next_due() and locks.is_free(locks.Lock.DECISION, "review"):
        jobs.enqueue_once("review_decisions")


def review_due() -> None:
    """Reviews each that was last checked before a decision was applied or a census ended."""
    turn = jobs.Turn()
    with locks.session_lock(locks.Lock.DECISION, "review") as ours:
        while ours and not turn.is_over and (decision := _next_due()):
            # First, so that one which cannot be read does not keep the others waiting.
            unsettled = waiting().filter(id=decision.id)
            unsettled.update(reviewed_at=(now := timezone.now()))
            with suppress(Refusal, StorageError):
                if plan := review(decision):
                    guards = as_json([guard.model_dump() for guard in plan.guards])
                    unsettled.update(latest_guards=guards, guards_at=now)


def _next_due() -> Decision | None:
    if not waiting().exists():
        return None
    applied = Decision.objects.aggregate(at=Max("applied_at"))["at"]
    counted = Census.objects.aggregate(at=Max("finished_at"))["at"]
    if not (applied or counted):
        return None
    overtaken = waiting().filter(reviewed_at__lt=max(filter(None, (applied, counted))))
    for decision in overtaken.defer("preview", "guards", "latest_guards").order_by("reviewed_at"):
        is_old = decision.reviewed_at < timezone.now() - HEAVY_REVIEW_EVERY
        if is_old or (applied and decision.reviewed_at < applied) or not _is_heavy(decision):
            return decision
    return None


def _is_heavy(decision: Decision) -> bool:
    try:
        return kind_of(decision).is_heavy()
    except Invalid:  # An earlier release took params that this one does not.
        return False
