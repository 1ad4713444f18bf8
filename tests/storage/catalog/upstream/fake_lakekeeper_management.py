"""The management routes of the stand-in for Lakekeeper, and who may do what in it."""

from uuid import UUID, uuid1

from storage.objects import overlaps
from tests.storage.catalog.upstream import fake_lakekeeper
from tests.storage.catalog.upstream.client import ADMIN
from tests.storage.catalog.upstream.fake_lakekeeper import Refused, Warehouse

PROJECT = str(UUID(int=0))
EVERYTHING = {"describe", "create", "modify", "manage_grants"}
# The actions that each relation on a warehouse allows.
ACTIONS = {"describe": "list_everything", "create": "create_namespace", "modify": "rename"}


class Keeper:
    def __init__(self):
        self.warehouses, self.keeps_grants, self.version = {}, True, "0.12.3"
        self.projects = {PROJECT: [{"type": "project_admin", "user": ADMIN}]}  # Their assignments.

    def manage(self, user, method, path, query, body):
        match method, path:
            case "GET", ["info"]:
                return 200, {"version": self.version}
            case "GET", ["whoami"]:
                return 200, {"id": user}
            case "GET", ["project-list"]:
                seen = [each for each in self.projects if self._sees_project(user, each)]
                return 200, {"projects": [{"project-id": p, "project-name": p} for p in seen]}
            case "GET", ["project", "actions"]:
                describes = self._relations_on(self.projects[PROJECT], user)
                return _actions(["get_metadata", *["get_endpoint_statistics"] * bool(describes)])
            case "GET", ["warehouse"]:
                return 200, {"warehouses": self._listed(user, query)}
            case "POST", ["warehouse"]:
                return 201, self._create_warehouse(user, body)
            case _, ["permissions", *on, "assignments"] if self.keeps_grants:
                return self._permissions(user, on, body)
            case _, ["warehouse", key, *rest]:
                return self._in_warehouse(user, self._find(user, key), method, rest, query, body)
        return 404, None

    def serve(self, user, method, path, query, body):
        if is_config := path == ["config"]:
            self._listed(user, {})
        named = {each.described["name"]: key for key, each in self.warehouses.items()}
        warehouse = self._find(
            user, key := named.get(query["warehouse"][0]) if is_config else path[0]
        )
        if warehouse.described["status"] != "active":
            raise Refused(404, "NoSuchWarehouseException", "Warehouse not found or access denied")
        if is_config:
            return 200, {"defaults": {"prefix": key}, "overrides": {}}
        has, granted = self._relations(user, warehouse), warehouse.readers.get(user, ())
        if method != "GET" and not has & {"create", "modify"}:
            raise Refused(403, "Forbidden", "The action is forbidden")
        return fake_lakekeeper.serve(
            warehouse, method, path[1:], query, body, lambda table: has or table.uuid in granted
        )

    def check_overlap(self, body):
        """Against the active warehouses of the same project, and before anything is locked."""
        for other in self._active(body.get("project-id", PROJECT)):
            if overlaps(fake_lakekeeper.base(other), fake_lakekeeper.base(body)):
                says = f"Storage profile overlaps with existing warehouse {other['name']}"
                raise Refused(400, "CreateWarehouseStorageProfileOverlap", says)

    def _in_warehouse(self, user, warehouse, method, path, query, body):
        match method, path:
            case "GET", []:
                return 200, warehouse.described
            case "DELETE", []:
                if warehouse.namespaces:
                    raise Refused(409, "WarehouseNotEmpty", "Warehouse is not empty")
                del self.warehouses[warehouse.described["id"]]
                return 204, None
            case "POST", ["deactivate"]:
                warehouse.described["status"] = "inactive"
                return 200, None
            case "POST", ["protection"]:
                warehouse.described |= body
                return 200, body
            case "GET", ["actions"]:
                has = self._relations(user, warehouse)
                if "principalUser" in query and "manage_grants" not in has:
                    raise Refused(403, "CannotInspectPermissions", "Not allowed to inspect")
                return _actions(["get_metadata", *map(ACTIONS.get, has & ACTIONS.keys())])
            case _, ["table", uuid, "protection"]:
                return _protection(warehouse, uuid, body)
            case "GET", ["deleted-tabulars"]:
                if query.get("pageToken") == [""]:
                    raise Refused(400, "InvalidPaginationToken", "Invalid paginate token")
                return fake_lakekeeper.page(
                    "tabulars", [e for e, _ in warehouse.deleted.values()], query
                )
            case "POST", ["deleted-tabulars", "undrop"]:
                for target in body["targets"]:
                    fake_lakekeeper.undrop(warehouse, target["id"])
                return 204, None
        return 404, None

    def _permissions(self, user, on, body):
        if any("~" not in each["user"] for changes in (body or {}).values() for each in changes):
            raise Refused(422, None, "Failed to deserialize the JSON body into the target type")
        if on == ["project"]:
            return _assignments(self.projects[PROJECT], body)
        warehouse = self._find(user, on[1])
        if "manage_grants" not in self._relations(user, warehouse):
            raise Refused(401, "Unauthorized", "Unauthorized for action `can_read_assignments`")
        if on[2:3] == ["table"]:
            warehouse.readers.setdefault(body["writes"][0]["user"], set()).add(on[3])
            return 204, None
        return _assignments(warehouse.assignments, body)

    def _listed(self, user, query):
        if "warehouseStatus" in query:
            raise Refused(400, None, "Failed to deserialize query string: expected a sequence")
        [project] = query.get("projectId", [PROJECT])
        if not self._sees_project(user, project):
            raise Refused(403, "ProjectActionForbidden", "Project action is forbidden")
        return [each for each in self._active(project) if self._sees(user, each["id"])]

    def _active(self, project):
        described = (each.described for each in list(self.warehouses.values()))
        return [d for d in described if (d["project-id"], d["status"]) == (project, "active")]

    def _relations_on(self, assignments, user):
        has = {each["type"] for each in assignments if each["user"] == user}
        if has & {"ownership", "project_admin"} or not self.keeps_grants:
            return EVERYTHING
        return has and has | {"describe"}

    def _relations(self, user, warehouse):
        inherited = self.projects[warehouse.described["project-id"]]
        return self._relations_on(warehouse.assignments + inherited, user)

    def _sees(self, user, key):
        warehouse = self.warehouses.get(key)
        return warehouse and (self._relations(user, warehouse) or user in warehouse.readers)

    def _sees_project(self, user, project):
        through_one = any(self._sees(user, each["id"]) for each in self._active(project))
        return through_one or self._relations_on(self.projects[project], user)

    def _find(self, user, key):
        if not self._sees(user, key):
            raise Refused(404, "NoSuchWarehouseException", "Warehouse not found or access denied")
        return self.warehouses[key]

    def _create_warehouse(self, user, body):
        name, project, key = body["warehouse-name"], body.get("project-id", PROJECT), str(uuid1(0))
        for other in (each.described for each in self.warehouses.values()):
            if (other["name"], other["project-id"]) == (name, project):
                raise Refused(409, "WarehouseAlreadyExists", "The name is taken")
        described = {
            "id": key,
            "warehouse-id": key,
            "name": name,
            "project-id": project,
            "storage-profile": body["storage-profile"],
            "delete-profile": body.get("delete-profile", {"type": "hard"}),
            "status": "active",
            "protected": False,
            "allowed-format-versions": [1, 2, 3],
        }
        self.warehouses[key] = Warehouse(described, [{"type": "ownership", "user": user}])
        return described


def _actions(names):
    return 200, {"allowed-actions": [{"action": name} for name in names]}


def _protection(warehouse, uuid, body):
    if all(table.uuid != uuid for table in warehouse.tables.values()):
        raise Refused(404, "NoSuchTableException", "Table not found or access denied")
    if body:
        (warehouse.protected.add if body["protected"] else warehouse.protected.discard)(uuid)
    return 200, {"protected": uuid in warehouse.protected}


def _assignments(held, body):
    if body is None:
        return 200, {"assignments": held}
    writes, deletes = body.get("writes", []), body.get("deletes", [])
    if any(each in held for each in writes) or any(each not in held for each in deletes):
        raise Refused(409, "TupleAlreadyExistsError", "The tuple exists already, or does not")
    held[:] = [each for each in held + writes if each not in deletes]
    return 204, None
