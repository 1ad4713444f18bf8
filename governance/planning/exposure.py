"""Counts the pairs of a native and a port as they are routed now, not as a census saw them."""

from dataclasses import dataclass
from datetime import datetime

from django.db.models import Q

from governance.census.checks.natives import exposed_pair, native_routes
from governance.census.planes import Planes
from governance.models import Census, Finding, Port, Substrate, Workspace
from governance.rollout.phases import too_many_to_read


@dataclass(frozen=True)
class Exposure:
    """A count that is None is unknown."""

    exposed: int | None
    latent: int | None
    # Of the exposed pairs.
    datasets: int
    ports: list[str]
    tenants: list[str]
    # Only in an estate that is too large to route for a page: the start of the census.
    as_of: datetime | None = None


def current_exposure() -> Exposure:
    if too_many_to_read():
        return _since_census()
    routes = list(native_routes(Planes()))
    exposed = [(dataset, port) for dataset, port, route in routes if route.exposed]
    return Exposure(
        exposed=len(exposed),
        latent=sum(route.latent for *_pair, route in routes),
        datasets=len({dataset.id for dataset, _port in exposed}),
        ports=sorted({port.name for _dataset, port in exposed}),
        tenants=sorted({dataset.project.workspace.slug for dataset, _port in exposed}),
    )


def _since_census() -> Exposure:
    """What the latest census saw, but for the pairs that the column has taken over since."""
    census = Census.objects.measured().first()
    ruled = Q(dataset__storage_backend=Substrate.ICEBERG) & Q(
        evidence__index__port__in=[port.name for port in Port.objects.filter(column_share=100)]
    )
    seen = Finding.objects.filter(kind=exposed_pair.kind).exclude(state=Finding.State.CLOSED)
    left = seen.exclude(id__in=seen.filter(ruled))
    tenants = Workspace.objects.filter(id__in=left.values("workspace"))
    return Exposure(
        exposed=left.count() if census else None,
        latent=census.figures.get("latent_pairs") if census else None,
        datasets=left.values("dataset").distinct().count(),
        ports=sorted(left.values_list("evidence__index__port", flat=True).distinct()),
        tenants=sorted(tenants.values_list("slug", flat=True)),
        as_of=census.started_at if census else None,
    )
