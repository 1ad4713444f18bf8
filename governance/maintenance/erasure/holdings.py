"""Finds what a tenant has, and what of others' would be lost with it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from governance import models
from governance.census.planes import warehouses_on_record
from governance.datasets.locations import Claim, recorded_claims
from governance.models import Dataset, Workspace
from storage.catalog import Occupant, TableRef, Warehouse, open_catalog_as_admin
from storage.catalog.names import clash
from storage.errors import NotFound
from storage.messages import _
from storage.objects import open_store, overlaps


@dataclass(frozen=True)
class Holdings:
    """What a tenant has in the three planes."""

    workspace: Workspace

    @property
    def datasets(self) -> models.DatasetQuerySet:
        """Dropped ones too."""
        return Dataset.objects.filter(project__workspace=self.workspace).order_by("name", "id")

    @property
    def staged(self) -> QuerySet[models.StagedTable]:
        return models.StagedTable.objects.filter(schema__catalog__workspace=self.workspace)

    @cached_property
    def registry(self) -> models.TenantWarehouse | None:
        return models.TenantWarehouse.objects.filter(workspace=self.workspace).first()

    @cached_property
    def warehouse(self) -> Warehouse | None:
        """Its own, which the shared one never is."""
        shared = models.Installation.get().shared_warehouse_id
        if self.registry and self.registry.warehouse_id != shared:
            with suppress(NotFound):
                return open_catalog_as_admin().warehouse(self.registry.warehouse_id)
        return None

    @property
    def prefix(self) -> str | None:
        return open_store().location(self.warehouse.key_prefix) if self.warehouse else None

    @cached_property
    def folders(self) -> set[str]:
        claimed = {c.location for c in recorded_claims() if c.workspace_id == self.workspace.id}
        return {each.rstrip("/") for each in (*claimed, self.prefix) if each}

    def occupants(self) -> list[Occupant]:
        return open_catalog_as_admin().occupants(self.warehouse.id) if self.warehouse else []

    def of_others(self) -> list[str]:
        """Names what is not the tenant's, and would be deleted or damaged with it."""
        own, others = self.workspace.id, list[str]()
        folders = tuple(f"{each}/" for each in self.folders)
        for claim in recorded_claims():
            is_inside = f"{claim.location}/".startswith(folders)
            if is_inside and claim.workspace_id not in (None, own) and not _is_purged(claim):
                others.append(str(claim))
        borrowing = models.Manifest.objects.exclude(borrowed=[])
        for table, files in borrowing.values_list("table", "borrowed"):
            if not f"{table}/".startswith(folders) and any(f.startswith(folders) for f in files):
                others.append(_("the table at {location}").format(location=table))
        if self.warehouse:
            others += self._sharing(self.warehouse)
        return sorted(set(others))

    def protected(self) -> list[str]:
        bound = models.Binding.objects.filter(dataset__in=self.datasets).exclude(table_uuid=None)
        tables: set[Any] = {(each.ref, each.table_uuid) for each in bound}
        tables |= {(each.ref, each.uuid) for each in self.occupants()}
        found = sorted(str(ref) for ref, uuid in tables if _is_protected(ref, uuid))
        if self.warehouse and open_catalog_as_admin().is_warehouse_protected(self.warehouse.id):
            found.append(_("the warehouse {name}").format(name=self.warehouse.name))
        return found

    def _sharing(self, warehouse: Warehouse) -> Iterator[str]:
        rows = models.TenantWarehouse.objects.filter(warehouse_id=warehouse.id)
        for row in rows.exclude(workspace=self.workspace):
            yield _("the tenant {name}").format(name=row.workspace)
        staged = models.StagedTable.objects.filter(warehouse_id=warehouse.id)
        yield from staged.exclude(id__in=self.staged).values_list("location", flat=True)
        catalog, prefix = open_catalog_as_admin(), open_store().location(warehouse.key_prefix)
        for other in (listed := catalog.warehouses()):
            if other.id != warehouse.id and clash(warehouse.name, warehouse.key_prefix, other):
                yield _("the warehouse {name}").format(name=other.name)
        for each in catalog.coverage(listed, warehouses_on_record()).others:
            if overlaps(each.location, prefix):
                yield str(Claim(each.kind, each.location, each.name))


def _is_purged(claim: Claim) -> bool:
    return (claim.is_former or claim.expired) and not any(open_store().list(claim.location))


def _is_protected(ref: TableRef, uuid: UUID) -> bool:
    with suppress(NotFound):
        return open_catalog_as_admin().is_protected(ref, uuid)
    return False
