"""Chooses the warehouse for a tenant's new objects, and checks the registry for drift."""

from contextlib import suppress
from dataclasses import dataclass

from django.conf import settings
from django.db.models import Q

from governance import locks
from governance.models import Installation, TenantWarehouse, Workspace
from governance.refusals import WarehouseDrift
from governance.vending.belt import Bounds
from storage.catalog import Catalog, Warehouse, open_catalog_as_admin
from storage.errors import NoSuchWarehouse, Unsupported
from storage.messages import _, join

# Folders of a warehouse in which the gate, and not the catalog, assigns locations.
VOLUMES, VIEWS = "volumes", "views"


@dataclass(frozen=True)
class Registration:
    """A registry row beside what the catalog says of the warehouse that it names."""

    row: TenantWarehouse
    warehouse: Warehouse | None
    grantees: frozenset[str] | None

    @classmethod
    def read(cls, row: TenantWarehouse, catalog: Catalog) -> "Registration":
        try:
            return cls(row, catalog.warehouse(row.warehouse_id), catalog.grantees(row.warehouse_id))
        except NoSuchWarehouse:
            return cls(row, None, None)

    @property
    def prefix_drift(self) -> str | None:
        registered = self.row.key_prefix
        if self.warehouse is None:
            why = _("The registry says {registered}, but the catalog has no such warehouse.")
            return why.format(registered=registered)
        if registered.rstrip("/") != self.warehouse.key_prefix.rstrip("/"):
            why = _("The registry says {registered}, but the catalog says {actual}.")
            return why.format(registered=registered, actual=self.warehouse.key_prefix)
        return None

    @property
    def missing_grant(self) -> str | None:
        if self.grantees is None or settings.CATALOG_IDENTITY in self.grantees:
            return None
        why = _("The catalog identity {identity} has no grant on the warehouse.")
        return why.format(identity=settings.CATALOG_IDENTITY)

    def bounds(self, shared_prefix: str | None) -> Bounds:
        row, actual = self.row, self.warehouse.key_prefix if self.warehouse else None
        bucket = settings.S3_BUCKET
        return Bounds(bucket, row.dedicated_storage, row.key_prefix, shared_prefix, actual)


def serve_from(warehouse: Warehouse, catalog: Catalog) -> None:
    """Grants it to Carbon. Where Carbon cannot, the census tells if the grant is missing."""
    with suppress(Unsupported):
        catalog.grant(warehouse.id, settings.CATALOG_IDENTITY)


def warehouse_for_birth(workspace: Workspace) -> Warehouse:
    catalog = open_catalog_as_admin()
    # So that no birth lands behind a move or a dedication.
    locks.shared_transaction_lock(locks.Lock.BOUNDS, workspace.id)
    in_its_own = Q(dedicated_storage=True) | Q(workspace__relocated__isnull=False)
    row = TenantWarehouse.objects.filter(in_its_own, workspace=workspace).first()
    if row is None:
        return catalog.warehouse(Installation.get().shared_warehouse_id)
    registration = Registration.read(row, catalog)
    faults = [fault for fault in (registration.prefix_drift, registration.missing_grant) if fault]
    if faults or registration.warehouse is None:
        raise WarehouseDrift(
            _(
                "The warehouse of {workspace} has drifted. {faults} Nothing was created; an owner "
                "must repair the registry first."
            ).format(workspace=workspace, faults=join(" ", faults)),
            field="workspace",
        )
    return registration.warehouse
