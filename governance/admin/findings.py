"""The list of findings, a finding's page, and accepting findings for a time."""

from dataclasses import dataclass
from datetime import timedelta
from hashlib import sha256
from typing import Any

from django import forms
from django.contrib import admin
from django.db import transaction
from django.db.models import Count, QuerySet
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils import timezone
from django.utils.functional import lazy
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from governance.access.privileges import require_owner, visible_findings
from governance.admin.base import ConsoleChangeList, ReadOnlyAdmin
from governance.admin.columns import column, csv_columns, display, template_column
from governance.admin.filters import DatasetFilter, choice_filter, tenant_filter
from governance.admin.forms import textarea_field, translated_choices
from governance.admin.remedies import MAX_AT_ONCE, offers_for, url_of
from governance.admin.shortcuts import Request, form_page, render, succeed, why_refused
from governance.admin.site import site
from governance.admin.timelines import timeline_of
from governance.census import findings
from governance.census.acceptances import fingerprint_of
from governance.census.checks import CHECKS
from governance.instants import InstantField
from governance.models import Census, Finding, Severity
from governance.models.census import RANK, WORST_FIRST
from governance.planning.remedies import gathered
from governance.refusals import Conflict
from governance.templatetags.console import ago, badge, finding_kind, finding_name, finding_title

PLANES = ("index", "catalog", "bucket")
WITH_COMPARISON = {"stranded-rows", "leftover-rows"}


@admin.register(Finding, site=site)
class FindingAdmin(ReadOnlyAdmin):
    title = _("Findings")
    list_display = (
        display(_("Severity"), ordering=RANK)(lambda finding: badge(finding.severity)),
        column(_("Kind"), "kind", finding_kind, "kind", sortable=True),
        template_column(_("Subject"), "finding/subject", "name", "subject"),
        column(_("Tenant"), "workspace__slug", sortable=True),
        column(_("State"), "state", badge),
        column(_("First seen"), "first_seen", ago, "quiet", sortable=True),
    )
    list_filter = (
        choice_filter("kind", _("Kind"), [(k, lazy(finding_title, str)(k)) for k in CHECKS]),
        "state",
        choice_filter("severity", _("Severity"), translated_choices(reversed(Severity))),
        tenant_filter("workspace"),
        DatasetFilter,
    )
    default_filters = {"state": Finding.State.OPEN}
    list_select_related = ("workspace",)
    search_fields = ("subject", "kind")
    ordering = WORST_FIRST
    actions = ("propose_remedies",)
    csv_columns = csv_columns(
        *("id", "severity", "kind", "subject", "summary", "state", "first_seen", "last_seen"),
        *("closed_at", "accepted_until", "accepted_reason", "evidence"),
        tenant="workspace__slug",
    )

    def get_queryset(self, request: Request) -> QuerySet[Finding]:
        return visible_findings(request.user)

    def get_list_context(self, request: Request, changelist: ConsoleChangeList) -> dict[str, Any]:
        kind, tenant = request.GET.get("kind", ""), request.GET.get("tenant", "")
        alike = _open(request, kind) if kind in CHECKS else Finding.objects.none()
        total = alike.count()
        return {
            "check": CHECKS.get(kind),
            "alike": total,
            "acceptable": total <= MAX_AT_ONCE,
            "offers": offers_for(kind, list(alike[:MAX_AT_ONCE]), total, narrowed=bool(tenant)),
            "tenant": tenant,
            "kinds": count_by_kind(changelist.queryset),
            "census": Census.objects.measured().first(),
        }

    def is_selectable(self, row: Finding) -> bool:
        return row.state != Finding.State.CLOSED

    @admin.action(description=_("Fix the selected"))
    def propose_remedies(self, request: Request, selected: QuerySet[Finding]) -> HttpResponse:
        return redirect(reverse("console:fix", query=[("finding", each.id) for each in selected]))


def count_by_kind(found: QuerySet[Finding]) -> list[tuple[str, str, int]]:
    """Each kind with its severity and its count, worst first."""
    counted = found.order_by().values_list("kind", "severity").annotate(n=Count("*"))
    return sorted(counted, key=lambda row: (Severity.worst_first(row[1]), row[0]))


class AcceptanceForm(forms.Form):
    button = _("Accept")
    reason = textarea_field(_("Why it can be lived with"), max_length=10_000)
    until = InstantField(
        label=_("Until (UTC)"),
        widget=forms.DateTimeInput({"type": "date"}, "%Y-%m-%d"),
        initial=lambda: timezone.now() + timedelta(days=30),
    )


class FindingAcceptanceForm(AcceptanceForm):
    purpose = _("It leaves the overview until the date that you give. A guard still counts it.")
    fingerprint = forms.CharField(widget=forms.HiddenInput, required=False)


class KindAcceptanceForm(AcceptanceForm):
    purpose = _(
        "They leave the overview until the date that you give. A guard still counts them, "
        "and one that is found later is open."
    )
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


def show(request: Request, finding: str) -> HttpResponse:
    found = _find(request, finding)
    unclosed = found.state != Finding.State.CLOSED
    remedy = next(iter(gathered([found])), None) if unclosed else None
    return render(
        request,
        "findings/show",
        finding_name(found),
        finding=found,
        check=CHECKS.get(found.kind),
        facts=aligned(found.evidence),
        remedy=remedy and url_of(remedy),
        decision=remedy and remedy.decision,
        compared=found.dataset_id if unclosed and found.kind in WITH_COMPARISON else None,
        timeline=timeline_of(found),
    )


def accept(request: Request, finding: str) -> HttpResponse:
    found = _find(request, finding)

    def act(**terms: Any) -> HttpResponse:
        findings.accept(found, **terms, actor=request.user)
        return succeed(request, _("Accepted."), "console:finding", finding)

    title = _("Accept %(finding)s") % {"finding": finding_name(found)}
    initial = {"fingerprint": fingerprint_of(found)}
    why_not = why_refused(require_owner, request.user, _("accept a finding"))
    return form_page(request, title, FindingAcceptanceForm, act, initial=initial, why_not=why_not)


def accept_kind(request: Request, check: str) -> HttpResponse:
    if check not in CHECKS:
        raise Http404
    alike = list(_open(request, check)[: MAX_AT_ONCE + 1])
    if len(alike) > MAX_AT_ONCE:
        why = _("Over %d are open, too many to accept at once. Fix them, or accept each.")
        raise Conflict(why % MAX_AT_ONCE)
    digest = sha256("".join(sorted(map(fingerprint_of, alike))).encode()).hexdigest()

    @transaction.atomic
    def act(shown: str, **terms: Any) -> HttpResponse:
        if shown != digest:
            raise Conflict(str(_("These are no longer the findings that you saw. Open it again.")))
        for each in alike:
            findings.accept(each, **terms, actor=request.user)
        return succeed(request, _("Accepted %d.") % len(alike), "console:findings")

    not_owner = why_refused(require_owner, request.user, _("accept a finding"))
    return form_page(
        request,
        _("Accept all of this kind: %(kind)s") % {"kind": finding_title(check)},
        KindAcceptanceForm,
        act,
        "findings/accept_kind",
        initial={"shown": digest},
        check=CHECKS[check],
        findings=alike,
        why_not=not_owner or ("" if alike else _("None is open.")),
    )


@require_POST
def withdraw(request: Request, finding: str) -> HttpResponse:
    findings.withdraw_acceptance(_find(request, finding), actor=request.user)
    return succeed(request, _("The acceptance is withdrawn."), "console:finding", finding)


def _open(request: Request, kind: str) -> QuerySet[Finding]:
    """Those of the tenant that the address names, or of all."""
    alike = visible_findings(request.user).filter(kind=kind, state=Finding.State.OPEN)
    if tenant := request.GET.get("tenant"):
        alike = alike.filter(workspace__slug=tenant)
    return alike.select_related("workspace").worst_first()


def _find(request: Request, finding_id: str) -> Finding:
    return get_object_or_404(visible_findings(request.user), id=finding_id)
