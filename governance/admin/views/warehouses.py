"""Live views of warehouses: drift from the registry, and a tenant's way to dedicated storage."""

from dataclasses import dataclass, replace

from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext_lazy as _
from django_htmx.http import HttpResponseClientRefresh
from django_stubs_ext import StrOrPromise

from governance.access.privileges import visible_workspaces
from governance.admin.shortcuts import Request, fragment, propose_url, render
from governance.census.checks.warehouses import unregistered_warehouse
from governance.census.planes import Planes
from governance.decisions.kind import parse
from governance.decisions.plan import Guard
from governance.maintenance.tenant_storage import TenantStorage
from governance.models import Decision, Workspace

STEPS = {
    "repair-registry": (
        _("Repair the registry"),
        _("Give its row the prefix that the catalog has, and Carbon a grant there."),
    ),
    "relocate-tenant": (
        _("Relocate"),
        _("Move all of its bytes to its own warehouse. They stay readable meanwhile."),
    ),
    "dedicate-storage": (_("Dedicate"), _("Confine its credentials to its own prefix.")),
}


@dataclass(frozen=True)
class DedicationStep:
    title: StrOrPromise
    aim: StrOrPromise
    state: str
    guards: list[Guard]
    decision: Decision | None
    url: str


def dedication(request: Request, tenant: str) -> HttpResponse:
    workspace = get_object_or_404(visible_workspaces(request.user), id=tenant)
    undecided = Decision.objects.filter(
        state__in=Decision.OPEN, kind__in=STEPS, params__workspace=workspace.slug
    )
    # One that is being applied comes last, and so stands for its kind.
    decisions = {each.kind: each for each in undecided.order_by("-state")}
    moving = any(each.state == Decision.State.APPLYING for each in decisions.values())
    if "watching" in request.GET and not moving:
        return HttpResponseClientRefresh()  # The rest of the page has moved too.

    found = TenantStorage.find(workspace.slug)
    away = found.outside(replace(found.bounds, dedicated=True))
    reached = {
        "repair-registry": all(guard.passed for guard in found.registry_guards()),
        "relocate-tenant": not away,
        "dedicate-storage": found.row.dedicated_storage,
    }
    upcoming = next((kind for kind in STEPS if not reached[kind]), None)

    def step(kind: str) -> DedicationStep:
        params = {"workspace": workspace.slug}
        state = "done" if reached[kind] else "next" if kind == upcoming else "later"
        guards = [] if reached[kind] or moving else parse(kind, params).plan().guards
        if state == "later":
            guards = [guard for guard in guards if not guard.passed][:1]
        return DedicationStep(
            *STEPS[kind], state, guards, decisions.get(kind), propose_url(kind, **params)
        )

    return fragment(
        request,
        "tenants/_dedication",
        tenant=workspace,
        steps=[step(kind) for kind in STEPS],
        moving=moving,
        holdings=len(found.datasets),
        arrived=len(found.datasets) - len(away),
    )


def drift(request: Request) -> HttpResponse:
    """Compares the registry with the catalog as it is now, not as the last census saw it."""
    planes = Planes()
    registrations = sorted(
        planes.registrations, key=lambda each: not (each.prefix_drift or each.missing_grant)
    )
    return render(
        request,
        "drift",
        _("Drift"),
        registrations=registrations,
        unregistered=unregistered_warehouse.run(planes),
        without_registry=Workspace.objects.filter(registry=None).order_by("slug"),
    )
