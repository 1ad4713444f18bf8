"""Serves two catalogs as one, while tables are re-registered from one into the other."""

from collections.abc import Callable, Collection, Sequence
from typing import Any
from uuid import UUID

from storage.catalog.interface import (
    Catalog,
    Coverage,
    LoadedTable,
    TableChange,
    TableRef,
    Warehouse,
)
from storage.errors import CatalogUnavailable, NoSuchWarehouse, StorageError, Unsupported
from storage.messages import _


def _routed(name: str) -> Callable[..., Any]:
    """Makes a method that calls the catalog in which its first argument's warehouse is."""

    def method(self: "CatalogPair", target: UUID | TableRef, *args: Any, **kwargs: Any) -> Any:
        catalog = self._of(target.warehouse_id if isinstance(target, TableRef) else target)
        return getattr(catalog, name)(target, *args, **kwargs)

    return method


class CatalogPair(Catalog):
    """A call goes to the catalog that has its warehouse. New warehouses go to the first."""

    warehouse = _routed("warehouse")
    delete_warehouse = _routed("delete_warehouse")
    is_warehouse_protected = _routed("is_warehouse_protected")
    grantees = _routed("grantees")
    grant = _routed("grant")
    revoke = _routed("revoke")
    tables = _routed("tables")
    dropped_tables = _routed("dropped_tables")
    occupants = _routed("occupants")
    is_protected = _routed("is_protected")
    create_table = _routed("create_table")
    stage_table = _routed("stage_table")
    commit_staged = _routed("commit_staged")
    register_table = _routed("register_table")
    load_table = _routed("load_table")
    load_version = _routed("load_version")
    drop_table = _routed("drop_table")
    undrop_table = _routed("undrop_table")

    def __init__(self, first: Catalog, second: Catalog) -> None:
        self._both = (first, second)
        self.makes_warehouses = first.makes_warehouses
        self.rests_for = max(first.rests_for, second.rests_for)
        self._holders: dict[UUID, Catalog] = {}

    def warehouses(self) -> list[Warehouse]:
        return [warehouse for catalog in self._both for warehouse in catalog.warehouses()]

    def create_warehouse(self, name: str, key_prefix: str) -> Warehouse:
        return self._both[0].create_warehouse(name, key_prefix)

    def coverage(self, listed: Sequence[Warehouse], remembered: Collection[UUID]) -> Coverage:
        first, second = (catalog.coverage(listed, remembered) for catalog in self._both)
        reason = _("Nothing is purged while tables are changing catalogs.")
        return Coverage((), reason, first.others + second.others)

    def move_table(
        self, table: LoadedTable, ref: TableRef, metadata_location: str, location: str
    ) -> LoadedTable:
        return self._of_all([table.ref, ref]).move_table(table, ref, metadata_location, location)

    def release_table(self, table: LoadedTable) -> None:
        self._of(table.ref.warehouse_id).release_table(table)

    def commit(self, changes: Sequence[TableChange]) -> list[LoadedTable]:
        return self._of_all([each.ref for each in changes]).commit(changes) if changes else []

    def purge_expired(self) -> int:
        """Purges in both, even if one is down."""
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
        """Finds a warehouse's catalog. While one is down, no warehouse is said to be absent."""
        if holder := self._holders.get(warehouse_id):
            return holder
        failure: StorageError = NoSuchWarehouse.named(warehouse_id)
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
