"""Who holds a privilege on an object, and why."""

from collections import defaultdict
from dataclasses import dataclass

from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import Func, Prefetch

from governance.access.privileges import SATISFIED_BY, Securable, ancestry
from governance.access.reach import reaching_dataset
from governance.models import Dataset, Grant, Principal, Privilege, Schema


@dataclass(frozen=True)
class ByGrant:
    grant: Grant
    on: Securable  # the object itself, or what it inherits from
    group: Principal | None = None


@dataclass(frozen=True)
class ByRole:
    """Every role may describe everything."""

    role: str


@dataclass(frozen=True)
class Holder:
    principal: Principal
    reasons: tuple[ByGrant | ByRole, ...]


def who_can(privilege: Privilege, dataset: Dataset) -> list[Holder]:
    """By name, groups included, for a dataset loaded `placed`. In a fixed number of queries."""
    above = (dataset.schema, dataset.schema.catalog) if dataset.schema else ()
    places: list[Securable] = [dataset, *above, dataset.project.workspace]
    scopes = {place.id: place for place in places}
    scopes |= Schema.objects.in_bulk(set(ancestry(dataset)) - scopes.keys())  # Outer namespaces.
    active = Principal.objects.filter(is_active=True)
    reaching = ArraySubquery(Grant.objects.filter(reaching_dataset()).values("id"))
    ids = Dataset.objects.filter(id=dataset.id).values_list(Func(reaching, function="unnest"))
    grants = Grant.objects.filter(
        id__in=ids, privilege__in=SATISFIED_BY[privilege], principal__is_active=True
    ).select_related("principal")
    with_members = grants.prefetch_related(Prefetch("principal__members", active))
    reasons: dict[Principal, list[ByGrant | ByRole]] = defaultdict(list)
    for grant in with_members.order_by("created_at"):
        on = scopes[grant.scope_id]
        reasons[grant.principal].append(ByGrant(grant, on))
        for member in grant.principal.members.all():
            reasons[member].append(ByGrant(grant, on, group=grant.principal))
    if privilege == Privilege.DESCRIBE:
        for principal in active.exclude(role=""):
            reasons[principal].append(ByRole(principal.role))
    return [Holder(each, (*reasons[each],)) for each in sorted(reasons, key=str)]
