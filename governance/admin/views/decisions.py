"""The inbox, and everything that is done to a decision once it is filed."""

from collections.abc import Iterable

from django import forms
from django.db.models import Case, F, QuerySet, When
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST
from django_filters import CharFilter, ChoiceFilter, FilterSet
from django_htmx.http import HttpResponseClientRefresh

from governance.access.privileges import require_owner
from governance.admin.exports import exported, named
from governance.admin.fields import choice_filter, plain, search_filter
from governance.admin.frame import Request, done, fragment, listing, objection, posted, render
from governance.admin.timelines import timeline_of
from governance.admin.titles import title_of
from governance.admin.views.comparison import compared_by, quarantined
from governance.admin.views.proposals import propose_url
from governance.decisions import approval, proposals
from governance.decisions.kind import KINDS, kind_of
from governance.instants import InstantField
from governance.models import Decision, Principal

State = Decision.State

MAX_CHANGES = 500
COLUMNS = named(
    "id",
    "title",
    "kind",
    "state",
    "reason",
    "proposer",
    "proposed_at",
    "decider",
    "decided_at",
    "scheduled_for",
    "applied_at",
    "note",
)


class DecisionFilters(FilterSet):
    q = search_filter("title", "kind")
    state = choice_filter(_("State"), State.values)
    kind = ChoiceFilter(label=_("Kind"), choices=lambda: plain(sorted(KINDS)), empty_label=_("any"))
    proposer = CharFilter("proposer__name", "icontains", label=_("Proposed by"))


class ApprovalForm(forms.Form):
    at = InstantField(required=False)


class NoteForm(forms.Form):
    note = forms.CharField(required=False, max_length=proposals.MAX_TEXT_LENGTH)


def why_not_approver(user: Principal, decision: Decision) -> str:
    return objection(require_owner, user, "approve a decision") or objection(
        approval.waiver_for, decision, user
    )


def waiting_for(user: Principal, decisions: Iterable[Decision]) -> list[Decision]:
    """Those that this user may approve. Asked once for all that are alike, as it takes a query."""
    answers: dict[tuple[bool, bool], bool] = {}

    def may_approve(decision: Decision) -> bool:
        alike = (decision.proposer_id == user.id, decision.harmless)
        if alike not in answers:
            answers[alike] = not why_not_approver(user, decision)
        return answers[alike]

    return [each for each in decisions if each.state == State.PENDING and may_approve(each)]


def without_plans(decisions: QuerySet[Decision]) -> QuerySet[Decision]:
    """For a list. A plan may name every dataset, and run to megabytes."""
    return decisions.defer("preview", "guards").annotate(  # type: ignore[no-redef]
        harmless=F("preview__harmless"), recommendation=F("preview__recommendation")
    )


def index(request: Request) -> HttpResponseBase:
    open_first = Case(When(state__in=Decision.OPEN, then=0), default=1)
    decisions = Decision.objects.select_related("proposer", "decider").order_by(
        open_first, "-proposed_at"
    )
    shown = listing(request, DecisionFilters, without_plans(decisions))
    waiting = waiting_for(request.user, shown["page"])
    return exported(request, shown, COLUMNS) or render(
        request, "decisions/index", _("Decisions"), waiting=waiting, **shown
    )


def show(request: Request, decision: str) -> HttpResponse:
    found = _find(decision)
    is_open = found.state in Decision.OPEN
    changes = found.preview["changes"]
    listed = changes if request.GET.get("changes") == "all" else changes[:MAX_CHANGES]
    return render(
        request,
        "decisions/show",
        title_of(found),
        decision=found,
        preview=found.preview | {"changes": listed},
        unlisted=len(changes) - len(listed),
        is_open=is_open,
        compared=compared_by(kind_of(found)) if is_open else None,
        quarantine=quarantined(request.user, found.quarantined_rows.all()),
        timeline=timeline_of(found),
        undoable=not objection(proposals.inverse_of, found),
        undone_by=found.undone_by.order_by("proposed_at"),
        again=_anew(found),
    )


def live(request: Request, decision: str) -> HttpResponse:
    """The guards and the evidence as they are now, and with them whether it can be approved."""
    found = _find(decision)
    if found.state == State.APPLYING:
        return fragment(request, "decisions/_applying", decision=found)
    if found.state not in Decision.OPEN:
        return HttpResponseClientRefresh()
    plan = kind_of(found).plan()
    why_not = why_not_approver(request.user, found)
    waiver = "" if why_not else approval.waiver_for(found, request.user)
    as_proposed = {guard["name"]: guard for guard in found.guards}
    return fragment(
        request,
        "decisions/_live",
        decision=found,
        guards=[(guard, as_proposed.get(guard.name)) for guard in plan.guards],
        failed=plan.failed,
        changed=approval.changed_since_proposal(found, plan),
        why_not=why_not,
        waiver=waiver and Decision.Waiver(waiver).label,
        again=_anew(found),
    )


@require_POST
def approve(request: Request, decision: str) -> HttpResponse:
    at = posted(request, ApprovalForm)["at"]
    approval.approve(_find(decision), at=at, actor=request.user)
    return done(
        request,
        _("Approved, and scheduled.") if at else _("Approved."),
        "console:decision",
        decision,
    )


@require_POST
def reject(request: Request, decision: str) -> HttpResponse:
    proposals.reject(_find(decision), posted(request, NoteForm)["note"], actor=request.user)
    return done(request, _("Rejected. Nothing was changed."), "console:decision", decision)


@require_POST
def cancel(request: Request, decision: str) -> HttpResponse:
    proposals.cancel(_find(decision), posted(request, NoteForm)["note"], actor=request.user)
    return done(request, _("Cancelled. Nothing was changed."), "console:decision", decision)


@require_POST
def comment(request: Request, decision: str) -> HttpResponse:
    proposals.comment(_find(decision), posted(request, NoteForm)["note"], actor=request.user)
    return done(request, _("Comment added."), "console:decision", decision)


def _find(decision_id: str) -> Decision:
    return get_object_or_404(Decision.objects.select_related("proposer", "decider"), id=decision_id)


def _anew(decision: Decision) -> str:
    if decision.undoes_id:
        return reverse("console:undo", args=[decision.undoes_id])
    return propose_url(decision.kind, **decision.params)
