"""Lakekeeper, whose management API tells of warehouses, grants and its own soft deletes."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from uuid import UUID

from storage import errors
from storage.catalog import names
from storage.catalog.config import Upstream
from storage.catalog.interface import (
    RESTORABLE_FOR,
    Coverage,
    DroppedTable,
    Json,
    Occupant,
    TableRef,
    Warehouse,
)
from storage.catalog.upstream.connection import pause
from storage.catalog.upstream.coverage import CoverageReader
from storage.catalog.upstream.deleted_locations import DeletedLocations
from storage.catalog.upstream.grants import WarehouseGrants
from storage.catalog.upstream.lakekeeper_limits import check_defaults, check_refs
from storage.catalog.upstream.management import LakekeeperConnection, Management
from storage.catalog.upstream.routes import Routes, understood
from storage.catalog.upstream.soft_delete import HoldState
from storage.catalog.upstream.tables import InactiveWarehouse, UpstreamCatalog
from storage.catalog.upstream.warehouse_tables import WarehouseTables
from storage.messages import _
from storage.objects import ObjectStore

# How often the winner of a race for a key prefix looks whether the losers have withdrawn.
LOOKS_AFTER_A_RACE = 8


class Lakekeeper(UpstreamCatalog):
    connection_class = LakekeeperConnection

    def __init__(self, config: Upstream, store: Callable[[], ObjectStore], *, admin: bool) -> None:
        super().__init__(config, store, admin=admin)
        self._api = serving = Management(self._connection, config.url, store)
        if admin and config.admin_login:
            serving = Management(LakekeeperConnection(config, config.login), config.url, store)
        self._grants = WarehouseGrants(self._api, serving, config)
        self._deleted_locations = DeletedLocations(store)
        self._coverage = CoverageReader(self._api, store)
        self.makes_warehouses = bool(config.storage_key)

    # Warehouses

    def warehouses(self) -> list[Warehouse]:
        """Lists the active ones. Lakekeeper has a parameter for the rest, but refuses any value."""
        try:
            return self._api.warehouses()
        except (errors.NotFound, errors.NotPermitted) as error:  # No grant in the project.
            if self.is_admin:
                raise errors.CatalogUnavailable(str(error)) from None
            return []

    def warehouse(self, warehouse_id: UUID) -> Warehouse:
        return self._api.as_warehouse(self._api.describe(warehouse_id))

    def coverage(self, listed: Sequence[Warehouse], remembered: Collection[UUID]) -> Coverage:
        own = set(self.warehouses())
        routes = [self._tables_of(each.id).routes for each in listed if each in own]
        return self._coverage.read(routes, remembered)

    def create_warehouse(self, name: str, key_prefix: str) -> Warehouse:
        self._require_admin(_("create a warehouse"))
        names.check_name(name, _("A warehouse's name"))
        names.check_prefix(key_prefix)
        if not self.makes_warehouses:
            why = _(
                "Lakekeeper needs a key to the bucket for a new warehouse: set the catalog's "
                "STORAGE_KEY, or create the warehouse there"
            )
            raise errors.Unsupported(why)
        for other in self.warehouses():
            if names.clash(name, key_prefix, other):
                raise _taken(name, key_prefix, other)
        request = self._new_warehouse(name, key_prefix)
        created = self._api.as_warehouse(self._api.call("POST", "warehouse", request))
        self._withdraw_if_overlapping(created)
        return created

    def delete_warehouse(self, warehouse_id: UUID) -> None:
        self._require_admin(_("delete a warehouse"))
        contents = self._reloaded(warehouse_id)
        name = contents.warehouse.name
        if self.is_warehouse_protected(warehouse_id):
            why = _("The catalog protects the warehouse {name!r} against deletion")
            raise errors.BadRequest(why.format(name=name))
        self._purge_expired(contents)
        moved = [hold for hold in contents.standing() if hold.state == HoldState.MOVED]
        self._purge(contents, list(filter(self._has_arrived, moved)))
        if count := len(self._all_occupants(warehouse_id)):
            why = _("Warehouse {name!r} still holds live or restorable tables: {count}")
            raise errors.BadRequest(why.format(name=name, count=count))
        # Lakekeeper wants even the empty ones gone, and itself refuses one that holds a view.
        for namespace in reversed(list(contents.routes.descendants())):
            contents.routes.drop_namespace(namespace)
        self._api.call("DELETE", f"warehouse/{warehouse_id}")

    def _withdraw_if_overlapping(self, created: Warehouse) -> None:
        """Settles a race for a prefix, which Lakekeeper allows: all but the lowest id withdraw."""
        name, key_prefix = created.name, created.key_prefix
        for attempt in range(1, LOOKS_AFTER_A_RACE + 1):
            others = (each for each in self.warehouses() if each.id != created.id)
            rivals = [each for each in others if names.clash(name, key_prefix, each)]
            if not rivals:
                return
            if any(rival.id < created.id for rival in rivals):
                break
            time.sleep(pause(attempt))
        self._api.call("DELETE", f"warehouse/{created.id}")
        raise _taken(name, key_prefix, rivals[0])

    def _new_warehouse(self, name: str, key_prefix: str) -> Json:
        store = self._store()
        key_id, __, secret = self._config.storage_key.partition(":")
        endpoint = store.file_io_properties().get("s3.endpoint")
        seconds = int(RESTORABLE_FOR.total_seconds())
        return {
            "warehouse-name": name,
            "delete-profile": {"type": "soft", "expiration-seconds": seconds},
            "storage-profile": {
                "type": "s3",
                "bucket": store.bucket,
                "key-prefix": key_prefix.removesuffix("/"),
                "region": store.file_io_properties()["s3.region"],
                "endpoint": endpoint,
                "flavor": "s3-compat" if endpoint else "aws",
                "path-style-access": bool(endpoint),
                "sts-enabled": False,  # Carbon vends.
            },
            "storage-credential": {
                "type": "s3",
                "credential-type": "access-key",
                "access-key-id": key_id,
                "secret-access-key": secret,
            },
        }

    def _open_tables(self, warehouse_id: UUID) -> WarehouseTables:
        warehouse = self._active(warehouse_id)
        # Carbon's own hold has served as the soft delete, so Lakekeeper is not to add another.
        routes = Routes(self._connection, self._config.url, warehouse, drop={"force": "true"})
        return WarehouseTables(routes, is_anothers=lambda table: False)

    def _reloaded(self, warehouse_id: UUID) -> WarehouseTables:
        self._active(warehouse_id)
        return self._tables_of(warehouse_id)

    def _active(self, warehouse_id: UUID) -> Warehouse:
        described = self._api.describe(warehouse_id)
        warehouse = self._api.as_warehouse(described)
        if described.get("status") != "active":
            why = _("Warehouse {warehouse!r} is inactive, so its tables are unknown")
            raise InactiveWarehouse(why.format(warehouse=warehouse.name))
        return warehouse

    def _require_whole_listing(self, warehouse: Warehouse) -> None:
        """Refuses a partial view: a grant on one table shows its warehouse, and no other table."""
        if self.is_admin and "list_everything" not in self._api.actions(warehouse.id):
            why = _(
                "The catalog shows Carbon only a part of the warehouse {warehouse!r}. Grant it "
                "describe on that warehouse, or on the project"
            )
            raise errors.NotPermitted(why.format(warehouse=warehouse.name))

    # Tables

    def check_storable(self, document: Json) -> None:
        check_defaults(document)
        check_refs(document)

    def _check_commit(self, document: Json) -> None:
        check_refs(document)  # The connection checks the schemas that are sent.

    # Grants

    def grantees(self, warehouse_id: UUID) -> frozenset[str] | None:
        self._require_admin(_("read grants"))
        return self._grants.grantees(warehouse_id)

    def grant(self, warehouse_id: UUID, identity: str) -> None:
        self._require_admin(_("change grants"))
        self._grants.grant(warehouse_id, identity)

    def revoke(self, warehouse_id: UUID, identity: str) -> None:
        self._require_admin(_("change grants"))
        self._grants.revoke(warehouse_id, identity)

    # Protection

    def is_warehouse_protected(self, warehouse_id: UUID) -> bool:
        return bool(self._api.describe(warehouse_id).get("protected"))

    def is_protected(self, ref: TableRef, uuid: UUID) -> bool:
        """Asks Lakekeeper, which does not enforce it on Carbon's renames and forced drops."""
        try:
            answer = self._api.call("GET", f"warehouse/{ref.warehouse_id}/table/{uuid}/protection")
        except errors.NotFound:
            self._active(ref.warehouse_id)
            return False
        with understood():
            return bool(answer["protected"])

    # The soft deletes of those who go straight to Lakekeeper

    def undrop_table(self, ref: TableRef, uuid: UUID) -> None:
        with suppress(errors.NoSuchTable):
            return super().undrop_table(ref, uuid)
        for table in self._deleted(ref.warehouse_id):
            if (table.ref, table.uuid) == (ref, uuid) and table.expires_at > datetime.now(UTC):
                return self._undelete(ref, uuid)
        raise errors.NoSuchTable.to_restore(ref)

    def _revive(self, table: Occupant, ref: TableRef) -> None:
        with suppress(errors.NoSuchTable):
            return super()._revive(table, ref)
        self._undelete(table.ref, table.uuid)
        if ref != table.ref:
            self._tables_of(ref.warehouse_id).routes.rename(table.ref, ref)
        return None

    def _undelete(self, ref: TableRef, uuid: UUID) -> None:
        targets = {"targets": [{"type": "table", "id": str(uuid)}]}
        self._api.call("POST", f"warehouse/{ref.warehouse_id}/deleted-tabulars/undrop", targets)

    def _deleted(self, warehouse_id: UUID) -> list[DroppedTable]:
        prefix = self._reloaded(warehouse_id).warehouse.key_prefix
        listed = self._api.deleted_tabulars(warehouse_id)
        with understood():
            tables = {
                UUID(each["id"]): (
                    TableRef(warehouse_id, tuple(each["namespace"]), each["name"]),
                    datetime.fromisoformat(each["deleted-at"]),
                    datetime.fromisoformat(each["expiration-date"]),
                )
                for each in listed
                if each["typ"] == "table"
            }
        deletions = {(uuid, at) for uuid, (ref, at, until) in tables.items()}
        places = self._deleted_locations.find(prefix, deletions)
        return [
            DroppedTable(ref, uuid, *places[uuid, at], at, until)
            for uuid, (ref, at, until) in tables.items()
        ]


def _taken(name: str, key_prefix: str, other: Warehouse) -> errors.AlreadyExists:
    why = _(
        "The name {name!r} or the key prefix {prefix!r} is taken by the warehouse {owner!r} at "
        "{taken!r}"
    )
    why = why.format(name=name, prefix=key_prefix, owner=other.name, taken=other.key_prefix)
    return errors.AlreadyExists(why)
