"""Grants and revokes privileges, and explains who holds one."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from django.contrib.postgres.expressions import ArraySubquery
from django.db import transaction
from django.db.models import Exists, Func, Prefetch, Q, QuerySet

from governance.access import audit, places
from governance.access.privileges import SATISFIED_BY, Securable, ancestry, require, schemas_under
from governance.access.reach import grants_of, reaching_dataset
from governance.models import Catalog, Dataset, Grant, Principal, Privilege, Schema, Workspace
from governance.refusals import Invalid
from storage.messages import _

SECURABLES: dict[str, type[Securable]] = {
    Grant.Scope.WORKSPACE: Workspace,
    Grant.Scope.CATALOG: Catalog,
    Grant.Scope.SCHEMA: Schema,
    Grant.Scope.DATASET: Dataset,
}


@transaction.atomic
def grant(
    principal: Principal, privileges: Iterable[Privilege], on: Securable, *, actor: Principal
) -> None:
    require_manager(actor, on)
    if principal.kind == Principal.Kind.SYSTEM:
        raise Invalid(_("Carbon's own principal holds no grants."), field="principal")
    place = {"scope": on._meta.model_name, "workspace_id": ancestry(on)[-1]}
    for privilege in privileges:
        held, created = Grant.objects.get_or_create(
            principal=principal, privilege=privilege, scope_id=on.id, defaults=place
        )
        if created:
            _record("granted", held, on, actor)


@transaction.atomic
def revoke(grant: Grant, *, actor: Principal) -> None:
    on = SECURABLES[grant.scope].objects.filter(id=grant.scope_id).first() or grant.workspace
    require_manager(actor, on)
    if grant.delete()[0]:  # Or else somebody has just revoked it.
        _record("revoked", grant, on, actor)


def _record(action: str, grant: Grant, on: Securable, actor: Principal) -> None:
    held = {"principal": grant.principal.name, "privilege": grant.privilege}
    audit.record(action, on, actor=actor, **held, place=places.full_name(on))


def require_manager(actor: Principal, on: Securable) -> None:
    """Refuses all but an owner, or a holder of MANAGE there."""
    if not actor.is_owner:
        require(actor, Privilege.MANAGE, on)


def managed_places(actor: Principal) -> list[Securable]:
    """Lists the tenants, catalogs and schemas on which the actor may grant."""
    tenants, catalogs, schemas = (
        Workspace.objects.all(),
        Catalog.objects.all(),
        Schema.objects.all(),
    )
    if not actor.is_owner:
        tenants = tenants.filter(id__in=places.scopes_held(actor, Privilege.MANAGE))
        catalogs = places.catalogs_held(actor, Privilege.MANAGE)
        schemas = places.schemas_held(actor, Privilege.MANAGE)
    return [
        *tenants,
        *catalogs.select_related("workspace"),
        *schemas.select_related("catalog__workspace"),
    ]


def visible_grants(principal: Principal) -> QuerySet[Grant]:
    """Lists all grants for a role. Anyone else sees what they hold, and what they could revoke."""
    if principal.role:
        return Grant.objects.all()
    managing = grants_of(principal).filter(privilege=Privilege.MANAGE)
    managed = managing.values("scope_id")
    schemas = Schema.objects.filter(schemas_under(managed))
    is_managed = Exists(managing.filter(reaching_dataset()))
    datasets = Dataset.objects.filter(is_managed, schema__in=schemas)
    beneath = (
        Q(workspace__in=managed)
        | Q(scope_id__in=managed)
        | Q(scope_id__in=schemas.values("id"))
        | Q(scope_id__in=datasets.values("id"))
    )
    revocable = beneath & Q(workspace__in=managing.values("workspace"))
    return Grant.objects.filter(Q(id__in=grants_of(principal).values("id")) | revocable)


@dataclass(frozen=True)
class ByGrant:
    grant: Grant
    on: Securable  # the object itself, or what it inherits from
    group: Principal | None = None

    @property
    def place(self) -> str:
        return places.full_name(self.on)


@dataclass(frozen=True)
class ByRole:
    """Every role may describe everything."""

    role: str


@dataclass(frozen=True)
class Holder:
    principal: Principal
    reasons: tuple[ByGrant | ByRole, ...]


def who_can(privilege: Privilege, dataset: Dataset) -> list[Holder]:
    """Lists who holds the privilege and why, groups included, in a fixed number of queries."""
    above = (dataset.schema, dataset.schema.catalog) if dataset.schema else ()
    within: list[Securable] = [dataset, *above, dataset.project.workspace]
    scopes = {place.id: place for place in within}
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
