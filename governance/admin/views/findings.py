"""What censuses have found, the evidence from each plane, and what to do about it."""

from dataclasses import dataclass
from datetime import timedelta
from hashlib import sha256
from typing import Any

from django import forms
from django.db import transaction
from django.db.models import Count, QuerySet
from django.http import Http404, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST
from django_filters import FilterSet

from governance.access.privileges import require_owner, visible_findings
from governance.admin.exports import exported, named
from governance.admin.fields import (
    choice_filter,
    dataset_filter,
    identifier_filter,
    prose,
    search_filter,
    tenant_filter,
)
from governance.admin.frame import (
    Request,
    bound,
    done,
    form_page,
    listing,
    objection,
    render,
    submit,
)
from governance.admin.remedies import gathered, offers_for
from governance.admin.timelines import timeline_of
from governance.census import findings
from governance.census.acceptances import fingerprint_of
from governance.census.checks import CHECKS
from governance.instants import InstantField
from governance.models import Census, Finding, Severity
from governance.refusals import Conflict

PLANES = ("index", "catalog", "bucket")
COLUMNS = named(
    "id",
    "severity",
    "kind",
    "subject",
    "summary",
    "state",
    "first_seen",
    "last_seen",
    "closed_at",
    "accepted_until",
    "accepted_reason",
    "evidence",
    tenant="workspace.slug",
)
WITH_COMPARISON = {"stranded-rows", "leftover-rows"}
MAX_AT_ONCE = 1000


class FindingFilters(FilterSet):
    q = search_filter("subject", "kind")
    kind = identifier_filter(_("Kind"), sorted(CHECKS))
    state = choice_filter(_("State"), Finding.State.values)
    severity = choice_filter(_("Severity"), reversed(Severity.values))
    tenant = tenant_filter("workspace")
    dataset = dataset_filter()


class AcceptanceForm(forms.Form):
    reason = prose(_("Why it can be lived with"), max_length=10_000)
    until = InstantField(
        label=_("Until (UTC)"),
        widget=forms.DateTimeInput({"type": "date"}, "%Y-%m-%d"),
        initial=lambda: timezone.now() + timedelta(days=30),
    )


class FindingAcceptanceForm(AcceptanceForm):
    fingerprint = forms.CharField(widget=forms.HiddenInput, required=False)


class KindAcceptanceForm(AcceptanceForm):
    shown = forms.CharField(widget=forms.HiddenInput)


@dataclass(frozen=True)
class Fact:
    name: str
    # For each plane, a list of its one value, or an empty one where it has nothing to say.
    said: list[list[Any]]

    @property
    def differs(self) -> bool:
        values = [value for plane in self.said for value in plane]
        return any(value != values[0] for value in values)


def aligned(evidence: dict[str, dict[str, Any]]) -> list[Fact]:
    planes = [evidence.get(plane, {}) for plane in PLANES]
    names = dict.fromkeys(name for plane in planes for name in plane)
    return [
        Fact(name, [[plane[name]] if name in plane else [] for plane in planes]) for name in names
    ]


def index(request: Request) -> HttpResponseBase:
    found = visible_findings(request.user).select_related("workspace").worst_first()
    shown = listing(request, FindingFilters, found, state=Finding.State.OPEN)
    if file := exported(request, shown, COLUMNS):
        return file
    kind = request.GET.get("kind", "")
    alike = _open(request, kind) if kind in CHECKS else Finding.objects.none()
    total = alike.count()
    counted = shown["page"].paginator.rows.values_list("kind", "severity")
    return render(
        request,
        "findings/index",
        _("Findings"),
        check=CHECKS.get(kind),
        alike=total,
        acceptable=total <= MAX_AT_ONCE,
        offers=offers_for(kind, list(alike[:MAX_AT_ONCE]), total),
        kinds=sorted(
            counted.order_by().annotate(n=Count("*")),
            key=lambda row: (Severity.worst_first(row[1]), row[0]),
        ),
        census=Census.objects.measured().first(),
        **shown,
    )


def show(request: Request, finding: str) -> HttpResponse:
    found = _find(request, finding)
    unclosed = found.state != Finding.State.CLOSED
    remedy = next(iter(gathered([found])), None) if unclosed else None
    return render(
        request,
        "findings/show",
        found,
        finding=found,
        check=CHECKS.get(found.kind),
        facts=aligned(found.evidence),
        remedy=remedy and remedy.url,
        decision=remedy and remedy.decision,
        compared=found.dataset_id if unclosed and found.kind in WITH_COMPARISON else None,
        timeline=timeline_of(found),
    )


def accept(request: Request, finding: str) -> HttpResponse:
    found = _find(request, finding)

    def act(**terms: Any) -> HttpResponse:
        findings.accept(found, **terms, actor=request.user)
        return done(request, _("Accepted."), "console:finding", finding)

    return form_page(
        request,
        bound(request, FindingAcceptanceForm, initial={"fingerprint": fingerprint_of(found)}),
        act,
        _("Accept %(finding)s") % {"finding": found},
        purpose=_("It leaves the overview until the date that you give. A guard still counts it."),
        button=_("Accept"),
        why_not=objection(require_owner, request.user, "accept a finding"),
    )


def accept_kind(request: Request, check: str) -> HttpResponse:
    if check not in CHECKS:
        raise Http404
    alike = list(_open(request, check)[: MAX_AT_ONCE + 1])
    if len(alike) > MAX_AT_ONCE:
        raise Conflict(
            _("Over %d are open, too many to accept at once. Mend them, or accept each.")
            % MAX_AT_ONCE
        )
    digest = sha256("".join(sorted(map(fingerprint_of, alike))).encode()).hexdigest()

    @transaction.atomic
    def act(shown: str, **terms: Any) -> HttpResponse:
        if shown != digest:
            raise Conflict(str(_("These are no longer the findings that you saw. Open it again.")))
        for each in alike:
            findings.accept(each, **terms, actor=request.user)
        return done(request, _("Accepted %d.") % len(alike), "console:findings")

    form = bound(request, KindAcceptanceForm, initial={"shown": digest})
    return submit(form, act) or render(
        request,
        "findings/accept_kind",
        _("Accept every open %(kind)s") % {"kind": check},
        form=form,
        check=CHECKS[check],
        findings=alike,
        purpose=_(
            "They leave the overview until the date that you give. A guard still counts them, "
            "and one that is found later is open."
        ),
        button=_("Accept"),
        why_not=objection(require_owner, request.user, "accept a finding")
        or ("" if alike else _("None is open.")),
    )


@require_POST
def withdraw(request: Request, finding: str) -> HttpResponse:
    findings.withdraw_acceptance(_find(request, finding), actor=request.user)
    return done(request, _("The acceptance is withdrawn."), "console:finding", finding)


def _open(request: Request, kind: str) -> QuerySet[Finding]:
    alike = visible_findings(request.user).filter(kind=kind, state=Finding.State.OPEN)
    return alike.select_related("workspace").worst_first()


def _find(request: Request, finding_id: str) -> Finding:
    return get_object_or_404(visible_findings(request.user), id=finding_id)
