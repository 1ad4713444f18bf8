"""The drift page: the registry beside the catalog, read now rather than at the last census."""

from django.http import HttpResponse
from django.utils.translation import gettext as _

from governance.admin.shortcuts import Request, render
from governance.census.checks.warehouses import unregistered_warehouse
from governance.census.planes import Planes
from governance.models import Workspace


def show(request: Request) -> HttpResponse:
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
