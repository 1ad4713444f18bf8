"""Granting and revoking privileges."""

from collections.abc import Iterable

from django.db import transaction

from governance.access import audit
from governance.access.privileges import Securable, ancestry, require
from governance.models import Catalog, Dataset, Grant, Principal, Privilege, Schema, Workspace
from governance.refusals import Invalid

SECURABLES: dict[str, type[Securable]] = {
    Grant.Scope.WORKSPACE: Workspace,
    Grant.Scope.CATALOG: Catalog,
    Grant.Scope.SCHEMA: Schema,
    Grant.Scope.DATASET: Dataset,
}


def securable_of(grant: Grant) -> Securable:
    """What the grant is on; its workspace, once that is gone."""
    return SECURABLES[grant.scope].objects.filter(id=grant.scope_id).first() or grant.workspace


@transaction.atomic
def grant(
    principal: Principal, privileges: Iterable[Privilege], on: Securable, *, actor: Principal
) -> None:
    _authorize(actor, on)
    if principal.kind == Principal.Kind.SYSTEM:
        raise Invalid("Carbon's own principal holds no grants.", field="principal")
    place = {"scope": on._meta.model_name, "workspace_id": ancestry(on)[-1]}
    for privilege in privileges:
        _, created = Grant.objects.get_or_create(
            principal=principal, privilege=privilege, scope_id=on.id, defaults=place
        )
        if created:
            audit.record("granted", on, actor=actor, principal=principal.name, privilege=privilege)


@transaction.atomic
def revoke(grant: Grant, *, actor: Principal) -> None:
    on = securable_of(grant)
    _authorize(actor, on)
    grant.delete()
    audit.record(
        "revoked", on, actor=actor, principal=str(grant.principal), privilege=grant.privilege
    )


def _authorize(actor: Principal, on: Securable) -> None:
    if not actor.is_owner:
        require(actor, Privilege.MANAGE, on)
