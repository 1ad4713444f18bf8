"""Approves a decision, checks its guards again, and applies it once."""

import logging
from datetime import datetime, timedelta
from uuid import UUID

from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from governance import jobs, locks, refusals
from governance.access.principals import active_owners
from governance.access.privileges import require_owner
from governance.census.runs import queue
from governance.decisions.kind import Kind, kind_of
from governance.decisions.plan import Plan, differences, some_of
from governance.decisions.proposals import lock, move
from governance.models import Census, Decision, Principal
from governance.refusals import GuardFailed, Invalid, SelfApproval, Stale
from storage import interlock
from storage.errors import StorageError
from storage.messages import _, clause, join

logger = logging.getLogger(__name__)

State = Decision.State

# Together, about an hour of waiting.
MAX_OUTAGES = 20
MAX_PAUSE = timedelta(minutes=5)


def approve(decision: Decision, *, at: datetime | None = None, actor: Principal) -> Decision:
    """Applies it now, or schedules it for `at`."""
    require_owner(actor, _("approve a decision"))
    if at and at <= timezone.now():
        raise Invalid(_("Schedule it for a time in the future."), field="at")
    with transaction.atomic():
        locks.transaction_lock(locks.Lock.DECISIONS)
        decision = lock(decision, [State.PENDING])
        waiver = waiver_for(decision, actor)
        kind = kind_of(decision)
        try:
            plan = _recheck(decision, kind)
        except Stale as stale:
            move(decision, State.STALE, note=stale.detail, actor=actor)
        else:
            if waiver == Decision.Waiver.HARMLESS and not plan.preview.harmless:
                raise SelfApproval(_("This would now expose something. Ask another owner."))
            decision.decider, decision.decided_at = actor, timezone.now()
            decision.waiver, decision.scheduled_for = waiver, at
            if at:
                return move(decision, State.SCHEDULED, actor=actor)
            return _start(decision, kind, actor)
    raise Stale(decision.note)  # Out here, so that the state is kept.


def waiver_for(decision: Decision, approver: Principal) -> str:
    """Why the approver needs no second owner; empty if they are the second."""
    if approver != decision.proposer:
        return ""
    if not active_owners().exclude(id=approver.id).exists():
        return Decision.Waiver.ONLY_OWNER
    if decision.harmless:
        return Decision.Waiver.HARMLESS
    raise SelfApproval(_("You proposed this decision, so another owner must approve it."))


def changed_since_proposal(decision: Decision, plan: Plan) -> list[str]:
    return differences(decision.preview["evidence"], plan.preview.evidence)


def expire_overtaken(decisions: QuerySet[Decision]) -> None:
    """Marks as stale those waiting decisions whose evidence has changed."""
    waiting = decisions.filter(state__in=[State.PENDING, State.SCHEDULED])
    for decision in waiting.select_for_update():
        try:
            changed = changed_since_proposal(decision, kind_of(decision).plan())
        except Invalid as gone:
            changed = [clause(gone.detail)]
        if changed:
            move(decision, State.STALE, note=_stale(changed).detail, actor=Principal.system())


def send_due() -> None:
    """Sends a task for each decision that is due, and each long one whose worker has died."""
    now = timezone.now()
    due = Q(state=State.SCHEDULED, scheduled_for__lte=now) | Q(state=State.APPLYING)
    decisions = Decision.objects.filter(due).exclude(resume_at__gt=now)
    for decision_id in decisions.values_list("id", flat=True):
        if locks.is_free(locks.Lock.DECISION, decision_id):
            jobs.enqueue("carry_out_decision", decision_id)


def carry_out(decision_id: UUID) -> None:
    """Applies it in the worker. A message that comes twice, early or too late does nothing."""
    with locks.session_lock(locks.Lock.DECISION, decision_id) as ours:
        if not ours:
            return
        try:
            _start_if_due(decision_id)
            if decision := Decision.objects.filter(id=decision_id, state=State.APPLYING).first():
                assert decision.decider
                outcome = kind_of(decision).apply(decision, decision.decider)
                with transaction.atomic():
                    _finish(decision, outcome, decision.decider)
        except Stale as stale:
            _end(decision_id, State.STALE, stale.detail)
        except Exception as error:
            if not (refusals.is_outage(error) and _pause(decision_id)):
                _end(decision_id, State.FAILED, _cause(decision_id, error))


def _pause(decision_id: UUID) -> bool:
    """Leaves it for `send_due` to send again, unless it has met too many outages already."""
    unended = Decision.objects.filter(id=decision_id, state__in=Decision.OPEN)
    if decision := unended.filter(outages__lt=MAX_OUTAGES).first():
        pause = min(timedelta(seconds=2**decision.outages), MAX_PAUSE)
        note = _("A server did not answer. Carbon will try again.")
        unended.update(outages=F("outages") + 1, resume_at=timezone.now() + pause, note=note)
    return decision is not None


def _cause(decision_id: UUID, error: Exception) -> str:
    if isinstance(error, refusals.Refusal | StorageError):
        return refusals.as_refusal(error).detail
    logger.error("Decision %s failed.", decision_id, exc_info=error)
    return _("{name}; see the worker's log.").format(name=type(error).__name__)


@transaction.atomic
def _start_if_due(decision_id: UUID) -> None:
    locks.transaction_lock(locks.Lock.DECISIONS)
    due = Decision.objects.filter(state=State.SCHEDULED, scheduled_for__lte=timezone.now())
    if decision := due.select_for_update().filter(id=decision_id).first():
        assert decision.decider
        if not decision.decider.is_owner:
            why = _("{decider}, who approved it, is no longer an owner.")
            raise Stale(why.format(decider=decision.decider))
        kind = kind_of(decision)
        _recheck(decision, kind)
        _start(decision, kind, decision.decider)


def _stale(changed: list[str]) -> Stale:
    why = _("The evidence has changed since the proposal: {changed}. Propose anew.")
    return Stale(why.format(changed=some_of(changed)))


def _recheck(decision: Decision, kind: Kind) -> Plan:
    if kind.touches_estate:
        interlock.before_write()
    try:
        kind.lock()
        plan = kind.plan()
    except Invalid as gone:  # Its params made sense when it was filed.
        raise _stale([clause(gone.detail)]) from None
    if changed := changed_since_proposal(decision, plan):
        raise _stale(changed)
    why = _("“{name}” fails. {detail}")
    if failures := [why.format(name=each.name, detail=each.detail) for each in plan.failed]:
        raise GuardFailed(join(" ", failures))
    return plan


def _start(decision: Decision, kind: Kind, actor: Principal) -> Decision:
    if kind.is_long():
        jobs.enqueue("carry_out_decision", decision.id)
        return move(decision, State.APPLYING, actor=actor)
    return _finish(decision, kind.apply(decision, actor), actor)


def _finish(decision: Decision, outcome: dict[str, object] | None, actor: Principal) -> Decision:
    decision.outcome, decision.applied_at = outcome or {}, timezone.now()
    queue(Census.Trigger.DECISION, actor)  # So that the findings catch up with the change.
    return move(decision, State.APPLIED, actor=actor)


@transaction.atomic
def _end(decision_id: UUID, state: Decision.State, note: str) -> None:
    unended = Decision.objects.select_for_update().filter(id=decision_id, state__in=Decision.OPEN)
    if decision := unended.first():
        move(decision, state, note=note, actor=Principal.system())
