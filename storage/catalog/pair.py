"""Serves two catalogs as one, while tables are re-registered from one into the other."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from uuid import UUID

from storage.catalog.interface import (
    Catalog,
    Coverage,
    DroppedTable,
    Json,
    LoadedTable,
    Occupant,
    TableChange,
    TableRef,
    Unreadable,
    Warehouse,
)
from storage.errors import CatalogUnavailable, NoSuchWarehouse, StorageError, Unsupported
from storage.messages import _


class CatalogPair(Catalog):
    """A call goes to the catalog that has its warehouse. New warehouses go to the first."""

    def __init__(self, first: Catalog, second: Catalog) -> None:
        self._both = (first, second)
        self.makes_warehouses = first.makes_warehouses
        self.rests_for = max(first.rests_for, second.rests_for)
        self._holders: dict[UUID, Catalog] = {}

    def warehouses(self) -> list[Warehouse]:
        return [warehouse for catalog in self._both for warehouse in catalog.warehouses()]

    def warehouse(self, warehouse_id: UUID) -> Warehouse:
        return self._of(warehouse_id).warehouse(warehouse_id)

    def create_warehouse(self, name: str, key_prefix: str) -> Warehouse:
        return self._both[0].create_warehouse(name, key_prefix)

    def delete_warehouse(self, warehouse_id: UUID) -> None:
        self._of(warehouse_id).delete_warehouse(warehouse_id)

    def grantees(self, warehouse_id: UUID) -> frozenset[str] | None:
        return self._of(warehouse_id).grantees(warehouse_id)

    def grant(self, warehouse_id: UUID, identity: str) -> None:
        self._of(warehouse_id).grant(warehouse_id, identity)

    def revoke(self, warehouse_id: UUID, identity: str) -> None:
        self._of(warehouse_id).revoke(warehouse_id, identity)

    def tables(
        self, warehouse_id: UUID, *, unreadable: Unreadable | None = None
    ) -> Iterator[LoadedTable]:
        return self._of(warehouse_id).tables(warehouse_id, unreadable=unreadable)

    def dropped_tables(self, warehouse_id: UUID) -> Iterator[DroppedTable]:
        return self._of(warehouse_id).dropped_tables(warehouse_id)

    def occupants(
        self, warehouse_id: UUID, *, near: str | None = None, unreadable: Unreadable | None = None
    ) -> list[Occupant]:
        return self._of(warehouse_id).occupants(warehouse_id, near=near, unreadable=unreadable)

    def coverage(self, listed: Sequence[Warehouse], remembered: Collection[UUID]) -> Coverage:
        first, second = (catalog.coverage(listed, remembered) for catalog in self._both)
        reason = _("Nothing is purged while tables are changing catalogs.")
        return Coverage((), reason, first.others + second.others)

    def is_protected(self, ref: TableRef, uuid: UUID) -> bool:
        return self._of(ref.warehouse_id).is_protected(ref, uuid)

    def create_table(self, ref: TableRef, definition: Json) -> LoadedTable:
        return self._of(ref.warehouse_id).create_table(ref, definition)

    def stage_table(self, ref: TableRef, definition: Json) -> LoadedTable:
        return self._of(ref.warehouse_id).stage_table(ref, definition)

    def commit_staged(self, ref: TableRef, updates: Sequence[Json]) -> LoadedTable:
        return self._of(ref.warehouse_id).commit_staged(ref, updates)

    def register_table(self, ref: TableRef, metadata_location: str, location: str) -> LoadedTable:
        return self._of(ref.warehouse_id).register_table(ref, metadata_location, location)

    def move_table(
        self, table: LoadedTable, ref: TableRef, metadata_location: str, location: str
    ) -> LoadedTable:
        return self._of_all([table.ref, ref]).move_table(table, ref, metadata_location, location)

    def release_table(self, table: LoadedTable) -> None:
        self._of(table.ref.warehouse_id).release_table(table)

    def load_table(self, ref: TableRef) -> LoadedTable:
        return self._of(ref.warehouse_id).load_table(ref)

    def commit(self, changes: Sequence[TableChange]) -> list[LoadedTable]:
        return self._of_all([each.ref for each in changes]).commit(changes) if changes else []

    def drop_table(
        self, ref: TableRef, *, purge: bool, until: datetime | None = None, keep_files: bool = False
    ) -> None:
        self._of(ref.warehouse_id).drop_table(ref, purge=purge, until=until, keep_files=keep_files)

    def undrop_table(self, ref: TableRef, uuid: UUID) -> None:
        self._of(ref.warehouse_id).undrop_table(ref, uuid)

    def purge_expired(self) -> int:
        """One that is down does not keep the other from purging."""
        first, second = self._both
        try:
            purged = first.purge_expired()
        finally:
            more = second.purge_expired()
        return purged + more

    def _of_all(self, refs: Sequence[TableRef]) -> Catalog:
        first, *others = {self._of(ref.warehouse_id) for ref in refs}
        if others:
            raise Unsupported(_("These tables are in two catalogs, and no one step can span both"))
        return first

    def _of(self, warehouse_id: UUID) -> Catalog:
        """While one catalog is down the other serves, and no warehouse is said to be absent."""
        if holder := self._holders.get(warehouse_id):
            return holder
        failure: StorageError = NoSuchWarehouse(
            _("Warehouse {warehouse} does not exist, or is not granted").format(
                warehouse=warehouse_id
            )
        )
        for catalog in self._both:
            try:
                catalog.warehouse(warehouse_id)
            except NoSuchWarehouse:
                continue
            except CatalogUnavailable as error:
                failure = error
            else:
                self._holders[warehouse_id] = catalog
                return catalog
        raise failure
