"""Decisions that correct Carbon's record of a tenant's warehouse from the catalog, or revert it."""

from dataclasses import replace
from typing import Any
from uuid import UUID

from django.conf import settings

from governance.access import audit
from governance.census.planes import Planes
from governance.datasets.warehouses import serve_from
from governance.decisions.kind import Choices, Kind
from governance.decisions.plan import Change, Guard, Plan, Preview
from governance.decisions.targets import Target
from governance.decisions.undo import Undo, require_unchanged
from governance.maintenance.base_kinds import OnTenant
from governance.maintenance.previews import denied_changes, denied_harms, none_denied
from governance.maintenance.tenant_storage import TenantStorage
from governance.models import Decision, Principal, TenantWarehouse
from governance.refusals import Invalid
from storage.catalog import Warehouse, open_catalog_as_admin
from storage.messages import _


class RepairRegistry(OnTenant, frozen=True):
    __doc__ = _("Gives a tenant's registry row the catalog's prefix, and makes the missing grant.")
    kind = "repair-registry"
    label = _("Correct the record of a tenant's warehouse")

    @classmethod
    def choices(cls) -> Choices:
        drifted = (
            each for each in Planes().registrations if each.prefix_drift or each.missing_grant
        )
        return {"workspace": [each.row.workspace.slug for each in drifted]}

    def title(self) -> str:
        return _("Repair the registry of {workspace}").format(workspace=self.workspace)

    def validate_proposal(self) -> None:
        if all(guard.passed for guard in self.tenant().registry_guards()):
            why = _("The registry of {workspace} agrees with the catalog already.")
            raise Invalid(why.format(workspace=self.workspace), field="params.workspace")

    def plan(self) -> Plan:
        tenant = self.tenant()
        registration, row = tenant.registration, tenant.row
        warehouse = registration.warehouse or _replacement(tenant)
        prefix, changes = warehouse.key_prefix, []
        if registration.warehouse is None:
            note = _("The catalog has lost the tenant's warehouse. This one starts empty.")
            changes.append(Change(action="create", subject=warehouse.name, after=prefix, note=note))
        if registration.prefix_drift:
            was = row.key_prefix
            changes.append(Change(action="repair", subject="key_prefix", before=was, after=prefix))
        if registration.missing_grant or registration.warehouse is None:
            identity = settings.CATALOG_IDENTITY
            changes.append(Change(action="grant", subject=warehouse.name, after=identity))
        after = replace(tenant.bounds, registry_prefix=prefix, catalog_prefix=prefix)
        denied = tenant.newly_outside(after)
        others = TenantWarehouse.objects.filter(warehouse_id=warehouse.id).exclude(id=row.id)
        sharers = [_("the registry row of {name}").format(name=each.workspace) for each in others]
        alone = Guard.clear_of(
            _("The warehouse is this tenant's alone"),
            [_("the shared warehouse")] if warehouse == tenant.shared else sharers,
            yes=_("Nobody else is registered for {name}.").format(name=warehouse.name),
            no=_("Its bounds would take in the bytes of others, as it is also"),
        )
        guards = [alone, none_denied(denied, remedy=_("Propose relocate-tenant first"))]
        preview = Preview(
            summary=_(
                "The registry will say {prefix}, as the catalog does, and Carbon will hold a grant "
                "there. No byte moves."
            ).format(prefix=prefix),
            changes=changes + denied_changes(denied),
            harms=denied_harms(denied),
            figures={"denied": len(denied)},
            evidence=_evidence(tenant),
        )
        return Plan(guards=guards, preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        tenant, catalog = self.tenant(), open_catalog_as_admin()
        warehouse = tenant.registration.warehouse or _replacement(tenant)
        if warehouse not in catalog.warehouses():
            warehouse = catalog.create_warehouse(warehouse.name, warehouse.key_prefix)
        # The catalog first: a grant that a crash leaves behind does no harm.
        if tenant.registration.missing_grant:  # Fails if this catalog's grants are not Carbon's.
            catalog.grant(warehouse.id, settings.CATALOG_IDENTITY)
        else:
            serve_from(warehouse, catalog)
        now = {
            "warehouse_id": str(warehouse.id),
            "warehouse_name": warehouse.name,
            "key_prefix": warehouse.key_prefix,
        }
        was = {name: str(getattr(tenant.row, name)) for name in now}
        _write(tenant, now, decision, actor)
        granted = bool(tenant.registration.missing_grant)
        return {"key_prefix": warehouse.key_prefix, "granted": granted, "was": was}

    def inverse(self, decision: Decision) -> Kind:
        _require_prefix(self.workspace, decision.outcome["key_prefix"])
        return RestoreRegistry(decision=decision.id)


class RestoreRegistry(Undo, frozen=True):
    __doc__ = _("Takes back a repair-registry: the old prefix returns, and its grant is revoked.")
    kind = "restore-registry"
    label = _("Take back a correction of a tenant's warehouse")
    takes_back = RepairRegistry.kind

    def tenant(self) -> TenantStorage:
        return TenantStorage.find(self.original().params["workspace"])

    def validate_proposal(self) -> None:
        if not self.original().outcome:
            raise Invalid(_("That repair changed nothing."), field="params.decision")

    def targets(self) -> list[Target]:
        return RepairRegistry(workspace=self.original().params["workspace"]).targets()

    def lock(self) -> None:
        self.tenant().lock_births()

    def plan(self) -> Plan:
        tenant, repair = self.tenant(), self.original().outcome
        row, prefix = tenant.row, repair["was"]["key_prefix"]
        lost = set(tenant.newly_outside(replace(tenant.bounds, registry_prefix=prefix)))
        changes = [
            Change(action="restore", subject=name, before=str(getattr(row, name)), after=was)
            for name, was in sorted(repair["was"].items())
            if was != str(getattr(row, name))
        ]
        if repair["granted"] or repair["was"]["warehouse_id"] != str(row.warehouse_id):
            lost |= {one for one in tenant.datasets if one.binding.warehouse_id == row.warehouse_id}
        if repair["granted"]:
            identity = settings.CATALOG_IDENTITY
            changes.append(Change(action="revoke", subject=row.warehouse_name, before=identity))
        denied = [each for each in tenant.datasets if each in lost]
        harms = denied_harms(denied)
        if row.dedicated_storage or tenant.is_relocated:
            harms.append(_("Births on Iceberg will be refused with warehouse-drift."))
        preview = Preview(
            summary=_("The registry and the catalog will disagree again."),
            changes=changes + denied_changes(denied),
            harms=harms,
            recommendation="review",
            evidence=_evidence(tenant),
        )
        guards = [none_denied(denied, remedy=_("Propose return-tenant first")), tenant.not_moving()]
        return Plan(guards=guards, preview=preview)

    def apply(self, decision: Decision, actor: Principal) -> None:
        tenant, repair = self.tenant(), self.original().outcome
        _write(tenant, repair["was"], decision, actor)
        if repair["granted"]:
            open_catalog_as_admin().revoke(tenant.row.warehouse_id, settings.CATALOG_IDENTITY)

    def inverse(self, decision: Decision) -> Kind:
        repair = self.original()
        _require_prefix(repair.params["workspace"], repair.outcome["was"]["key_prefix"])
        return RepairRegistry(workspace=repair.params["workspace"])


def _require_prefix(workspace: str, left: str) -> None:
    row = TenantWarehouse.objects.filter(workspace__slug=workspace).first()
    require_unchanged(
        _("The registry's prefix"), left=left, now=row.key_prefix if row else _("absent")
    )


def _replacement(tenant: TenantStorage) -> Warehouse:
    """The warehouse that a new tenant would get. The catalog may have it, under another id."""
    name = f"w_{tenant.workspace.id.hex}"
    planned = Warehouse(UUID(int=0), name, f"{settings.TENANT_PREFIX}{name}/")
    return next((w for w in open_catalog_as_admin().warehouses() if w.name == name), planned)


def _write(
    tenant: TenantStorage, values: dict[str, str], decision: Decision, actor: Principal
) -> None:
    TenantWarehouse.objects.filter(id=tenant.row.id).update(**values)
    audit.record("registered", tenant.workspace, actor=actor, decision=decision.id, **values)


def _evidence(tenant: TenantStorage) -> dict[str, str]:
    warehouse = tenant.registration.warehouse
    return {
        _("The registry's prefix"): tenant.row.key_prefix,
        _("The catalog's prefix"): warehouse.key_prefix if warehouse else _("absent"),
        _("The grant"): _("missing") if tenant.registration.missing_grant else _("not missing"),
    }
