"""Lakekeeper's management API, and how its answers differ from the Iceberg REST spec's."""

import re
from collections.abc import Callable
from uuid import UUID

from storage.catalog.interface import Json, Warehouse
from storage.catalog.upstream.connection import Connection, DatabaseFailed
from storage.catalog.upstream.routes import paged, understood
from storage.errors import (
    AlreadyExists,
    BadRequest,
    NoSuchWarehouse,
    NotFound,
    NotPermitted,
    Unsupported,
)
from storage.messages import _
from storage.objects import ObjectStore

# In JSON text, and not after a backslash that is itself escaped.
_NUL = re.compile(rb"(?<!\\)(?:\\\\)*\\u0000")


class LakekeeperConnection(Connection):
    # Or each load of a table mints a credential, which on R2 is a call to Cloudflare.
    HEADERS = {"X-Iceberg-Access-Delegation": "client-managed"}
    ERRORS = {
        (400, "CreateWarehouseStorageProfileOverlap"): AlreadyExists,
        (401, "Unauthorized"): NotPermitted,  # The token is good, and lacks a grant.
        (409, "FailedToSetProperties"): Unsupported,
        (409, "NamespaceNotEmptyException"): BadRequest,
        (409, "NamespaceProtected"): BadRequest,
        (409, "WarehouseHasUnfinishedTasks"): BadRequest,
        (409, "WarehouseNotEmpty"): BadRequest,
        (409, "WarehouseProtected"): BadRequest,
        (503, "CatalogBackendError"): DatabaseFailed,
    }

    def encode(self, body: Json) -> bytes:
        """Lakekeeper would answer a NUL with 503, as if it were down."""
        data = super().encode(body)
        if _NUL.search(data):
            raise Unsupported(_("Lakekeeper cannot store text that holds a NUL character"))
        return data


class Management:
    """As one login."""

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
        except (NotFound, NotPermitted) as error:
            why = _("Warehouse {warehouse} does not exist, or is not granted. {error}")
            raise NoSuchWarehouse(why.format(warehouse=warehouse_id, error=error)) from None

    def _url(self, path: str) -> str:
        return f"{self.server_url}/management/v1/{path}"


def _allowed(answer: Json) -> set[str]:
    with understood():
        return {each["action"] for each in answer["allowed-actions"]}
