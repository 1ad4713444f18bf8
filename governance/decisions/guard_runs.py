"""Previews and approves for a web request, which leaves heavy guards to the worker.

The worker calls the same functions, and keeps their plan or refusal in a `GuardRun`. Those rows are
written on the `journal` connection, since the request may be in a transaction of its own.
"""

import logging
import time
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db.models import F, QuerySet
from django.utils import timezone

from governance import jobs, locks, refusals
from governance.access.privileges import require_operator
from governance.access.shares import release_connections
from governance.decisions import approval, bound_readers, progress, proposals, withheld_filters
from governance.decisions.kind import Kind, kind_of, parse
from governance.decisions.plan import Plan
from governance.i18n import as_json
from governance.models import Clock, Decision, GuardRun, Principal
from governance.refusals import GuardsUnfinished, Refusal
from storage.errors import StorageError
from storage.messages import _

logger = logging.getLogger(__name__)

# How long a request waits for a worker to take the run up. It then waits as long as that works.
MAX_QUEUED_SECONDS = 60
POLL_SECONDS = 0.1
MAX_ATTEMPTS = 2
SEEN_FOR = timedelta(minutes=15)
KEPT_FOR = timedelta(hours=1)


def runs() -> QuerySet[GuardRun]:
    return GuardRun.objects.using("journal")


def plan_for(kind: Kind, *, actor: Principal) -> Plan:
    """Returns the plan that a proposal made now would have, however long that takes."""
    require_operator(actor, _("propose a decision"))
    if not kind.is_heavy():
        return proposals.preview(kind)
    return plan_of(_wait(start_preview(kind, actor=actor)))


def plan_seen(kind: Kind, *, actor: Principal) -> Plan:
    """As `plan_for`, but heavy guards that have just run for a page's preview do not run again."""
    run = latest_preview(kind) if kind.is_heavy() else None
    if run is None or (run.finished_at and run.finished_at < timezone.now() - SEEN_FOR):
        return plan_for(kind, actor=actor)
    return plan_of(run)


def start_preview(kind: Kind, *, actor: Principal) -> GuardRun:
    """Queues a run, or returns the like one that has yet to start."""
    require_operator(actor, _("run these guards"))
    return _start(kind, actor, decision_id=None)


def latest_preview(kind: Kind) -> GuardRun | None:
    alike = runs().filter(kind=kind.kind, params=kind.stored_params(), decision=None)
    return alike.order_by("-requested_at").first()


def plan_of(run: GuardRun) -> Plan:
    """Returns what a preview found, or raises its refusal."""
    if run.finished_at is None:
        raise GuardsUnfinished(_("The guards are still running. Wait for the preview."))
    _raise_refusal(run)
    return Plan.model_validate(run.plan)


def approve(
    decision: Decision, *, at: datetime | None = None, wait: bool = True, actor: Principal
) -> Decision:
    """As `approval.approve`. Without `wait`, one that is left to the worker is still pending."""
    with bound_readers.without_causes(actor, decision):
        approval.check_approval(decision, at, actor)
        kind = kind_of(decision)
        if not kind.is_heavy():
            return approval.approve(decision, at=at, actor=actor)
        # One that has started is joined: it holds the target, and its verdict is this one's too.
        started = runs().filter(decision=decision.id, requester=actor.id, at=at, finished_at=None)
        run = started.first() or _start(kind, actor, decision_id=decision.id, at=at)
        if wait:
            _raise_refusal(_wait(run))
    return Decision.objects.get(id=decision.id)


def latest_approval(decision: Decision) -> GuardRun | None:
    run = decision.guard_runs.select_related("requester").order_by("-requested_at").first()
    if run and decision.is_withheld:
        run.done = run.total = 0
        run.refusal = run.refusal and {"detail": bound_readers.CAUSE_WITHHELD}
    return run


def send_due() -> None:
    """Sends each run whose message or worker was lost, and deletes the old ones."""
    runs().filter(finished_at__lt=timezone.now() - KEPT_FOR).delete()
    withheld_filters.forget_unused()
    for run_id in runs().filter(finished_at=None).values_list("id", flat=True):
        if locks.is_free(locks.Lock.DECISION, run_id):
            jobs.enqueue_once("run_guards", run_id)


def carry_out(run_id: UUID) -> None:
    """Runs the guards in the worker. A message that comes twice or too late does nothing."""
    unfinished = runs().filter(id=run_id, finished_at=None)
    with locks.session_lock(locks.Lock.DECISION, run_id) as ours:
        if not (ours and unfinished.update(attempts=F("attempts") + 1)):
            return
        try:
            result = {"plan": _run(GuardRun.objects.get(id=run_id))}
        except Exception as error:
            refusal = _as_refusal(error)
            said = {"code": refusal.code, "detail": refusal.detail, "fields": refusal.fields}
            result = {"refusal": said}
        unfinished.update(**result, finished_at=Clock())


def _run(run: GuardRun) -> Any:
    if run.attempts > MAX_ATTEMPTS:
        raise GuardsUnfinished(_("The worker died each time that it ran the guards."))
    with progress.reporting_to(run):
        if run.decision is None:
            return as_json(proposals.preview(parse(run.kind, run.params)).model_dump())
        # A worker that died may have got as far as the approval.
        if not (run.attempts > 1 and run.decision.decider == run.requester):
            approval.approve(run.decision, at=run.at, actor=run.requester)
        return None


def _start(kind: Kind, actor: Principal, **what: Any) -> GuardRun:
    what |= {"kind": kind.kind, "params": kind.stored_params(), "requester_id": actor.id}
    run = runs().filter(**what, attempts=0).first() or runs().create(**what)
    jobs.enqueue("run_guards", run.id)
    return run


def _wait(run: GuardRun) -> GuardRun:
    own, deadline = runs().filter(id=run.id), time.monotonic() + MAX_QUEUED_SECONDS
    unfinished = own.filter(finished_at=None)
    while unfinished.exists():
        release_connections()
        time.sleep(POLL_SECONDS)
        if time.monotonic() > deadline:
            deadline += MAX_QUEUED_SECONDS
            with locks.session_lock(locks.Lock.DECISION, run.id) as is_idle:
                if is_idle:
                    unfinished.delete()
    if finished := own.first():
        return finished
    why = _("No worker took up the guards, so nothing was done. See that one is running.")
    raise GuardsUnfinished(why)


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal | StorageError):
        return refusals.as_refusal(error)
    logger.error("A run of guards failed.", exc_info=error)
    return GuardsUnfinished(_("{name}; see the worker's log.").format(name=type(error).__name__))


def _raise_refusal(run: GuardRun) -> None:
    if said := run.refusal:
        by_code = {getattr(each, "code", None): each for each in Refusal.__subclasses__()}
        refusal = by_code.get(said["code"], GuardsUnfinished)(said["detail"])
        refusal.fields = said["fields"]
        raise refusal
