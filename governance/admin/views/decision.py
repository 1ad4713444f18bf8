"""A decision's page, with its live guards, and the buttons that settle it."""

from django import forms
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRefresh
from django_stubs_ext import StrOrPromise

from governance.admin.decisions import label_of, propose_anew_url, why_not_approver
from governance.admin.shortcuts import Request, cleaned_post, fragment, render, succeed, why_refused
from governance.admin.timelines import timeline_of
from governance.admin.views.comparison import quarantined
from governance.admin.views.proposals import compared_for
from governance.decisions import (
    approval,
    bound_readers,
    guard_runs,
    proposals,
    staleness,
    withheld_filters,
)
from governance.decisions.kind import kind_of
from governance.i18n import translated
from governance.instants import InstantField
from governance.models import Decision
from governance.planning.kinds.run_plan import RunPlan

State = Decision.State

MAX_CHANGES = 500
APPROVED: dict[str, StrOrPromise] = {
    State.PENDING: _("Approved, if its guards pass."),
    State.SCHEDULED: _("Approved, and scheduled."),
}


class ApprovalForm(forms.Form):
    at = InstantField(required=False)


class NoteForm(forms.Form):
    note = forms.CharField(required=False, max_length=proposals.MAX_TEXT_LENGTH)


def show(request: Request, decision: str) -> HttpResponse:
    found = bound_readers.shown_to(request.user, recorded := _find(decision))
    if found.kind == RunPlan.kind:
        return redirect("console:plan-run", decision)
    is_open = found.state in Decision.OPEN
    changes = found.preview["changes"]
    listed = changes if request.GET.get("changes") == "all" else changes[:MAX_CHANGES]
    return render(
        request,
        "decisions/show",
        translated(found.title),
        decision=found,
        preview=found.preview | {"changes": listed},
        filter=withheld_filters.shown_to(request.user, found),
        unlisted=len(changes) - len(listed),
        is_open=is_open,
        kind_label=label_of(found.kind),
        compared=compared_for(request.user, kind_of(found)) if is_open else None,
        quarantine=quarantined(request.user, found.quarantined_rows.all()),
        timeline=timeline_of(found),
        why_no_undo=why_refused(proposals.inverse_of, recorded),
        undone_by=found.undone_by.order_by("proposed_at"),
        again=propose_anew_url(found),
    )


def live(request: Request, decision: str) -> HttpResponse:
    """Shows its guards or its progress. A page that shows another `state` is loaded again."""
    found = bound_readers.shown_to(request.user, recorded := _find(decision))
    if found.state not in Decision.OPEN or request.GET.get("state", found.state) != found.state:
        return HttpResponseClientRefresh()
    if "watch" in request.GET:
        return HttpResponse(status=204)
    if found.state == State.APPLYING:
        return fragment(request, "decisions/_applying", decision=found)
    run = guard_runs.latest_approval(found) if found.state == State.PENDING else None
    if run and run.finished_at is None:
        return fragment(request, "decisions/_approving", decision=found, run=run)
    guards, as_of = found.latest_guards or found.guards, found.guards_at or found.proposed_at
    if is_live := kind_of(found).may_run_for(request.user):
        if (plan := staleness.review(recorded)) is None:
            return HttpResponseClientRefresh()
        guards = [guard.model_dump() for guard in plan.guards]
        guards = bound_readers.open_guards(found, guards) if found.is_withheld else guards
    why_not = why_not_approver(request.user, found)
    waiver = "" if why_not else approval.waiver_for(found, request.user)
    waits = kind_of(found).waiting_period()
    as_proposed = {guard["name"]: guard for guard in found.guards}
    return fragment(
        request,
        "decisions/_live",
        decision=found,
        run=run,
        guards=[(guard, as_proposed.get(guard["name"])) for guard in guards],
        as_of=None if is_live else as_of,
        failed=is_live and not all(guard["passed"] for guard in guards),
        why_not=why_not,
        approve=_("Approve and start the wait") if waits else _("Approve and apply"),
        waiver=waiver and Decision.Waiver(waiver).label,
    )


@require_POST
def approve(request: Request, decision: str) -> HttpResponse:
    at = cleaned_post(request, ApprovalForm)["at"]
    approved = guard_runs.approve(_find(decision), at=at, wait=False, actor=request.user)
    message = APPROVED.get(approved.state, _("Approved."))
    return succeed(request, message, "console:decision", decision)


@require_POST
def reject(request: Request, decision: str) -> HttpResponse:
    proposals.reject(_find(decision), cleaned_post(request, NoteForm)["note"], actor=request.user)
    return succeed(request, _("Rejected. Nothing was changed."), "console:decision", decision)


@require_POST
def cancel(request: Request, decision: str) -> HttpResponse:
    proposals.cancel(_find(decision), cleaned_post(request, NoteForm)["note"], actor=request.user)
    return succeed(request, _("Cancelled. Nothing was changed."), "console:decision", decision)


@require_POST
def comment(request: Request, decision: str) -> HttpResponse:
    proposals.comment(_find(decision), cleaned_post(request, NoteForm)["note"], actor=request.user)
    return succeed(request, _("Comment added."), "console:decision", decision)


def _find(decision_id: str) -> Decision:
    return get_object_or_404(Decision.objects.select_related("proposer", "decider"), id=decision_id)
