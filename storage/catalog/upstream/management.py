"""Lakekeeper's management API, and how its answers differ from the Iceberg REST spec's."""

from collections.abc import Callable
from uuid import UUID

from storage import errors
from storage.catalog.interface import Json, Warehouse
from storage.catalog.metadata.json_input import holds_nul
from storage.catalog.upstream.connection import Connection, DatabaseFailed
from storage.catalog.upstream.lakekeeper_limits import check_defaults, check_types
from storage.catalog.upstream.routes import paged, understood
from storage.messages import _
from storage.objects import ObjectStore


class LakekeeperConnection(Connection):
    # Without it each load of a table mints a credential, which on R2 is a call to Cloudflare.
    HEADERS = {"X-Iceberg-Access-Delegation": "client-managed"}
    ERRORS = {
        (400, "CreateWarehouseStorageProfileOverlap"): errors.AlreadyExists,
        (401, "Unauthorized"): errors.NotPermitted,  # The token is good, and lacks a grant.
        (409, "FailedToSetProperties"): errors.Unsupported,
        (409, "NamespaceNotEmptyException"): errors.BadRequest,
        (409, "NamespaceProtected"): errors.BadRequest,
        (409, "WarehouseHasUnfinishedTasks"): errors.BadRequest,
        (409, "WarehouseNotEmpty"): errors.BadRequest,
        (409, "WarehouseProtected"): errors.BadRequest,
        (503, "CatalogBackendError"): DatabaseFailed,
    }

    def call(
        self, method: str, url: str, body: Json | None = None, query: Json | None = None
    ) -> Json:
        check_defaults(body or {})
        try:
            return super().call(method, url, body, query)
        except errors.BadRequest:
            check_types(body or {})  # Only now, since a later Lakekeeper may have them.
            raise

    def encode(self, body: Json) -> bytes:
        """Refuses a NUL, which Lakekeeper would answer with 503, as if it were down."""
        data = super().encode(body)
        if holds_nul(data):
            raise errors.Unsupported(_("Lakekeeper cannot store text that holds a NUL character"))
        return data


class Management:
    """Calls the management API as one login."""

    def __init__(self, connection: Connection, url: str, store: Callable[[], ObjectStore]) -> None:
        self.connection, self._store = connection, store
        self.catalog_url = url.rstrip("/")
        self.server_url = self.catalog_url.removesuffix("/catalog")

    def call(
        self, method: str, path: str, body: Json | None = None, query: Json | None = None
    ) -> Json:
        return self.connection.call(method, self._url(path), body, query)

    def warehouses(self, project: str | None = None) -> list[Warehouse]:
        listed = self.call("GET", "warehouse", query={"projectId": project})
        with understood():
            return sorted(map(self.as_warehouse, listed["warehouses"]), key=lambda each: each.name)

    def describe(self, warehouse_id: UUID) -> Json:
        return self._about(warehouse_id, "")

    def actions(self, warehouse_id: UUID) -> set[str]:
        """What this login may do with a warehouse, however it came by the grants."""
        return _allowed(self._about(warehouse_id, "/actions"))

    def project_actions(self) -> set[str]:
        return _allowed(self.call("GET", "project/actions"))

    def deleted_tabulars(self, warehouse_id: UUID) -> list[Json]:
        url = self._url(f"warehouse/{warehouse_id}/deleted-tabulars")
        return list(paged(self.connection, url, "tabulars", {}, token=None))

    def as_warehouse(self, described: Json) -> Warehouse:
        with understood():
            profile = described["storage-profile"]
            prefix = f"{(profile.get('key-prefix') or '').strip('/')}/".removeprefix("/")
            if (profile["type"], profile.get("bucket")) != ("s3", self._store().bucket):
                # No key of Carbon's bucket starts with this, so it bounds and claims nothing there.
                prefix = f"{profile['type']}://{profile.get('bucket', '')}/{prefix}"
            return Warehouse(UUID(described["warehouse-id"]), described["name"], prefix)

    def _about(self, warehouse_id: UUID, route: str) -> Json:
        try:
            return self.call("GET", f"warehouse/{warehouse_id}{route}")
        except (errors.NotFound, errors.NotPermitted) as error:
            why = _("Warehouse {warehouse} does not exist, or is not granted. {error}")
            raise errors.NoSuchWarehouse(why.format(warehouse=warehouse_id, error=error)) from None

    def _url(self, path: str) -> str:
        return f"{self.server_url}/management/v1/{path}"


def _allowed(answer: Json) -> set[str]:
    with understood():
        return {each["action"] for each in answer["allowed-actions"]}
