"""What censuses have found, the evidence from each plane, and what to do about it."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django import forms
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST
from django_filters import FilterSet

from governance.access import audit
from governance.access.privileges import require_owner, visible_findings
from governance.census import findings
from governance.census.checks import CHECKS
from governance.console.fields import choice_filter, prose, search_filter, tenant_filter
from governance.console.frame import Request, bound, done, form_page, listing, objection, render
from governance.console.next_steps import authority_url
from governance.console.pages.proposals import propose_url
from governance.models import Census, Finding, Port, Severity

PLANES = ("index", "catalog", "bucket")


def _declare(finding: Finding) -> str:
    return propose_url("declare-substrate", object=finding.dataset_id, resolution="keep-catalog")


def _on_dataset(kind: str) -> Callable[[Finding], str]:
    return lambda finding: propose_url(kind, object=finding.dataset_id)


def _reroute(finding: Finding) -> str:
    """A pair that is exposed under the column has a wrong column."""
    pair = finding.evidence["index"]
    port = Port.objects.filter(name=pair["port"]).first()
    return authority_url(port) if port and pair["authority"] == "flags" else _declare(finding)


# From a kind of finding to the address of the proposal that mends it.
REMEDIES: dict[str, Callable[[Finding], str]] = {
    "substrate-divergence": _declare,
    "stranded-rows": _declare,
    "exposed-pair": _reroute,
    "leftover-rows": _on_dataset("reclaim-rows"),
    "stuck-sync": _on_dataset("close-sync"),
    "missing-identity": _on_dataset("repair-identity"),
    "mirror-mismatch": _on_dataset("recopy-mirror"),
}
WITH_COMPARISON = {"stranded-rows", "leftover-rows"}


class FindingFilters(FilterSet):
    q = search_filter("subject")
    kind = choice_filter(_("Kind"), sorted(CHECKS))
    state = choice_filter(_("State"), Finding.State.values)
    severity = choice_filter(_("Severity"), reversed(Severity.values))
    tenant = tenant_filter("workspace")


class AcceptanceForm(forms.Form):
    reason = prose(_("Why it can be lived with"), max_length=10_000)
    until = forms.DateTimeField(
        label=_("Until (UTC)"),
        widget=forms.DateTimeInput({"type": "date"}, "%Y-%m-%d"),
        initial=lambda: timezone.now() + timedelta(days=30),
    )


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


def index(request: Request) -> HttpResponse:
    found = visible_findings(request.user).select_related("workspace").worst_first()
    return render(
        request,
        "findings/index",
        _("Findings"),
        check=CHECKS.get(request.GET.get("kind", "")),
        census=Census.objects.measured().first(),
        **listing(request, FindingFilters, found, state=Finding.State.OPEN),
    )


def show(request: Request, finding: str) -> HttpResponse:
    found = _find(request, finding)
    unclosed = found.state != Finding.State.CLOSED
    remedy = REMEDIES.get(found.kind) if unclosed else None
    return render(
        request,
        "findings/show",
        found,
        finding=found,
        check=CHECKS.get(found.kind),
        facts=aligned(found.evidence),
        remedy=remedy and remedy(found),
        compared=found.dataset_id if unclosed and found.kind in WITH_COMPARISON else None,
        timeline=audit.timeline(found),
    )


def accept(request: Request, finding: str) -> HttpResponse:
    found = _find(request, finding)

    def act(**terms: Any) -> HttpResponse:
        findings.accept(found, **terms, actor=request.user)
        return done(request, _("Accepted."), "console:finding", finding)

    return form_page(
        request,
        bound(request, AcceptanceForm),
        act,
        _("Accept %(finding)s") % {"finding": found},
        purpose=_("It leaves the overview until the date that you give. A guard still counts it."),
        button=_("Accept"),
        why_not=objection(require_owner, request.user, "accept a finding"),
    )


@require_POST
def withdraw(request: Request, finding: str) -> HttpResponse:
    findings.withdraw_acceptance(_find(request, finding), actor=request.user)
    return done(request, _("The acceptance is withdrawn."), "console:finding", finding)


def _find(request: Request, finding_id: str) -> Finding:
    return get_object_or_404(visible_findings(request.user), id=finding_id)
