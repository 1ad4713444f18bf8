"""The buttons and the page that fix findings: those that are ticked, or all of a kind."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

from django.db import transaction
from django.http import HttpResponse
from django.urls import reverse
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from governance.access.privileges import require_operator, visible_findings
from governance.admin.base import selected_ids
from governance.admin.forms import ReasonForm
from governance.admin.shortcuts import (
    Offer,
    Request,
    form_page,
    fragment,
    propose_url,
    succeed,
    why_refused,
)
from governance.admin.views.proposals import preview_fragment
from governance.census.acceptances import STRAY_KINDS
from governance.census.checks import CHECKS
from governance.decisions import guard_runs, proposals
from governance.decisions.kind import Kind
from governance.models import Finding, Installation, Phase
from governance.planning.remedies import POLICIES, REMEDIES, Remedy, gathered
from governance.refusals import Conflict
from storage.catalog import open_catalog_as_admin
from storage.errors import StorageError

MAX_OFFERED = 12
MAX_AT_ONCE = 1000
UNOWNED = ("unlinked-table", "misplaced-table")


def url_of(remedy: Remedy) -> str:
    return propose_url(remedy.kind, **remedy.params)


def offers_for(kind: str, findings: list[Finding], total: int, *, narrowed: bool) -> list[Offer]:
    """Returns buttons that fix the findings, which are the first of `total` of their kind.

    If they are `narrowed` to a tenant, no button reaches further than they do.
    """
    if not findings or kind not in REMEDIES:
        return []
    return list(_together(kind, findings, total, narrowed=narrowed))[:MAX_OFFERED]


def _together(kind: str, findings: list[Finding], total: int, *, narrowed: bool) -> Iterator[Offer]:
    every = _("Fix all %(count)d") % {"count": total}
    whole = len(findings) == total
    if narrowed and kind in (*POLICIES, *STRAY_KINDS, *UNOWNED):
        label = every if whole else _("Fix the first %(count)d") % {"count": len(findings)}
        query = {"kind": kind, "tenant": str(findings[0].workspace_id)}
        yield Offer(label, reverse("console:fix", query=query))
    elif kind in POLICIES:
        yield Offer(every, propose_url("declare-policy", policies=POLICIES[kind]))
    elif kind in STRAY_KINDS:
        yield Offer(every, propose_url("purge"))
    elif kind in UNOWNED:
        yield from _adoptions(findings, whole=whole)
    elif kind == "substrate-divergence" and not narrowed and Installation.get().phase == Phase.P0:
        yield Offer(_("Preview P1"), propose_url("set-phase", phase=Phase.P1.value))
    elif kind == "exposed-pair":  # A port moves for every tenant, and its button names no count.
        for port, pairs in _grouped(findings, "index", "port"):
            label = _some(pairs, _("via %s") % port, whole=whole and not narrowed)
            yield Offer(label, url_of(gathered(pairs[:1])[0]))
    else:
        for remedy in gathered(findings[:MAX_OFFERED]):
            yield Offer(_("Fix %s") % remedy.findings[0].subject, url_of(remedy))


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
    covered = {finding for remedy in remedies for finding in remedy.findings}
    ready = [each.proposal for each in remedies if each.proposal and not each.decision]

    @transaction.atomic
    def file(reason: str) -> HttpResponse:
        require_operator(request.user, _("propose a decision"))
        if not ready:
            raise Conflict(_("None of these is left to propose."))
        plan = partial(guard_runs.plan_seen, actor=request.user)
        filed = [proposals.propose(each, reason, plan=plan, actor=request.user) for each in ready]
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
        remedies=[(each, url_of(each), _preview_url(request, each)) for each in remedies],
        ready=len(ready),
        by_hand=[(each, CHECKS.get(each.kind)) for each in ticked if each not in covered],
        button=ngettext("File %d proposal", "File %d proposals", len(ready)) % len(ready),
        why_not=why_refused(require_operator, request.user, _("propose a decision")),
    )


def preview(request: Request) -> HttpResponse:
    """Previews the one proposal that the ticked findings share."""
    match gathered(_ticked(request)):
        case [Remedy(proposal=Kind() as heavy)] if not heavy.may_run_for(request.user):
            return preview_fragment(request, heavy)
        case [remedy] if remedy.proposal:
            return fragment(request, "findings/_remedy", plan=proposals.preview(remedy.proposal))
    return fragment(request, "findings/_remedy")


def _preview_url(request: Request, remedy: Remedy) -> str:
    query = [("finding", each.id) for each in remedy.findings]
    return reverse("console:fix-preview", query=request.GET if "kind" in request.GET else query)


def _ticked(request: Request) -> list[Finding]:
    """Returns the ticked findings that have not closed since, or a tenant's open ones of a kind."""
    found = visible_findings(request.user).select_related("workspace").worst_first()
    if kind := request.GET.get("kind"):
        tenant = selected_ids(request.GET.getlist("tenant"))
        alike = found.filter(kind=kind, workspace__in=tenant, state=Finding.State.OPEN)
        return list(alike[:MAX_AT_ONCE])
    ids = selected_ids(request.GET.getlist("finding"))
    return list(found.exclude(state=Finding.State.CLOSED).filter(id__in=ids))
