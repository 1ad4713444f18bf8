"""Proposes, rejects, cancels and comments on a decision."""

from collections.abc import Callable, Container

from django.db import transaction
from django.utils import timezone

from governance.access import audit
from governance.access.privileges import require_operator, require_owner, require_role
from governance.decisions import bound_readers, withheld_filters
from governance.decisions.kind import Kind, kind_of
from governance.decisions.plan import Plan
from governance.i18n import as_json
from governance.models import Comment, Decision, Principal
from governance.notices import events
from governance.refusals import AlreadyDecided, Conflict, Invalid
from storage.messages import _

MAX_TEXT_LENGTH = 10_000
State = Decision.State


def preview(kind: Kind) -> Plan:
    """Returns the guards and preview that a proposal made now would have."""
    kind.validate_proposal()
    plan = kind.plan()
    if not plan.failed:
        return plan
    advice = _("It cannot be approved yet. {detail}").format(detail=plan.failed[0].detail)
    return Plan(guards=plan.guards, preview=plan.preview.rejected(advice))


def propose(
    kind: Kind,
    reason: str,
    *,
    plan: Callable[[Kind], Plan] = preview,
    undoes: Decision | None = None,
    notify: bool = True,
    actor: Principal,
) -> Decision:
    """Files it. A web request gives a `plan` that leaves heavy guards to the worker."""
    require_operator(actor, _("propose a decision"))
    _check_text(reason, "reason")
    withheld_filters.refuse_reference(kind.model_dump())
    planned = as_json(plan(kind).model_dump())
    decision = Decision(
        kind=kind.kind,
        params=kind.stored_params(),
        title=kind.title(),
        guards=planned["guards"],
        preview=planned["preview"],
        proposer=actor,
        undoes=undoes,
    )
    if bound_readers.is_bound(actor, decision):
        decision.params = withheld_filters.set_apart(decision.params)
    decision.reason = withheld_filters.redact(reason, decision, author=actor)
    with transaction.atomic():
        decision.save(force_insert=True)
        audit.record("proposed", decision, actor=actor)
        if notify:
            events.decision_waits(bound_readers.shown_to_anybody(decision))
    return decision


def inverse_of(decision: Decision) -> Kind:
    kind = kind_of(decision)
    if not (
        decision.state == State.APPLIED or (decision.state == State.FAILED and kind.undone_in_parts)
    ):
        why = _("Only an applied decision can be undone, and this one is {state}.")
        raise Conflict(why.format(state=_(decision.state)))
    if type(kind).inverse is Kind.inverse:
        raise Conflict(_("This kind of decision has no undo."))
    is_undone = decision.undone_by.filter(state=State.APPLIED).exists()
    if (kind.undone_in_parts or not is_undone) and (inverse := kind.inverse(decision)):
        return inverse
    if is_undone:
        raise Conflict(_("This decision has been undone already."))
    raise Conflict(_("Nothing that this decision changed is left to take back."))


def propose_undo(
    decision: Decision, reason: str, *, plan: Callable[[Kind], Plan] = preview, actor: Principal
) -> Decision:
    require_operator(actor, _("propose a decision"))
    return propose(inverse_of(decision), reason, plan=plan, undoes=decision, actor=actor)


@transaction.atomic
def reject(decision: Decision, note: str = "", *, actor: Principal) -> Decision:
    require_owner(actor, _("reject a decision"))
    decision = lock(decision, [State.PENDING])
    decision.decider, decision.decided_at = actor, timezone.now()
    note = withheld_filters.redact(note, decision, author=actor)
    return move(decision, State.REJECTED, note=note, actor=actor)


@transaction.atomic
def cancel(decision: Decision, note: str = "", *, actor: Principal) -> Decision:
    if actor != decision.proposer:
        require_owner(actor, _("cancel another's proposal"))
    decision = lock(decision, Decision.WAITING)
    note = withheld_filters.redact(note, decision, author=actor)
    return move(decision, State.CANCELLED, note=note, actor=actor)


def comment(decision: Decision, text: str, *, actor: Principal) -> Comment:
    require_role(actor, _("comment on a decision"))
    _check_text(text, "text")
    text = withheld_filters.redact(text, decision, author=actor)
    return Comment.objects.create(decision=decision, author=actor, text=text)


def lock(decision: Decision, expected: Container[str]) -> Decision:
    decision = Decision.objects.select_for_update(no_key=True).get(id=decision.id)
    require_state(decision, expected)
    return decision


def require_state(decision: Decision, expected: Container[str]) -> None:
    if decision.state not in expected:
        why = _("This decision is already {state}. Propose a new one.")
        raise AlreadyDecided(why.format(state=_(decision.state)))


def move(
    decision: Decision, state: Decision.State, *, note: str = "", actor: Principal
) -> Decision:
    decision.state, decision.note = state, note
    decision.save()
    if state not in Decision.OPEN:
        withheld_filters.forget(decision)
    if bound_readers.note_tells_of_rows(decision):
        note = ""  # Every role reads the audit log.
    detail = {"note": note, "waiver": decision.waiver, "scheduled_for": decision.scheduled_for}
    audit.record(state, decision, actor=actor, **{k: v for k, v in detail.items() if v})
    return decision


def _check_text(text: str, field: str) -> None:
    if not text.strip() or len(text) > MAX_TEXT_LENGTH:
        why = _("Write the {field}, in up to {limit:,} characters.")
        raise Invalid(why.format(field=_(field), limit=MAX_TEXT_LENGTH), field=field)
