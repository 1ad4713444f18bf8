"""Lakekeeper, whose management API tells of warehouses, grants and its own soft deletes."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from uuid import UUID

from storage.catalog import names
from storage.catalog.config import Upstream
from storage.catalog.interface import (
    RESTORABLE_FOR,
    DroppedTable,
    Json,
    Occupant,
    TableRef,
    Warehouse,
)
from storage.catalog.upstream.connection import NoSuchRoute
from storage.catalog.upstream.holds import State
from storage.catalog.upstream.remains import Remains
from storage.catalog.upstream.routes import Routes, paged, understood
from storage.catalog.upstream.shelf import Shelf
from storage.catalog.upstream.tables import InactiveWarehouse, UpstreamCatalog
from storage.errors import (
    AlreadyExists,
    BadRequest,
    NoSuchTable,
    NoSuchWarehouse,
    NotFound,
    NotPermitted,
    Unsupported,
)
from storage.objects import ObjectStore

# The relations that together let an identity serve and write. An owner has both.
SERVING = frozenset({"create", "modify"})


class Lakekeeper(UpstreamCatalog):
    def __init__(self, config: Upstream, store: Callable[[], ObjectStore], *, admin: bool) -> None:
        super().__init__(config, store, admin=admin)
        self._management = f"{config.url.rstrip('/').removesuffix('/catalog')}/management/v1"
        self._identity, self._user = config.identity, config.user or config.identity
        self._remains = Remains(store)
        self.makes_warehouses = bool(config.storage_key)

    # Warehouses

    def warehouses(self) -> list[Warehouse]:
        listed = self._call("GET", "warehouse", query={"warehouseStatus": ["active", "inactive"]})
        with understood():
            return sorted(map(self._warehouse, listed["warehouses"]), key=lambda each: each.name)

    def warehouse(self, warehouse_id: UUID) -> Warehouse:
        described = self._describe(warehouse_id)
        with understood():
            return self._warehouse(described)

    def create_warehouse(self, name: str, key_prefix: str) -> Warehouse:
        self._require_admin("create a warehouse")
        names.check_name(name, "A warehouse's name")
        names.check_prefix(key_prefix)
        if not self.makes_warehouses:
            raise Unsupported(
                "Lakekeeper needs a key to the bucket for a new warehouse: set the catalog's "
                "STORAGE_KEY, or create the warehouse there"
            )
        for other in self.warehouses():
            if names.clash(name, key_prefix, other):
                raise AlreadyExists(
                    f"The name {name!r} or the key prefix {key_prefix!r} is taken by the warehouse "
                    f"{other.name!r} at {other.key_prefix!r}"
                )
        created = self._call("POST", "warehouse", self._new_warehouse(name, key_prefix))
        with understood():
            return self._warehouse(created)

    def delete_warehouse(self, warehouse_id: UUID) -> None:
        self._require_admin("delete a warehouse")
        shelf = self._afresh(warehouse_id)
        self._purge_expired(shelf)
        moved = [hold for hold in shelf.standing() if hold.state == State.MOVED]
        self._purge(shelf, list(filter(self._has_arrived, moved)))
        if count := len(self._everyone(warehouse_id)):
            name = shelf.warehouse.name
            raise BadRequest(f"Warehouse {name!r} still holds live or restorable tables: {count}")
        self._call("DELETE", f"warehouse/{warehouse_id}")

    def _describe(self, warehouse_id: UUID) -> Json:
        try:
            return self._call("GET", f"warehouse/{warehouse_id}")
        except (NotFound, NotPermitted):
            raise NoSuchWarehouse(
                f"Warehouse {warehouse_id} does not exist, or is not granted"
            ) from None

    def _warehouse(self, described: Json) -> Warehouse:
        profile = described["storage-profile"]
        prefix = f"{(profile.get('key-prefix') or '').strip('/')}/".removeprefix("/")
        if (profile["type"], profile.get("bucket")) != ("s3", self._store().bucket):
            # No key of Carbon's bucket starts with this, so it bounds and claims nothing there.
            prefix = f"{profile['type']}://{profile.get('bucket', '')}/{prefix}"
        return Warehouse(UUID(described["warehouse-id"]), described["name"], prefix)

    def _new_warehouse(self, name: str, key_prefix: str) -> Json:
        store = self._store()
        key_id, _, secret = self._config.storage_key.partition(":")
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

    def _open_shelf(self, warehouse_id: UUID) -> Shelf:
        warehouse = self._active(warehouse_id)
        # Carbon's own hold has served as the soft delete, so Lakekeeper is not to add another.
        routes = Routes(self._connection, self._config.url, warehouse, drop={"force": "true"})
        return Shelf(routes, is_anothers=lambda table: False)

    def _afresh(self, warehouse_id: UUID) -> Shelf:
        self._active(warehouse_id)
        return self._shelf(warehouse_id)

    def _active(self, warehouse_id: UUID) -> Warehouse:
        described = self._describe(warehouse_id)
        with understood():
            warehouse = self._warehouse(described)
        if described.get("status") != "active":
            raise InactiveWarehouse(
                f"Warehouse {warehouse.name!r} is inactive, so its tables are unknown"
            )
        return warehouse

    # Grants

    def grantees(self, warehouse_id: UUID) -> frozenset[str] | None:
        self._require_admin("read grants")
        try:
            held = self._relations(warehouse_id)
            users = {user for user, has in held.items() if has >= SERVING or "ownership" in has}
            if self._user not in held and self._inherits(warehouse_id):
                users.add(self._user)
        except (Unsupported, NotPermitted):
            return None
        return frozenset(self._identity if user == self._user else user for user in users)

    def grant(self, warehouse_id: UUID, identity: str) -> None:
        self._assign(warehouse_id, identity, "writes", lambda has: SERVING - has)

    def revoke(self, warehouse_id: UUID, identity: str) -> None:
        self._assign(warehouse_id, identity, "deletes", lambda has: SERVING & has)

    def _assign(
        self,
        warehouse_id: UUID,
        identity: str,
        verb: str,
        choose: Callable[[set[str]], frozenset[str]],
    ) -> None:
        """Lakekeeper refuses to write an assignment twice, and to delete one that is absent."""
        self._require_admin("change grants")
        names.check_name(identity, "An identity")
        user = self._user if identity == self._identity else identity
        if relations := choose(self._relations(warehouse_id).get(user, set())):
            change = {verb: [{"type": each, "user": user} for each in sorted(relations)]}
            self._call("POST", f"permissions/warehouse/{warehouse_id}/assignments", change)

    def _relations(self, warehouse_id: UUID) -> dict[str, set[str]]:
        self._describe(warehouse_id)
        try:
            answer = self._call("GET", f"permissions/warehouse/{warehouse_id}/assignments")
        except (NoSuchRoute, NotFound):
            raise Unsupported("This Lakekeeper's authorizer keeps no grants") from None
        held: dict[str, set[str]] = {}
        with understood():
            for assignment in (each for each in answer["assignments"] if "user" in each):
                held.setdefault(assignment["user"], set()).add(assignment["type"])
        return held

    def _inherits(self, warehouse_id: UUID) -> bool:
        """Through a role or the project, neither of which the warehouse's assignments show."""
        query = {"principalUser": self._user}
        answer = self._call("GET", f"warehouse/{warehouse_id}/actions", query=query)
        with understood():
            return any(each["action"] == "create_namespace" for each in answer["allowed-actions"])

    # The soft deletes of those who go straight to Lakekeeper

    def undrop_table(self, ref: TableRef, uuid: UUID) -> None:
        with suppress(NoSuchTable):
            return super().undrop_table(ref, uuid)
        for table in self._deleted(ref.warehouse_id):
            if (table.ref, table.uuid) == (ref, uuid) and table.expires_at > datetime.now(UTC):
                return self._undelete(ref, uuid)
        raise NoSuchTable(f"No dropped table {names.dotted(ref)} can be restored")

    def _revive(self, table: Occupant, ref: TableRef) -> None:
        with suppress(NoSuchTable):
            return super()._revive(table, ref)
        self._undelete(table.ref, table.uuid)
        if ref != table.ref:
            self._shelf(ref.warehouse_id).routes.rename(table.ref, ref)
        return None

    def _undelete(self, ref: TableRef, uuid: UUID) -> None:
        targets = {"targets": [{"type": "table", "id": str(uuid)}]}
        self._call("POST", f"warehouse/{ref.warehouse_id}/deleted-tabulars/undrop", targets)

    def _deleted(self, warehouse_id: UUID) -> list[DroppedTable]:
        prefix = self._afresh(warehouse_id).warehouse.key_prefix
        url = f"{self._management}/warehouse/{warehouse_id}/deleted-tabulars"
        listed = list(paged(self._connection, url, "tabulars", {}))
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
        places = self._remains.find(prefix, {(uuid, at) for uuid, (_, at, _) in tables.items()})
        return [
            DroppedTable(ref, uuid, *places[uuid, at], at, until)
            for uuid, (ref, at, until) in tables.items()
        ]

    def _call(
        self, method: str, path: str, body: Json | None = None, query: Json | None = None
    ) -> Json:
        return self._connection.call(method, f"{self._management}/{path}", body, query)
