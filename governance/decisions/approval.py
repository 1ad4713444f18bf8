"""Approves a decision, checks its guards again, and applies it once."""

import logging
from collections.abc import Callable
from contextlib import nullcontext, suppress
from datetime import datetime, timedelta
from uuid import UUID

from django.db import transaction
from django.db.models import F, Q
from django.utils import timezone

from governance import jobs, locks, refusals
from governance.access.principals import active_owners
from governance.access.privileges import require_owner
from governance.census.runs import queue
from governance.decisions import progress, staleness, targets
from governance.decisions.kind import Kind, kind_of
from governance.decisions.plan import Plan
from governance.decisions.proposals import lock, move, require_state
from governance.decisions.targets import TargetBusy
from governance.models import Census, Decision, Principal
from governance.refusals import AlreadyDecided, Conflict, GuardFailed, Invalid, SelfApproval, Stale
from storage import interlock
from storage.errors import StorageError
from storage.messages import _, clause, join

logger = logging.getLogger(__name__)

State = Decision.State

# Together, about an hour of waiting.
MAX_OUTAGES = 20
MAX_PAUSE = timedelta(minutes=5)
BUSY_PAUSE = timedelta(seconds=3)
BUSY = _("Other work is using what it changes. It goes on as soon as that has ended.")


def approve(decision: Decision, *, at: datetime | None = None, actor: Principal) -> Decision:
    """Applies it now, or schedules it: for `at`, or for as soon as a busy target is free."""
    check_approval(decision, at, actor)
    kind = kind_of(decision)
    if wait := kind.waiting_period():
        at = max(at or timezone.now(), timezone.now() + wait)
    try:
        if at is None:
            with suppress(TargetBusy):
                return _start(decision, kind, lambda plan: _sign(decision, plan, actor), actor)
        plan = _recheck(decision, kind)
        with transaction.atomic():
            if wait:
                _refuse_second(decision)
            signed = _sign(decision, plan, actor)
            signed.scheduled_for = at or timezone.now()
            return move(signed, State.SCHEDULED, note="" if at else BUSY, actor=actor)
    except Stale as stale:
        with transaction.atomic():
            move(_lock_pending(decision), State.STALE, note=stale.detail, actor=actor)
        raise
    except GuardFailed:
        _require_pending(decision)  # Another owner's approval may be why it fails.
        raise


def check_approval(decision: Decision, at: datetime | None, actor: Principal) -> None:
    """Refuses an approval that no run of the guards could allow."""
    require_owner(actor, _("approve a decision"))
    if at and at <= timezone.now():
        raise Invalid(_("Schedule it for a time in the future."), field="at")
    _require_pending(decision)
    waiver_for(decision, actor)


def waiver_for(decision: Decision, approver: Principal) -> str:
    """Why the approver needs no second owner; empty if they are the second."""
    if approver != decision.proposer:
        return ""
    if not active_owners().exclude(id=approver.id).exists():
        return Decision.Waiver.ONLY_OWNER
    if decision.harmless:
        return Decision.Waiver.HARMLESS
    raise SelfApproval(_("You proposed this decision, so another owner must approve it."))


def send_due() -> None:
    """Sends a task for each decision that is due, and each long one whose worker has died."""
    now = timezone.now()
    due = Q(state=State.SCHEDULED, scheduled_for__lte=now) | Q(state=State.APPLYING)
    decisions = Decision.objects.filter(due).exclude(resume_at__gt=now)
    for decision_id in decisions.values_list("id", flat=True):
        if locks.is_free(locks.Lock.DECISION, decision_id):
            jobs.enqueue("carry_out_decision", decision_id)


def carry_out(decision_id: UUID, *, in_turns: bool = False) -> None:
    """Applies it in the worker. A message that comes twice, early or too late does nothing.

    `in_turns`, it stops between two steps when other work waits, and goes to the back of the queue.
    """
    try:
        with locks.session_lock(locks.Lock.DECISION, decision_id) as ours:
            if ours:
                _carry_out(decision_id, in_turns=in_turns)
    except progress.TurnOver:
        jobs.enqueue_once("carry_out_decision", decision_id)


def _carry_out(decision_id: UUID, *, in_turns: bool) -> None:
    try:
        _start_if_due(decision_id)
        if decision := Decision.objects.filter(id=decision_id, state=State.APPLYING).first():
            assert decision.decider
            Decision.objects.filter(id=decision_id, note=BUSY).update(note="")
            with progress.one_turn(decision) if in_turns else nullcontext():
                outcome = kind_of(decision).apply(decision, decision.decider)
            with transaction.atomic():
                _finish(decision, outcome, decision.decider)
    except progress.TurnOver:
        raise
    except TargetBusy:
        unended = Decision.objects.filter(id=decision_id, state__in=Decision.OPEN)
        unended.update(resume_at=timezone.now() + BUSY_PAUSE, note=BUSY)
    except Stale as stale:
        _end(decision_id, State.STALE, stale.detail)
    except Exception as error:
        if not (refusals.is_outage(error) and _pause(decision_id)):
            _end(decision_id, State.FAILED, _cause(decision_id, error))


def _pause(decision_id: UUID) -> bool:
    """Leaves it for `send_due` to send again, unless it has met too many outages already."""
    unended = Decision.objects.filter(id=decision_id, state__in=Decision.OPEN)
    if decision := unended.filter(outages__lt=MAX_OUTAGES).first():
        until = timezone.now() + min(timedelta(seconds=2**decision.outages), MAX_PAUSE)
        note = _("A server did not answer. Carbon will try again at {at:%H:%M:%S} UTC.")
        unended.update(outages=F("outages") + 1, resume_at=until, note=note.format(at=until))
    return decision is not None


def _cause(decision_id: UUID, error: Exception) -> str:
    if isinstance(error, refusals.Refusal | StorageError):
        return refusals.as_refusal(error).detail
    logger.error("Decision %s failed.", decision_id, exc_info=error)
    return _("{name}; see the worker's log.").format(name=type(error).__name__)


def _start_if_due(decision_id: UUID) -> None:
    due = Decision.objects.filter(state=State.SCHEDULED, scheduled_for__lte=timezone.now())
    if decision := due.filter(id=decision_id).first():
        assert decision.decider
        if not decision.decider.is_owner:
            why = _("{decider}, who approved it, is no longer an owner.")
            raise Stale(why.format(decider=decision.decider))
        with suppress(AlreadyDecided):  # It was cancelled while its guards ran.
            kind = kind_of(decision)
            _start(decision, kind, lambda plan: lock(decision, [State.SCHEDULED]), decision.decider)


@transaction.atomic
def _start(
    decision: Decision, kind: Kind, claim: Callable[[Plan], Decision], actor: Principal
) -> Decision:
    """Runs the guards with the target locked, and applies it or leaves it to the worker.

    `claim` locks the decision itself, but after the guards, so that it can be cancelled meanwhile.
    """
    with targets.locked(kind.targets()):
        is_long = kind.is_long()
        decision = claim(_recheck(decision, kind, locking=not is_long))
        if is_long:
            jobs.enqueue("carry_out_decision", decision.id)
            return move(decision, State.APPLYING, actor=actor)
        outcome = kind.apply(decision, actor)
    return _finish(decision, outcome, actor)


def _recheck(decision: Decision, kind: Kind, *, locking: bool = False) -> Plan:
    if kind.touches_estate:
        interlock.before_write()
    try:
        if locking:
            kind.lock()
    except Invalid as gone:
        raise staleness.stale_for([clause(gone.detail)]) from None
    plan = staleness.plan_unless_stale(decision, kind)
    why = _("“{name}” fails. {detail}")
    if failures := [why.format(name=each.name, detail=each.detail) for each in plan.failed]:
        raise GuardFailed(join(" ", failures))
    return plan


def _refuse_second(decision: Decision) -> None:
    """Refuses a change that is approved already: cancelling one of two would not stop it."""
    twins = Decision.objects.filter(kind=decision.kind, params=decision.params)
    for each in twins.filter(state__in=Decision.OPEN).order_by("id").select_for_update(no_key=True):
        if each != decision and each.state != State.PENDING:
            why = _(
                "The same change is already approved for {at:%Y-%m-%d %H:%M} UTC, as the decision "
                "{id}. Reject this one, or cancel that one first."
            )
            raise Conflict(why.format(at=each.scheduled_for, id=each.id))


def _sign(decision: Decision, plan: Plan, actor: Principal) -> Decision:
    """Locks it and names its approver, who may have lost that role while the guards ran."""
    decision = _lock_pending(decision)
    require_owner(Principal.objects.get(id=actor.id), _("approve a decision"))
    decision.waiver = waiver_for(decision, actor)
    if decision.waiver == Decision.Waiver.HARMLESS and not plan.preview.harmless:
        raise SelfApproval(_("This would now expose something. Ask another owner."))
    decision.decider, decision.decided_at = actor, timezone.now()
    return decision


def _lock_pending(decision: Decision) -> Decision:
    decision = lock(decision, State.values)
    _require_pending(decision)
    return decision


def _require_pending(decision: Decision) -> None:
    """One that went stale by itself is refused as it would have been by this approval."""
    now = Decision.objects.only("state", "note").get(id=decision.id)
    if now.state == State.STALE:
        raise Stale(now.note)
    require_state(now, [State.PENDING])


def _finish(decision: Decision, outcome: dict[str, object] | None, actor: Principal) -> Decision:
    decision.outcome, decision.applied_at = outcome or {}, timezone.now()
    move(decision, State.APPLIED, note=decision.outcome.pop("note", ""), actor=actor)
    staleness.expire_twins(decision)
    queue(Census.Trigger.DECISION, actor)  # So that the findings catch up with the change.
    return decision


@transaction.atomic
def _end(decision_id: UUID, state: Decision.State, note: str) -> None:
    unended = Decision.objects.select_for_update().filter(id=decision_id, state__in=Decision.OPEN)
    if decision := unended.first():
        move(decision, state, note=note, actor=Principal.system())
        queue(Census.Trigger.DECISION, Principal.system())  # It may have done some of its work.
