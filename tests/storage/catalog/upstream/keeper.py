"""What the stand-in for Lakekeeper knows, and its rules, as its spec and source give them."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from uuid import UUID, uuid4

from storage.catalog import metadata
from storage.catalog.metadata.properties import CODEC
from storage.objects import open_store, overlaps

ADMIN, SERVER = "oidc~admin", "oidc~server"
PAGE = 3  # A page may be shorter than was asked for, and so every listing has several.


class Refused(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


@dataclass
class Table:
    file: str
    document: dict
    expired_files: list = field(default_factory=list)

    @property
    def result(self):
        """Lakekeeper leaves out what is empty."""
        optional = ("snapshots", "refs", "statistics", "snapshot-log", "metadata-log")
        shown = {k: v for k, v in self.document.items() if v or k not in optional}
        return {"metadata-location": self.file, "metadata": shown}


@dataclass
class Warehouse:
    described: dict
    assignments: list
    inheriting: set = field(default_factory=set)  # Users with a grant on the project.
    namespaces: dict = field(default_factory=dict)
    tables: dict = field(default_factory=dict)
    deleted: dict = field(default_factory=dict)

    def admits(self, user):
        return user in self.inheriting or any(a.get("user") == user for a in self.assignments)


class Keeper:
    def __init__(self):
        self.warehouses, self.keeps_grants = {}, True

    def manage(self, user, method, path, query, body):
        match method, path:
            case "GET", ["warehouse"]:
                statuses = query.get("warehouseStatus", ["active"])
                seen = [each.described for each in self._visible(user).values()]
                return 200, {"warehouses": [each for each in seen if each["status"] in statuses]}
            case "POST", ["warehouse"]:
                return 201, self._create_warehouse(user, body)
            case _, ["permissions", "warehouse", key, "assignments"] if self.keeps_grants:
                return _assignments(self._find(user, key), body)
            case "GET", ["warehouse", key]:
                return 200, self._find(user, key).described
            case "DELETE", ["warehouse", key]:
                if self._find(user, key).tables or self._find(user, key).deleted:
                    raise Refused(409, "Warehouse is not empty")
                del self.warehouses[key]
                return 204, None
            case "GET", ["warehouse", key, "actions"]:
                allowed = self._find(user, key).admits(query["principalUser"][0])
                return 200, {"allowed-actions": [{"action": "create_namespace"}] * allowed}
            case "GET", ["warehouse", key, "deleted-tabulars"]:
                return _page(
                    "tabulars", [e for e, _ in self._find(user, key).deleted.values()], query
                )
            case "POST", ["warehouse", key, "deleted-tabulars", "undrop"]:
                warehouse = self._find(user, key)
                for target in body["targets"]:
                    entry, table = warehouse.deleted[target["id"]]
                    name = _free(warehouse, tuple(entry["namespace"]), entry["name"])
                    warehouse.tables[name] = table
                    del warehouse.deleted[target["id"]]
                return 204, None
        return 404, None

    def serve(self, user, method, path, query, body):
        if path == ["config"]:
            named = {each.described["name"]: key for key, each in self._visible(user).items()}
            self._find(user, key := named.get(query["warehouse"][0]))
            return 200, {"defaults": {"prefix": key}, "overrides": {}}
        warehouse = self._find(user, path[0])
        match method, path[1:]:
            case "GET", ["namespaces"]:
                parent = _namespace(warehouse, query["parent"][0]) if "parent" in query else ()
                return _page(
                    "namespaces", [n for n in warehouse.namespaces if n[:-1] == parent], query
                )
            case "POST", ["namespaces"]:
                return _create_namespace(warehouse, tuple(body["namespace"]), body)
            case "POST", ["tables", "rename"]:
                source = _existing(warehouse, *_identifier(body["source"]))
                target = _free(warehouse, *_identifier(body["destination"]))
                warehouse.tables[target] = warehouse.tables.pop(source)
                return 204, None
            case "POST", ["transactions", "commit"]:
                _commit(warehouse, body["table-changes"])
                return 204, None
            case _, ["namespaces", levels, *rest]:
                return _in_namespace(
                    warehouse, _namespace(warehouse, levels), method, rest, query, body
                )
        return 404, None

    def _visible(self, user):
        found = self.warehouses.items()
        return {key: each for key, each in found if each.admits(user) or not self.keeps_grants}

    def _find(self, user, key):
        if key not in self._visible(user):
            raise Refused(404, "Warehouse not found or access denied")
        return self.warehouses[key]

    def _create_warehouse(self, user, body):
        name, profile, key = body["warehouse-name"], body["storage-profile"], str(uuid4())
        for other in self.warehouses.values():
            if other.described["name"] == name or overlaps(_base(other.described), _base(body)):
                raise Refused(409, "The name or the storage profile is taken")
        described = {
            "id": key,
            "warehouse-id": key,
            "name": name,
            "project-id": str(UUID(int=0)),
            "storage-profile": profile,
            "delete-profile": body.get("delete-profile", {"type": "hard"}),
            "status": "active",
            "protected": False,
            "allowed-format-versions": [1, 2, 3],
        }
        self.warehouses[key] = Warehouse(described, [{"type": "ownership", "user": user}])
        return described


def _assignments(warehouse, body):
    held = warehouse.assignments
    if body is None:
        return 200, {"assignments": held}
    writes, deletes = body.get("writes", []), body.get("deletes", [])
    if any(each in held for each in writes) or any(each not in held for each in deletes):
        raise Refused(409, "The tuple exists already, or does not exist")
    warehouse.assignments = [each for each in held + writes if each not in deletes]
    return 204, None


def _create_namespace(warehouse, namespace, body):
    if any("." in level for level in namespace):
        raise Refused(400, "Namespace parts cannot contain '.'")
    if len(namespace) > 1:
        _namespace(warehouse, "\x1f".join(namespace[:-1]))
    if namespace in warehouse.namespaces:
        raise Refused(409, "Namespace already exists")
    warehouse.namespaces[namespace] = body["properties"] | {"location": _base(warehouse.described)}
    return 200, body


def _in_namespace(warehouse, namespace, method, path, query, body):
    names = [{"namespace": n, "name": name} for n, name in warehouse.tables if n == namespace]
    match method, path:
        case "GET", []:
            return 200, {"namespace": namespace, "properties": warehouse.namespaces[namespace]}
        case "DELETE", []:
            if names or any(
                tuple(e["namespace"]) == namespace for e, _ in warehouse.deleted.values()
            ):
                raise Refused(409, "Namespace is not empty")
            del warehouse.namespaces[namespace]
            return 204, None
        case "GET", ["tables"]:
            return _page("identifiers", names, query)
        case "POST", ["tables"]:
            name, uuid = _free(warehouse, namespace, body["name"]), uuid4()
            location = body.get("location") or f"{_base(warehouse.described)}/{uuid}"
            document = metadata.new_table(body, uuid=uuid, location=location, now_ms=_now_ms())
            if body.get("stage-create"):
                return 200, {"metadata": document}
            warehouse.tables[name] = _written(_following(document, None))
            return 200, warehouse.tables[name].result
        case "POST", ["register"]:
            return 200, _register(warehouse, (namespace, body["name"]), body).result
        case "GET", ["tables", name]:
            return 200, warehouse.tables[_existing(warehouse, namespace, name)].result
        case "POST", ["tables", name]:
            return 200, _commit(warehouse, [body])[namespace, name].result
        case "DELETE", ["tables", name]:
            _drop(warehouse, _existing(warehouse, namespace, name), query)
            return 204, None
    return 404, None


def _register(warehouse, name, body):
    if not body.get("overwrite"):
        _free(warehouse, *name)
    file = body["metadata-location"]
    table = Table(file, metadata.parse(metadata.decode_file(open_store().get(file))))
    live = [each for key, each in warehouse.tables.items() if key != name]
    for other in [*live, *(each for _, each in warehouse.deleted.values())]:
        if other.document["table-uuid"] == table.document["table-uuid"]:
            raise Refused(409, "A table with this id already exists")
        if overlaps(other.document["location"], table.document["location"]):
            raise Refused(409, "Location is already taken by another table or view")
    warehouse.tables[name] = table
    return table


def _commit(warehouse, changes):
    planned = {}
    for change in changes:
        name, updates = _identifier(change["identifier"]), change["updates"]
        if {"type": "assert-create"} in change["requirements"]:
            said = {key: value for update in updates for key, value in update.items()}
            document = metadata.staged_table(
                updates, uuid=UUID(said["uuid"]), location=said["location"], now_ms=_now_ms()
            )
            planned[_free(warehouse, *name)] = _following(document, None)
            continue
        old = warehouse.tables[_existing(warehouse, *name)]
        document = metadata.apply_commit(
            metadata.dump(old.document),
            change["requirements"],
            updates,
            metadata_location=old.file,
            root=f"s3://{open_store().bucket}",  # It knows no tenant.
            now_ms=_now_ms(),
        )
        planned[name] = _following(document, old) if document else old
    warehouse.tables |= {name: _written(table) for name, table in planned.items()}
    return planned


def _following(document, old):
    gzipped = document | {"properties": {CODEC: "gzip"} | document["properties"]}
    expired = metadata.expired_files(metadata.dump(old.document), document) if old else []
    return Table(metadata.next_file(gzipped, old and old.file, uuid4()), document, expired)


def _written(table):
    open_store().put(table.file, metadata.encode_file(metadata.dump(table.document), table.file))
    open_store().delete(table.expired_files)
    return table


def _drop(warehouse, name, query):
    table, profile = warehouse.tables.pop(name), warehouse.described["delete-profile"]
    if profile["type"] == "soft" and query.get("force") != ["true"]:
        now, uuid = datetime.now(UTC), table.document["table-uuid"]
        until = now + timedelta(seconds=profile["expiration-seconds"])
        times = {"created-at": now, "deleted-at": now, "expiration-date": until}
        entry = {"id": uuid, "namespace": list(name[0]), "name": name[1], "typ": "table"}
        entry |= {key: at.isoformat() for key, at in times.items()}
        warehouse.deleted[uuid] = entry | {"warehouse-id": warehouse.described["id"]}, table
    elif query.get("purgeRequested") != ["false"]:  # Left out, it purges.
        open_store().delete_prefix(table.document["location"])


def _page(key, items, query):
    if "pageToken" not in query:  # It stops short, and does not say so.
        return 200, {key: items[:PAGE]}
    start = int(query["pageToken"][0] or 0)
    more = start + PAGE < len(items)
    return 200, {
        key: items[start : start + PAGE],
        "next-page-token": f"{start + PAGE}" if more else None,
    }


def _namespace(warehouse, levels):
    if (namespace := tuple(levels.split("\x1f"))) not in warehouse.namespaces:
        raise Refused(404, "Namespace not found")
    return namespace


def _existing(warehouse, *name):
    if name not in warehouse.tables:
        raise Refused(404, "Table not found")
    return name


def _free(warehouse, *name):
    _namespace(warehouse, "\x1f".join(name[0]))
    if name in warehouse.tables:
        raise Refused(409, "A table of that name exists")
    return name


def _identifier(given):
    return tuple(given["namespace"]), given["name"]


def _base(described):
    return "s3://{bucket}/{key-prefix}".format_map(described["storage-profile"])


def _now_ms():
    return time.time_ns() // 10**6
