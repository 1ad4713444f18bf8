"""The Iceberg routes of the stand-in for Lakekeeper, and what it stores.

test_answers.py holds it to what the real one answers.
"""

import random
import re
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from uuid import UUID, uuid4

from storage.catalog import metadata
from storage.catalog.metadata.properties import CODEC, DELETE_AFTER_COMMIT, PREVIOUS_VERSIONS_MAX
from storage.objects import open_store, overlaps
from tests.storage.catalog.upstream.fake_lakekeeper_schemas import Refused, as_stored

PAGE = 3  # A page may be shorter than was asked for, and so every listing has several.
UNORDERED = ("snapshots", "schemas", "partition-specs", "sort-orders")
STATISTICS = ("statistics", "partition-statistics")


@dataclass
class Table:
    file: str
    document: dict
    expired_files: list = field(default_factory=list)
    only_in_file: dict = field(default_factory=dict)

    @property
    def uuid(self):
        return self.document.get("table-uuid") or self.document["view-uuid"]

    @property
    def result(self):
        """Lakekeeper leaves out what is empty, and keeps much of the rest in hash maps."""
        optional = ("snapshots", "refs", "statistics", "snapshot-log", "metadata-log")
        shown = {k: v for k, v in self.document.items() if v or k not in optional}
        shown |= {key: _shuffled(shown[key]) for key in UNORDERED if key in shown}
        shown["properties"] = dict(_shuffled(list(shown["properties"].items())))
        return {"metadata-location": self.file, "metadata": shown}


@dataclass
class Warehouse:
    described: dict
    assignments: list
    namespaces: dict = field(default_factory=dict)
    tables: dict = field(default_factory=dict)
    views: dict = field(default_factory=dict)
    generic_tables: dict = field(default_factory=dict)  # Their locations.
    deleted: dict = field(default_factory=dict)
    protected: set = field(default_factory=set)  # The ids of tables.
    readers: dict = field(default_factory=dict)  # By user: the ids of tables granted one by one.


def serve(warehouse, method, path, query, body, shown):
    """`shown` says whether the caller may see a table."""
    match method, path:
        case "GET", ["namespaces"]:
            parent = _namespace(warehouse, query["parent"][0]) if "parent" in query else ()
            return page("namespaces", [n for n in warehouse.namespaces if n[:-1] == parent], query)
        case "POST", ["namespaces"]:
            return _create_namespace(warehouse, tuple(body["namespace"]), body)
        case "POST", ["tables", "rename"]:
            return _rename(warehouse, _identifier(body["source"]), _identifier(body["destination"]))
        case "POST", ["transactions", "commit"]:
            _commit(warehouse, body["table-changes"])
            return 204, None
        case _, ["namespaces", levels, "views" | "generic-tables" as kind, *rest]:
            return _other(warehouse, _namespace(warehouse, levels), method, kind, rest, query, body)
        case _, ["namespaces", levels, *rest]:
            namespace = _namespace(warehouse, levels)
            return _in_namespace(warehouse, namespace, method, rest, query, body, shown)
    return 404, None


def undrop(warehouse, uuid):
    entry, table = warehouse.deleted[uuid]
    warehouse.tables[_free(warehouse, tuple(entry["namespace"]), entry["name"])] = table
    del warehouse.deleted[uuid]


def _rename(warehouse, source, target):
    source = _existing(warehouse, *source)
    _namespace(warehouse, "\x1f".join(target[0]))
    taken = [*warehouse.tables, *(_identifier(entry) for entry, _ in warehouse.deleted.values())]
    if _folded(target) in map(_folded, set(taken) - {source}):
        raise Refused(404, "NoSuchTableException", "Table not found")
    warehouse.tables[target] = warehouse.tables.pop(source)
    return 204, None


def _other(warehouse, namespace, method, kind, path, query, body):
    held = warehouse.views if kind == "views" else warehouse.generic_tables
    match method, kind, path:
        case "GET", _, []:
            names = [{"namespace": n, "name": name} for n, name in held if n == namespace]
            return page("identifiers", names, query)
        case "GET", "generic-tables", [name]:
            return 200, {"table": {"name": name, "base-location": held[namespace, name]}}
        case "GET", "views", [name]:
            return 200, held[namespace, name].result
        case "POST", "views", []:
            location = f"{base(warehouse.described)}/{(uuid := uuid4())}"
            document = {"view-uuid": str(uuid), "location": location, "properties": {}}
            view = Table(f"{location}/metadata/00000-{uuid}.gz.metadata.json", document)
            held[namespace, body["name"]] = _written(view)
            return 200, view.result
        case "DELETE", "views", [name]:
            _drop(warehouse, held, (namespace, name), query)
            return 204, None
    return 404, None


def _create_namespace(warehouse, namespace, body):
    if any("." in level for level in namespace):
        raise Refused(400, "NamespacePartContainsDot", "Namespace parts cannot contain '.'")
    if len(namespace) > 1:
        _namespace(warehouse, "\x1f".join(namespace[:-1]))
    if namespace in warehouse.namespaces:
        raise Refused(409, "AlreadyExistsException", "Namespace already exists")
    warehouse.namespaces[namespace] = body["properties"] | {"location": base(warehouse.described)}
    return 200, body


def _in_namespace(warehouse, namespace, method, path, query, body, shown):
    tables = [name for name, table in warehouse.tables.items() if shown(table)]
    names = [{"namespace": n, "name": name} for n, name in tables if n == namespace]
    match method, path:
        case "GET", []:
            return 200, {"namespace": namespace, "properties": warehouse.namespaces[namespace]}
        case "DELETE", []:
            deleted = [_identifier(entry) for entry, _ in warehouse.deleted.values()]
            children = [(each[:-1], each[-1]) for each in warehouse.namespaces]
            if any(n == namespace for n, _ in [*tables, *warehouse.views, *deleted, *children]):
                raise Refused(409, "NamespaceNotEmptyException", "Namespace is not empty")
            del warehouse.namespaces[namespace]
            return 204, None
        case "GET", ["tables"]:
            return page("identifiers", names, query)
        case "POST", ["tables"]:
            if "+" in body["name"]:
                raise Refused(400, "InvalidTableName", "Table name cannot contain '+' character.")
            _check_properties(body.get("properties", {}))
            name, uuid = _free(warehouse, namespace, body["name"]), uuid4()
            location = body.get("location") or f"{base(warehouse.described)}/{uuid}"
            body = body | {"schema": as_stored(body["schema"])}
            document = metadata.new_table(body, uuid=uuid, location=location, now_ms=_now_ms())
            if body.get("stage-create"):
                return 200, {"metadata": document}
            warehouse.tables[name] = _written(_following(document, None))
            return 200, warehouse.tables[name].result
        case "POST", ["register"]:
            return 200, _register(warehouse, (namespace, body["name"]), body).result
        case "GET", ["tables", name]:
            if not shown(table := warehouse.tables[_existing(warehouse, namespace, name)]):
                raise Refused(404, "NoSuchTableException", "Table not found or access denied")
            return 200, table.result
        case "POST", ["tables", name]:
            return 200, _commit(warehouse, [body])[namespace, name].result
        case "DELETE", ["tables", name]:
            _drop(warehouse, warehouse.tables, _existing(warehouse, namespace, name), query)
            return 204, None
    return 404, None


def _register(warehouse, name, body):
    if not body.get("overwrite"):
        _free(warehouse, *name)
    file = body["metadata-location"]
    table = Table(file, metadata.parse(metadata.decode_file(open_store().get(file))))
    table.document = _without_refs_in_format_1(table.document)
    table.document["schemas"] = list(map(as_stored, table.document["schemas"]))
    live = [each for key, each in warehouse.tables.items() if key != name]
    for other in [*live, *(each for _, each in warehouse.deleted.values())]:
        if other.uuid == table.uuid:
            raise Refused(409, "AlreadyExistsException", "A table with this id already exists")
        if overlaps(other.document["location"], table.document["location"]):
            raise Refused(
                409, "LocationAlreadyTaken", "Location is already taken by another table or view"
            )
    warehouse.tables[name] = table
    return table


def _commit(warehouse, changes):
    planned = {}
    for change in changes:
        name, updates = _identifier(change["identifier"]), list(map(_read, change["updates"]))
        _check_times(updates)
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
        if document:
            planned[name].only_in_file = _statistics_left(old.document, document, updates)
    warehouse.tables |= {name: _written(table) for name, table in planned.items()}
    return planned


def _read(update):
    _check_properties(update.get("updates", {}))
    return update | {"schema": as_stored(update["schema"])} if "schema" in update else update


def _check_times(updates):
    """A commit is dated by the last new snapshot that it names, and main's may not be far later."""
    added = [each["snapshot"] for each in updates if each["action"] == "add-snapshot"]
    times = {each["snapshot-id"]: each["timestamp-ms"] for each in added}
    moves = (each for each in updates if each["action"] == "set-snapshot-ref")
    refs = {m["ref-name"]: times[m["snapshot-id"]] for m in moves if m["snapshot-id"] in times}
    if "main" in refs and refs["main"] - [*refs.values()][-1] > 60_000:
        says = "Invalid update timestamp: before last snapshot log entry"
        raise Refused(409, "CommitFailedException", says)


def _statistics_left(old, new, updates):
    """Those of a removed snapshot go from its database, but not from the file that it writes."""
    kept = {each["snapshot-id"] for each in new["snapshots"]}
    removed = {(each["action"], each.get("snapshot-id")) for each in updates}
    return {
        key: new[key] + left
        for key in STATISTICS
        if (
            left := [
                each
                for each in old[key]
                if each["snapshot-id"] not in kept
                and (f"remove-{key}", each["snapshot-id"]) not in removed
            ]
        )
    }


def _check_properties(properties):
    for name in properties.keys() - {CODEC, DELETE_AFTER_COMMIT, PREVIOUS_VERSIONS_MAX}:
        if re.match(r"write\.(data\.path|metadata(?!\.metrics\.))", name):
            says = f"Properties contain unsupported property: '{name}'"
            raise Refused(409, "FailedToSetProperties", says)
    if any("\0" in key + value for key, value in properties.items()):
        raise Refused(503, "CatalogBackendError", "invalid byte sequence for encoding UTF8: 0x00")


def _without_refs_in_format_1(document):
    return document | {"refs": {}} if document["format-version"] == 1 else document


def _following(document, old):
    document = _without_refs_in_format_1(document)
    gzipped = document | {"properties": {CODEC: "gzip"} | document["properties"]}
    # It deletes them unless it is told not to, whatever gc.enabled says.
    deleting = document | {"properties": {DELETE_AFTER_COMMIT: "true"} | document["properties"]}
    expired = metadata.expired_files(old.document, deleting) if old else []
    return Table(metadata.next_file(gzipped, old and old.file, uuid4()), document, expired)


def _written(table):
    text = metadata.dump(table.document | table.only_in_file)
    open_store().put(table.file, metadata.encode_file(text, table.file))
    open_store().delete(table.expired_files)
    return table


def _drop(warehouse, held, name, query):
    is_forced, profile = query.get("force") == ["true"], warehouse.described["delete-profile"]
    if held[name].uuid in warehouse.protected and not is_forced:
        raise Refused(409, "ProtectedTabularDeletionWithoutForce", "The tabular is protected")
    table = held.pop(name)
    if profile["type"] == "soft" and not is_forced:
        now, uuid = datetime.now(UTC), table.uuid
        until = now + timedelta(seconds=profile["expiration-seconds"])
        times = {"created-at": now, "deleted-at": now, "expiration-date": until}
        entry = {"id": uuid, "namespace": list(name[0]), "name": name[1]}
        entry["typ"] = "view" if held is warehouse.views else "table"
        entry |= {key: at.isoformat() for key, at in times.items()}
        warehouse.deleted[uuid] = entry | {"warehouse-id": warehouse.described["id"]}, table
    elif query.get("purgeRequested") != ["false"]:  # Left out, it purges.
        open_store().delete_prefix(table.document["location"])


def page(key, items, query):
    start = int(query.get("pageToken", [""])[0] or 0)
    more = start + PAGE < len(items)
    return 200, {
        key: items[start : start + PAGE],
        "next-page-token": f"{start + PAGE}" if more else None,
    }


def _namespace(warehouse, levels):
    if (namespace := tuple(levels.split("\x1f"))) not in warehouse.namespaces:
        raise Refused(404, "NoSuchNamespaceException", "Namespace not found")
    return namespace


def _existing(warehouse, *name):
    for each in warehouse.tables:
        if _folded(each) == _folded(name):
            return each
    raise Refused(404, "NoSuchTableException", "Table not found")


def _free(warehouse, *name):
    _namespace(warehouse, "\x1f".join(name[0]))
    if _folded(name) in map(_folded, warehouse.tables):
        raise Refused(409, "AlreadyExistsException", "A table of that name exists")
    return name


def _folded(name):
    return [each.casefold() for each in (*name[0], name[1])]


def _shuffled(items):
    return random.sample(items, len(items))


def _identifier(given):
    return tuple(given["namespace"]), given["name"]


def base(described):
    return "s3://{bucket}/{key-prefix}".format_map(described["storage-profile"])


def _now_ms():
    return time.time_ns() // 10**6
