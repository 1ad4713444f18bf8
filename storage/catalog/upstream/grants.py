"""Reads and changes who may serve from a Lakekeeper warehouse."""

from contextlib import suppress
from uuid import UUID

from storage.catalog import names
from storage.catalog.config import Upstream
from storage.catalog.upstream.connection import NoSuchRoute
from storage.catalog.upstream.management import Management
from storage.catalog.upstream.routes import understood
from storage.errors import NoSuchWarehouse, NotFound, NotPermitted, Unsupported
from storage.messages import _

# The relations that together let an identity serve and write. An owner has both.
SERVING = frozenset({"create", "modify"})
# An action that each of them allows.
SERVING_ACTIONS = frozenset({"create_namespace", "rename"})


class WarehouseGrants:
    """`serving` is the login that Carbon calls by its `identity`, and Lakekeeper by its `user`."""

    def __init__(self, admin: Management, serving: Management, config: Upstream) -> None:
        self._admin, self._serving = admin, serving
        self._identity, self._user = config.identity, config.user

    def grantees(self, warehouse_id: UUID) -> frozenset[str] | None:
        """Reads the assignments. Where it cannot, Carbon's own grant may still be known."""
        try:
            held = self._relations(warehouse_id)
        except (Unsupported, NotPermitted):
            actions = self._own_actions(warehouse_id)
            if actions >= SERVING_ACTIONS:
                return frozenset({self._identity})
            # A login that only looks is an observer's, and says nothing of those that write.
            return None if actions else frozenset()
        users = {user for user, has in held.items() if has >= SERVING or "ownership" in has}
        if self._user in users or self._own_actions(warehouse_id) >= SERVING_ACTIONS:
            users = users - {self._user} | {self._identity}
        return frozenset(users)

    def grant(self, warehouse_id: UUID, identity: str) -> None:
        if identity != self._identity or not self._own_actions(warehouse_id) >= SERVING_ACTIONS:
            self._assign(warehouse_id, identity, "writes")

    def revoke(self, warehouse_id: UUID, identity: str) -> None:
        self._assign(warehouse_id, identity, "deletes")

    def _assign(self, warehouse_id: UUID, identity: str, verb: str) -> None:
        """Sends only what changes: Lakekeeper refuses to write twice or delete what is absent."""
        names.check_name(identity, _("An identity"))
        held = self._relations(warehouse_id)
        user = self._own_user(warehouse_id) if identity == self._identity else identity
        has = held.get(user, set())
        if relations := SERVING - has if verb == "writes" else SERVING & has:
            change = {verb: [{"type": each, "user": user} for each in sorted(relations)]}
            self._admin.call("POST", f"permissions/warehouse/{warehouse_id}/assignments", change)

    def _relations(self, warehouse_id: UUID) -> dict[str, set[str]]:
        self._admin.describe(warehouse_id)
        try:
            answer = self._admin.call("GET", f"permissions/warehouse/{warehouse_id}/assignments")
        except (NoSuchRoute, NotFound):
            raise Unsupported(_("This Lakekeeper's authorizer keeps no grants")) from None
        held: dict[str, set[str]] = {}
        with understood():
            for assignment in (each for each in answer["assignments"] if "user" in each):
                held.setdefault(assignment["user"], set()).add(assignment["type"])
        return held

    def _own_actions(self, warehouse_id: UUID) -> set[str]:
        """Asks what Carbon may do, which counts grants through a role or the project too."""
        try:
            return self._serving.actions(warehouse_id)
        except NoSuchWarehouse:
            return set()

    def _own_user(self, warehouse_id: UUID) -> str:
        if not self._user:
            # Lakekeeper knows a user once they have asked for a config, even if it was refused.
            url = f"{self._serving.catalog_url}/v1/config"
            name = self._admin.as_warehouse(self._admin.describe(warehouse_id)).name
            with suppress(NotFound, NotPermitted):
                self._serving.connection.call("GET", url, query={"warehouse": name})
            answer = self._serving.call("GET", "whoami")
            with understood():
                self._user = answer["id"]
        return self._user
