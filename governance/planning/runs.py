"""Takes the steps of an approved plan in turn, and stops it at the first surprise.

Each step is a decision of its own, proposed and approved in the names of those who proposed and
approved the plan. All progress is in rows, so any worker can go on from where another died.
"""

import logging
from contextlib import suppress
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from governance import jobs, locks, refusals
from governance.access import audit
from governance.access.privileges import require_owner
from governance.decisions import approval, proposals
from governance.decisions.kind import Kind, parse
from governance.decisions.plan import ForecastStep, Preview, some_of
from governance.models import Census, Decision, PlanRun, PlanStep, Principal
from governance.planning import waits
from governance.planning.surprises import surprises
from governance.refusals import AlreadyDecided, GuardFailed, Refusal, Stale
from storage.errors import StorageError
from storage.messages import _

logger = logging.getLogger(__name__)

State = PlanRun.State


def running() -> QuerySet[PlanRun]:
    return PlanRun.objects.filter(state=State.RUNNING)


def start(decision: Decision) -> None:
    run = PlanRun.objects.create(decision=decision)
    numbers = range(1, len(decision.params["steps"]) + 1)
    PlanStep.objects.bulk_create(PlanStep(run=run, number=number) for number in numbers)
    jobs.enqueue("advance_plan", run.pk)


@transaction.atomic
def cancel(run: PlanRun, *, actor: Principal) -> None:
    """No further step starts. What is applied stays, and a canary goes on with real traffic."""
    if actor != run.decision.proposer:
        require_owner(actor, _("cancel another's plan"))
    if not _end(run.pk, State.CANCELLED, _("Cancelled by {who}.").format(who=actor), actor):
        raise AlreadyDecided(_("This plan has ended already."))
    run.refresh_from_db()


def send_running() -> None:
    for run_id in running().values_list("pk", flat=True):
        if locks.is_free(locks.Lock.PLAN, run_id):
            jobs.enqueue("advance_plan", run_id)


def advance(run_id: UUID) -> None:
    """Takes steps until one has to wait. `send_running` then sends this again."""
    with locks.session_lock(locks.Lock.PLAN, run_id) as ours:
        run = running().filter(pk=run_id)
        if not ours or not run.exists():
            return
        try:
            if why := _take_steps(run_id):
                run.update(note=why)
            else:
                _end(run_id, State.DONE, "", Principal.system())
        except Exception as error:
            if refusals.is_outage(error):
                run.update(note=_("A server did not answer. Carbon will try again."))
            else:
                _end(run_id, State.STOPPED, _cause(run_id, error), Principal.system())


def _take_steps(run_id: UUID) -> str:
    """Returns why it has to wait, or "" once every step is done and a census has seen that."""
    steps, turn = PlanStep.objects.filter(run=run_id), jobs.Turn()
    while step := steps.filter(finished_at=None, run__state=State.RUNNING).first():
        if turn.is_over:
            return _("Waiting for the worker")
        if step.started_at is None:
            step.started_at = timezone.now()
            step.save(update_fields=["started_at"])
            running().filter(pk=run_id).update(note="")
        if why := _take(step):
            return why
        steps.filter(id=step.id).update(finished_at=timezone.now())
    ended = steps.latest("number").finished_at
    return waits.for_census(Census.Trigger.DECISION, ended, Principal.system()) if ended else ""


def _take(step: PlanStep) -> str:
    plan = step.run.decision
    assert plan.decider
    assert step.started_at
    if step.decision is None:
        _require_approver(plan.decider)
        kind = parse(**plan.params["steps"][step.number - 1])
        if why := waits.for_evidence(kind, step.started_at, plan.decider):
            return why
        step.decision = _propose(step, kind)
    if step.decision.state == Decision.State.PENDING:
        _require_as_reviewed(step.decision, ForecastStep(**plan.preview["steps"][step.number - 1]))
        with suppress(AlreadyDecided):  # An owner was quicker.
            approval.approve(step.decision, actor=plan.decider)
        step.decision.refresh_from_db()
    if step.decision.state in Decision.OPEN:
        return step.decision.note or _("The worker is applying it.")
    if step.decision.state != Decision.State.APPLIED:
        why = _("Its decision ended as {state}. {note}")
        raise Stale(why.format(state=_(step.decision.state), note=step.decision.note))
    return waits.for_canary(step.decision, plan.decider)


def _require_approver(decider: Principal) -> None:
    if not decider.is_owner:
        raise Stale(_("{decider}, who approved it, is no longer an owner.").format(decider=decider))


def _propose(step: PlanStep, kind: Kind) -> Decision:
    plan, previewed = step.run.decision, proposals.preview(kind)
    with transaction.atomic():
        if not running().filter(pk=plan.pk).select_for_update():
            raise AlreadyDecided(_("This plan has ended already."))
        decision = proposals.propose(
            kind, plan.reason, plan=lambda _kind: previewed, notify=False, actor=plan.proposer
        )
        PlanStep.objects.filter(id=step.id).update(decision=decision)
        carbon = Principal.system()
        audit.record("plan-stepped", plan, actor=carbon, step=step.number, decision=decision.id)
    return decision


def _require_as_reviewed(decision: Decision, reviewed: ForecastStep) -> None:
    for guard in decision.guards:
        if not guard["passed"]:
            raise GuardFailed(_("“{name}” fails. {detail}").format(**guard))
    if unexpected := surprises(reviewed, Preview(**decision.preview)):
        why = _("It is no longer what was approved: {changed}.")
        raise Stale(why.format(changed=some_of(unexpected)))


def _cause(run_id: UUID, error: Exception) -> str:
    if isinstance(error, Refusal | StorageError):
        return refusals.as_refusal(error).detail
    logger.error("Plan %s failed.", run_id, exc_info=error)
    return _("{name}; see the worker's log.").format(name=type(error).__name__)


@transaction.atomic
def _end(run_id: UUID, state: PlanRun.State, note: str, actor: Principal) -> bool:
    """Returns whether it was still running. A step that is filed and not started ends with it."""
    if not running().filter(pk=run_id).update(state=state, note=note, finished_at=timezone.now()):
        return False
    unstarted = Decision.objects.filter(step__run=run_id, state__in=Decision.WAITING)
    for decision in unstarted.select_for_update(of=["self"], no_key=True):
        ending = Decision.State.CANCELLED if state == State.CANCELLED else Decision.State.STALE
        proposals.move(decision, ending, note=note, actor=actor)
    detail = {"note": note} if state == State.STOPPED else {}
    audit.record(f"plan-{state}", Decision.objects.get(id=run_id), actor=actor, **detail)
    return True
