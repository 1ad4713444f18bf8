"""A catalog that speaks Iceberg REST and nothing more. The settings name its warehouses."""

from contextlib import suppress
from functools import cached_property, partial
from typing import NoReturn
from uuid import UUID

from storage.catalog.interface import LoadedTable, Warehouse
from storage.catalog.upstream.connection import Connection
from storage.catalog.upstream.routes import Routes
from storage.catalog.upstream.tables import UpstreamCatalog
from storage.catalog.upstream.warehouse_tables import WarehouseTables
from storage.errors import CatalogUnavailable, NoSuchWarehouse, NotFound, NotPermitted, Unsupported
from storage.messages import _


class PlainCatalog(UpstreamCatalog):
    def warehouses(self) -> list[Warehouse]:
        """Lists those granted. An administrator's refusal raises: files would look orphaned."""
        found = []
        for warehouse in sorted(self._config.warehouses, key=lambda each: each.name):
            try:
                found.append(self.warehouse(warehouse.id))
            except NoSuchWarehouse as error:
                if self.is_admin:
                    raise CatalogUnavailable(str(error)) from None
        return found

    def warehouse(self, warehouse_id: UUID) -> Warehouse:
        return self._routes(warehouse_id).warehouse

    def create_warehouse(self, name: str, key_prefix: str) -> Warehouse:
        self._refuse(_("create a warehouse"))

    def delete_warehouse(self, warehouse_id: UUID) -> None:
        self._refuse(_("delete a warehouse"))

    def grantees(self, warehouse_id: UUID) -> frozenset[str]:
        """Iceberg REST lists no grants, so this finds Carbon's own by asking as that login."""
        self._require_admin(_("read grants"))
        warehouse = self.warehouse(warehouse_id)
        if self._config.admin_login:
            try:
                Routes(self._serving, self._config.url, warehouse, drop={}).children(())
            except (NoSuchWarehouse, NotPermitted):
                return frozenset()
        return frozenset({self._config.identity})

    def grant(self, warehouse_id: UUID, identity: str) -> None:
        self._refuse(_("change grants"))

    def revoke(self, warehouse_id: UUID, identity: str) -> None:
        self._refuse(_("change grants"))

    @cached_property
    def _serving(self) -> Connection:
        return Connection(self._config, self._config.login)

    def _refuse(self, action: str) -> NoReturn:
        self._require_admin(action)
        why = _("Iceberg REST has no way to {action}. Use the catalog's own tools")
        raise Unsupported(why.format(action=action))

    def _open_tables(self, warehouse_id: UUID) -> WarehouseTables:
        return WarehouseTables(self._routes(warehouse_id), partial(self._is_anothers, warehouse_id))

    def _routes(self, warehouse_id: UUID) -> Routes:
        for warehouse in self._config.warehouses:
            if warehouse.id == warehouse_id:
                return Routes(self._connection, self._config.url, warehouse, drop={})
        why = _("Warehouse {warehouse} is not among those in the settings")
        raise NoSuchWarehouse(why.format(warehouse=warehouse_id))

    def _is_anothers(self, warehouse_id: UUID, table: LoadedTable) -> bool:
        """Some catalogs show every warehouse the same tables. Then the location decides."""
        key = table.location.split("/", 3)[-1]
        for other in self._config.warehouses:
            if other.id != warehouse_id and key.startswith(other.key_prefix):
                with suppress(NotFound):
                    return self._tables_of(other.id).routes.load(table.ref).uuid == table.uuid
        return False
