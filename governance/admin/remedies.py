"""The proposals that fix findings: for one, for those that are ticked, or for all of a kind."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from django.db import transaction
from django.http import HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from governance.access.privileges import require_operator, visible_findings
from governance.admin.base import selected_ids
from governance.admin.columns import value_at
from governance.admin.forms import ReasonForm
from governance.admin.ports import steps_from
from governance.admin.shortcuts import (
    Offer,
    Request,
    form_page,
    fragment,
    propose_url,
    succeed,
    why_refused,
)
from governance.census.checks import CHECKS
from governance.decisions import proposals
from governance.decisions.kind import Kind, parse
from governance.models import Decision, Finding, Installation, Phase, Port
from governance.refusals import Conflict, Invalid
from storage.catalog import open_catalog_as_admin
from storage.errors import StorageError

MAX_OFFERED = 12
POLICIES = {"undeclared-layout": "layout", "undeclared-retention": "retention"}
LISTED = {"tables", "findings"}


@dataclass(frozen=True)
class Remedy:
    """A proposal that is not filed yet, and the findings that it would fix."""

    kind: str
    params: dict[str, Any]
    findings: list[Finding] = field(default_factory=list)

    @property
    def url(self) -> str:
        return propose_url(self.kind, **self.params)

    @cached_property
    def proposal(self) -> Kind | None:
        """The parsed proposal, or None where somebody has to choose a param first."""
        with suppress(Invalid):
            return parse(self.kind, self.params)
        return None

    @cached_property
    def decision(self) -> Decision | None:
        """The same proposal, if it is filed and open."""
        if self.proposal is None:
            return None
        alike = Decision.objects.filter(state__in=Decision.OPEN, kind=self.kind)
        return alike.filter(params=self.proposal.model_dump(mode="json")).first()


def _on_dataset(kind: str, **params: str) -> Callable[[Finding], Remedy]:
    return lambda finding: Remedy(kind, {"object": finding.dataset_id, **params})


_declare = _on_dataset("declare-substrate", resolution="keep-catalog")


def _reroute(finding: Finding) -> Remedy:
    """Puts an exposed pair's port under the column. If it is already, the column is wrong."""
    pair = finding.evidence["index"]
    port = Port.objects.filter(name=pair["port"]).first()
    if port is None or pair["authority"] != "flags":
        return _declare(finding)
    return Remedy("port-authority", {"port": port.name, "steps": steps_from(port.column_share)})


def _repair(finding: Finding) -> Remedy:
    return Remedy("repair-registry", {"workspace": value_at(finding, "workspace__slug")})


def _adopt(finding: Finding) -> Remedy:
    tenant = value_at(finding, "workspace__slug")
    return Remedy("adopt-table", {"workspace": tenant, "tables": [finding.key]})


def _declare_policy(finding: Finding) -> Remedy:
    return Remedy("declare-policy", {"policies": POLICIES[finding.kind], "tables": [finding.key]})


def _purge(finding: Finding) -> Remedy:
    return Remedy("purge", {"findings": [str(finding.id)]})


# From a kind of finding to the proposal that fixes one.
REMEDIES: dict[str, Callable[[Finding], Remedy]] = {
    "substrate-divergence": _declare,
    "unsealed-write": _on_dataset("declare-substrate", resolution="merge-rows"),
    "stranded-rows": _declare,
    "exposed-pair": _reroute,
    "leftover-rows": _on_dataset("reclaim-rows"),
    "stuck-sync": _on_dataset("close-sync"),
    "missing-identity": _on_dataset("repair-identity"),
    "mirror-mismatch": _on_dataset("recopy-mirror"),
    "prefix-drift": _repair,
    "ungranted-warehouse": _repair,
    "unregistered-warehouse": lambda each: Remedy("retire-warehouse", {"warehouse": each.subject}),
    "unlinked-table": _adopt,
    "misplaced-table": _adopt,
    "undeclared-layout": _declare_policy,
    "undeclared-retention": _declare_policy,
    "orphan-object": _purge,
    "unreferenced-file": _purge,
}


def gathered(findings: list[Finding]) -> list[Remedy]:
    """Returns the findings' remedies, with those that differ only in what they list merged."""
    remedies: dict[tuple[str, str], Remedy] = {}
    for finding in (each for each in findings if each.kind in REMEDIES):
        own = REMEDIES[finding.kind](finding)
        fixed = {name: value for name, value in own.params.items() if name not in LISTED}
        shared = remedies.setdefault((own.kind, repr(fixed)), own)
        shared.findings.append(finding)
        for name in own.params.keys() & LISTED:
            shared.params[name] = sorted({*shared.params[name], *own.params[name]})
    return list(remedies.values())


def offers_for(kind: str, findings: list[Finding], total: int) -> list[Offer]:
    """Returns buttons that fix the findings, which are the first of `total` of their kind."""
    if not findings or kind not in REMEDIES:
        return []
    return list(_together(kind, findings, total))[:MAX_OFFERED]


def _together(kind: str, findings: list[Finding], total: int) -> Iterator[Offer]:
    every = _("Fix all %(count)d") % {"count": total}
    whole = len(findings) == total
    match kind:
        case "undeclared-layout" | "undeclared-retention":
            yield Offer(every, propose_url("declare-policy", policies=POLICIES[kind]))
        case "orphan-object" | "unreferenced-file":
            yield Offer(every, propose_url("purge"))
        case "substrate-divergence" if Installation.current_phase() == Phase.P0:
            yield Offer(_("Preview P1"), propose_url("set-phase", phase=Phase.P1.value))
        case "unlinked-table" | "misplaced-table":
            yield from _adoptions(findings, whole=whole)
        case "exposed-pair":
            for port, pairs in _grouped(findings, "index", "port"):
                yield Offer(_some(pairs, _("via %s") % port, whole=whole), _reroute(pairs[0]).url)
        case _:
            for finding in findings[:MAX_OFFERED]:
                yield Offer(_("Fix %s") % finding.subject, REMEDIES[kind](finding).url)


def _adoptions(findings: list[Finding], *, whole: bool) -> Iterator[Offer]:
    names = {}
    with suppress(StorageError):  # The id does as well, and the list must open in an outage.
        names = {str(each.id): each.name for each in open_catalog_as_admin().warehouses()}
    for warehouse_id, tables in _grouped(findings, "catalog", "warehouse_id"):
        warehouse = names.get(warehouse_id, warehouse_id)
        for tenant in dict.fromkeys(table.workspace for table in tables):
            own = [table for table in tables if table.workspace == tenant]
            whose = _("of %s") % tenant if tenant else _("in %s") % warehouse
            url = propose_url("adopt-table", workspace=tenant, warehouse=warehouse)
            yield Offer(_some(own, whose, whole=whole), url)


def _grouped(findings: list[Finding], plane: str, fact: str) -> Iterable[tuple[str, list[Finding]]]:
    groups: dict[str, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(finding.evidence[plane][fact], []).append(finding)
    return groups.items()


def _some(findings: list[Finding], which: str, *, whole: bool) -> str:
    if not whole:  # There may be more like them among those that were not read.
        return _("Fix those %(which)s") % {"which": which}
    return _("Fix the %(count)d %(which)s") % {"count": len(findings), "which": which}


def propose(request: Request) -> HttpResponse:
    ticked = _ticked(request)
    remedies = gathered(ticked)
    ready = [each.proposal for each in remedies if each.proposal and not each.decision]

    @transaction.atomic
    def file(reason: str) -> HttpResponse:
        require_operator(request.user, _("propose a decision"))
        if not ready:
            raise Conflict(_("None of these is left to propose."))
        filed = [proposals.propose(each, reason, actor=request.user) for each in ready]
        message = ngettext(
            "Proposed %d decision. Nothing changes until an owner approves it.",
            "Proposed %d decisions. Nothing changes until an owner approves them.",
            len(filed),
        ) % len(filed)
        if len(filed) == 1:
            return succeed(request, message, "console:decision", filed[0].id)
        return succeed(request, message, "console:decisions")

    return form_page(
        request,
        _("Fix the selected findings"),
        ReasonForm,
        file,
        "findings/fix",
        remedies=remedies,
        ready=len(ready),
        by_hand=[(each, CHECKS.get(each.kind)) for each in ticked if each.kind not in REMEDIES],
        button=ngettext("File %d proposal", "File %d proposals", len(ready)) % len(ready),
        why_not=why_refused(require_operator, request.user, _("propose a decision")),
    )


def preview(request: Request) -> HttpResponse:
    """Previews the one proposal that the ticked findings share."""
    match gathered(_ticked(request)):
        case [remedy] if remedy.proposal:
            return fragment(request, "findings/_remedy", plan=proposals.preview(remedy.proposal))
    return fragment(request, "findings/_remedy")


def _ticked(request: Request) -> list[Finding]:
    """Returns the ticked findings, without those that have closed since."""
    ids = selected_ids(request.GET.getlist("finding"))
    unclosed = visible_findings(request.user).exclude(state=Finding.State.CLOSED)
    return list(unclosed.filter(id__in=ids).select_related("workspace").worst_first())
