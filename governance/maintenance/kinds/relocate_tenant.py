"""Decisions that move all of a tenant's files to its own warehouse, or back to the shared one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

from governance.decisions import targets
from governance.decisions.kind import Choices, Kind
from governance.decisions.plan import Change, Guard, Plan, Preview
from governance.maintenance.base_kinds import OnTenant, tenant_slugs
from governance.maintenance.parallel_steps import run_steps
from governance.maintenance.previews import count_by_kind, staged_harms
from governance.maintenance.relocation import move_dataset, move_view, moves_of
from governance.maintenance.tenant_storage import TenantStorage
from governance.models import Dataset, Decision, Principal, RelocatedTenant, StagedTable
from governance.refusals import GuardFailed
from storage.catalog import Warehouse, open_catalog_as_admin
from storage.errors import NoSuchWarehouse
from storage.messages import _
from storage.objects import open_store


class MoveTenant(OnTenant, ABC, frozen=True):
    long = True
    undone_in_parts = True
    relocates: ClassVar[bool]

    @abstractmethod
    def destination(self, tenant: TenantStorage) -> Warehouse | None: ...

    @abstractmethod
    def guards(self, tenant: TenantStorage) -> list[Guard]: ...

    def plan(self) -> Plan:
        tenant = self.tenant()
        to = self.destination(tenant)
        moving = _to_move(tenant, to) if to else []
        prefix = to.key_prefix if to else _("absent")
        staying = [one for one in tenant.restorable if to and one.binding.warehouse_id != to.id]
        note = _("Dropped, so it does not move.")
        found = Guard.clear_of(
            _("The catalog has every table"),
            [each.name for each in _without_table(moving)],
            yes=_("Each table that is to move was found."),
            no=_("Restore the tables of these, or drop them"),
        )
        births = Change(action="set", subject=_("where births go"), after=prefix)
        kinds = [each.kind for each in moving]
        preview = Preview(
            summary=_(
                "Moves {moving} to {prefix}, with whatever is born before it starts. From then on "
                "births go there. Each is copied and verified while it is read and written; "
                "writers wait only for its last step. The old bytes stay until a purge."
            ).format(moving=count_by_kind(moving), prefix=prefix),
            changes=[
                *(Change.to(one, "move", before=_location(one), after=prefix) for one in moving),
                *(Change.to(one, "keep", note=note) for one in staying),
                *([births] if tenant.is_relocated != self.relocates else []),
            ],
            harms=list(_harms(tenant, moving, to)),
            figures={f"{kind}s": kinds.count(kind) for kind in Dataset.Kind.values},
            # Not the tables: a tenant at work would make every proposal stale.
            evidence={_("The destination"): prefix},
        )
        return Plan(
            guards=[*self.guards(tenant), found, tenant.not_moving()], preview=preview.unless_idle()
        )

    def apply(self, decision: Decision, actor: Principal) -> dict[str, Any]:
        tenant = self.tenant()
        if (to := self.destination(tenant)) is None:
            raise GuardFailed(_("The tenant's warehouse is gone. Propose repair-registry."))
        if not decision.outcome:  # Once there is progress, an earlier turn has done this.
            with targets.locked():
                self.lock()
                self._redirect_births(tenant)
        # Until none is left: a dropped table may be restored meanwhile.
        while moving := _to_move(self.tenant(), to):
            steps = {each.handle: partial(_move, each, to, decision) for each in moving}
            run_steps(decision, steps, done=moves_of(decision).count())
        return {"moved": moves_of(decision).count(), "to": to.key_prefix}

    def inverse(self, decision: Decision) -> Kind | None:
        is_relocated = RelocatedTenant.objects.filter(workspace__slug=self.workspace).exists()
        if is_relocated != self.relocates:
            return None
        return (ReturnTenant if self.relocates else RelocateTenant)(workspace=self.workspace)

    def _redirect_births(self, tenant: TenantStorage) -> None:
        if self.relocates:
            RelocatedTenant.objects.get_or_create(workspace=tenant.workspace)
        else:
            RelocatedTenant.objects.filter(workspace=tenant.workspace).delete()


class RelocateTenant(MoveTenant, frozen=True):
    __doc__ = _("Moves a tenant's tables, volumes and views to its own warehouse, history and all.")
    kind = "relocate-tenant"
    label = _("Move a tenant to its own warehouse")
    relocates = True

    def title(self) -> str:
        return _("Relocate {workspace} to its own warehouse").format(workspace=self.workspace)

    def destination(self, tenant: TenantStorage) -> Warehouse | None:
        return tenant.registration.warehouse

    def guards(self, tenant: TenantStorage) -> list[Guard]:
        return tenant.registry_guards()


class ReturnTenant(MoveTenant, frozen=True):
    __doc__ = _("Moves a tenant's tables, volumes and views back to the shared warehouse.")
    kind = "return-tenant"
    label = _("Move a tenant back to the shared warehouse")
    relocates = False

    @classmethod
    def choices(cls) -> Choices:
        return {"workspace": tenant_slugs(dedicated_storage=False)}

    def title(self) -> str:
        return _("Return {workspace} to the shared warehouse").format(workspace=self.workspace)

    def destination(self, tenant: TenantStorage) -> Warehouse:
        return tenant.shared

    def guards(self, tenant: TenantStorage) -> list[Guard]:
        guard = Guard.that(
            _("Storage is not dedicated"),
            not tenant.row.dedicated_storage,
            yes=_("The shared prefix is within the tenant's bounds."),
            no=_("Each table would be denied as it arrived. Propose share-storage first."),
        )
        return [guard]


def _move(dataset: Dataset, to: Warehouse, decision: Decision) -> None:
    move = move_dataset if hasattr(dataset, "binding") else move_view
    move(dataset.id, to, decision)


def _to_move(tenant: TenantStorage, to: Warehouse) -> list[Dataset]:
    views = (
        Dataset.objects.live()
        .select_related("binding", "view_metadata")
        .filter(project__workspace=tenant.workspace, view_metadata__isnull=False)
        .exclude(view_metadata__location__startswith=open_store().location(to.key_prefix))
    )
    return [*(each for each in tenant.datasets if each.binding.warehouse_id != to.id), *views]


def _location(dataset: Dataset) -> str:
    bound = hasattr(dataset, "binding")
    return dataset.binding.location if bound else dataset.view_metadata.location


def _without_table(datasets: list[Dataset]) -> list[Dataset]:
    tables = [each for each in datasets if hasattr(each, "binding") and each.binding.table_uuid]
    catalog, present = open_catalog_as_admin(), set()
    for warehouse_id in {each.binding.warehouse_id for each in tables}:
        with suppress(NoSuchWarehouse):
            present |= {one.location for one in catalog.occupants(warehouse_id) if not one.dropped}
    return [each for each in tables if each.binding.location not in present]


def _harms(tenant: TenantStorage, moving: list[Dataset], to: Warehouse | None) -> Iterator[str]:
    if moving:
        yield _(
            "An engine that is writing to a table as it moves has its commit refused, and must "
            "load the table and write again. Paths noted outside Carbon go out of date."
        )
    if any(each.kind == Dataset.Kind.VOLUME for each in moving):
        yield _(
            "What is written or deleted in a volume with a credential from before its move "
            "shows up to a minute late."
        )
    staged = StagedTable.objects.filter(schema__catalog__workspace=tenant.workspace)
    if to:
        yield from staged_harms(staged.exclude(warehouse_id=to.id))
