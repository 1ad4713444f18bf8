"""The Iceberg REST routes of one warehouse, as its `/config` describes them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import itemgetter
from typing import Any
from urllib.parse import quote, unquote, urlsplit
from uuid import UUID

import orjson

from storage import errors
from storage.catalog import metadata, names
from storage.catalog.interface import Json, LoadedTable, TableChange, TableRef, Warehouse
from storage.catalog.upstream.connection import Connection
from storage.messages import _

PAGE_SIZE = 500
TRANSACTIONS = "POST /v1/{prefix}/transactions/commit"
_ORDERED_BY = {
    "schemas": "schema-id",
    "partition-specs": "spec-id",
    "sort-orders": "order-id",
    "statistics": "snapshot-id",
    "partition-statistics": "snapshot-id",
    "encryption-keys": "key-id",
}

Namespace = tuple[str, ...]


class Routes:
    def __init__(self, connection: Connection, url: str, warehouse: Warehouse, drop: Json) -> None:
        """`drop` is what this kind of catalog needs to be told, to forget a table at once."""
        self.warehouse, self._connection, self._drop = warehouse, connection, drop
        root = f"{url.rstrip('/')}/v1"
        try:
            config = connection.call("GET", f"{root}/config", query={"warehouse": warehouse.name})
        except (errors.NotFound, errors.NotPermitted, errors.BadRequest) as error:
            why = _("Warehouse {name!r} does not exist, or is not granted. {error}")
            raise errors.NoSuchWarehouse(why.format(name=warehouse.name, error=error)) from None
        with understood():
            # Its `uri` is not followed: the token goes only where the settings say.
            said = config["defaults"] | config["overrides"]
            self._root = f"{root}/{said.get('prefix') or ''}".rstrip("/")
            self._separator = unquote(said.get("namespace-separator") or "%1F")
            self._transacts = TRANSACTIONS in (config.get("endpoints") or [TRANSACTIONS])

    # Namespaces

    def children(self, parent: Namespace) -> list[Namespace]:
        query = {"parent": self._joined(parent)} if parent else {}
        listed = map(tuple, self._listing("namespaces", "namespaces", query, parent))
        # A catalog with flat namespaces may ignore the parent, and Lakekeeper ignores its case.
        return [each for each in listed if _folded(each[:-1]) == _folded(parent)]

    def descendants(
        self, parent: Namespace = (), *, skip: Callable[[Namespace], bool] | None = None
    ) -> Iterator[Namespace]:
        """The namespaces below one, each before its children."""
        if len(parent) > names.MAX_LEVELS:
            why = _("The catalog's namespaces nest over {most} deep")
            raise errors.CatalogUnavailable(why.format(most=names.MAX_LEVELS))
        for namespace in self.children(parent):
            if not (skip and skip(namespace)):
                yield namespace
                yield from self.descendants(namespace, skip=skip)

    def namespace_path(self, namespace: Namespace) -> str:
        return f"namespaces/{segment(self._joined(namespace))}"

    def create_namespace(self, namespace: Namespace, properties: dict[str, str]) -> None:
        request = {"namespace": namespace, "properties": properties}
        try:
            self._call("POST", "namespaces", request)
        except (errors.NotFound, errors.BadRequest):  # Either may mean that a parent is absent.
            if len(namespace) == 1:
                raise
            self.ensure(namespace[:-1])
            self._call("POST", "namespaces", request)

    def ensure(self, namespace: Namespace) -> None:
        with suppress(errors.NotFound):
            self.properties(namespace)
            return
        # Whoever loses a race to make it may be answered in any way. The next request will tell.
        with suppress(errors.AlreadyExists, errors.CommitUnknown):
            self.create_namespace(namespace, {})

    def properties(self, namespace: Namespace) -> dict[str, str]:
        return self._call("GET", self.namespace_path(namespace)).get("properties") or {}

    def drop_namespace(self, namespace: Namespace) -> None:
        with suppress(errors.NotFound):
            self._call("DELETE", self.namespace_path(namespace))

    # Tables

    def names(self, namespace: Namespace) -> list[TableRef]:
        path = f"{self.namespace_path(namespace)}/tables"
        listed = self._listing(path, "identifiers", {}, namespace)
        with understood():
            return [TableRef(self.warehouse.id, namespace, each["name"]) for each in listed]

    def load(self, ref: TableRef) -> LoadedTable:
        with _naming(ref):
            answer = self._call("GET", self._table(ref))
        with understood():
            return _loaded(ref, answer)

    def create(self, ref: TableRef, request: Json) -> LoadedTable:
        return self._add(ref, "tables", request)

    def register(self, ref: TableRef, file: str, *, overwrite: bool = False) -> LoadedTable:
        request = {"metadata-location": file} | ({"overwrite": True} if overwrite else {})
        return self._add(ref, "register", request)

    def commit(self, change: TableChange) -> LoadedTable:
        """A 409 is `AlreadyExists`."""
        answer = self._call("POST", self._table(change.ref), _commit_request(change))
        with understood(errors.CommitUnknown):
            return _loaded(change.ref, answer)

    def transact(self, changes: Sequence[TableChange]) -> None:
        if not self._transacts:
            raise errors.Unsupported(_("The catalog cannot commit to several tables at once"))
        # Lakekeeper locks the tables in the order given, so two orders would deadlock.
        ordered = sorted(changes, key=lambda change: (change.ref.namespace, change.ref.name))
        requests = [_commit_request(change) for change in ordered]
        self._call("POST", "transactions/commit", {"table-changes": requests})

    def rename(self, source: TableRef, target: TableRef) -> None:
        self._table(target)  # Refuses a name that could not be loaded.
        request = {"source": _identifier(source), "destination": _identifier(target)}
        with _naming(source, target):
            try:
                self._post_into(target.namespace, "tables/rename", request)
            except errors.NotFound:
                # Lakekeeper answers 404 as well when it is the target that exists.
                if source not in self.names(source.namespace):
                    raise
                why = _("A live, staged or soft-deleted table has that name")
                raise errors.AlreadyExists(why) from None

    def forget(self, ref: TableRef) -> None:
        """Drops a table but no file. Some catalogs purge unless `purgeRequested` says not to."""
        with _naming(ref):
            self._call("DELETE", self._table(ref), query={"purgeRequested": "false"} | self._drop)

    def _add(self, ref: TableRef, route: str, request: Json) -> LoadedTable:
        self._table(ref)
        path = f"{self.namespace_path(ref.namespace)}/{route}"
        with _naming(ref):
            answer = self._post_into(ref.namespace, path, request | {"name": ref.name})
        with understood(errors.CommitUnknown):
            return _loaded(ref, answer)

    def _post_into(self, namespace: Namespace, path: str, request: Json) -> Json:
        try:
            return self._call("POST", path, request)
        except errors.NotFound:
            self.ensure(namespace)
            return self._call("POST", path, request)

    def _listing(self, path: str, key: str, query: Json, within: Namespace) -> list[Any]:
        try:
            return list(paged(self._connection, f"{self._root}/{path}", key, query))
        except errors.NotFound as error:
            if within:
                return []
            why, name = _("Warehouse {name!r} is gone. {error}"), self.warehouse.name
            raise errors.NoSuchWarehouse(why.format(name=name, error=error)) from None

    def _call(
        self, method: str, path: str, body: Json | None = None, query: Json | None = None
    ) -> Json:
        return self._connection.call(method, f"{self._root}/{path}", body, query)

    def _table(self, ref: TableRef) -> str:
        names.check_ref(ref)
        return f"{self.namespace_path(ref.namespace)}/tables/{segment(ref.name)}"

    def _joined(self, namespace: Namespace) -> str:
        if not namespace or any(self._separator in level for level in namespace):
            why = _("This catalog needs a namespace, with no {separator!r} inside a level")
            raise errors.Unsupported(why.format(separator=self._separator))
        return self._separator.join(namespace)


def paged(
    connection: Connection, url: str, key: str, query: Json, *, token: str | None = ""
) -> Iterator[Any]:
    """Every item of a listing. On Iceberg's routes the first `token` is empty and not absent:
    without one, a catalog may stop short in silence."""
    seen = set()
    while token not in seen:
        seen.add(token)
        paging = {"pageToken": token, "pageSize": PAGE_SIZE}
        page = connection.call("GET", url, query=query | paging)
        yield from page.get(key) or ()
        if not (token := page.get("next-page-token") or ""):
            return
    why = _("The catalog's listing at {path} goes in a circle")
    raise errors.CatalogUnavailable(why.format(path=urlsplit(url).path))


@contextmanager
def understood(failure: type[errors.StorageError] = errors.CatalogUnavailable) -> Iterator[None]:
    """Turns an error in reading a malformed answer into a failure of the catalog."""
    try:
        yield
    except (AttributeError, errors.BadRequest, LookupError, TypeError, ValueError) as error:
        why = _("The catalog's answer is not as its spec says: {error!r}")
        raise failure(why.format(error=error)) from None


@contextmanager
def _naming(ref: TableRef, taken: TableRef | None = None) -> Iterator[None]:
    try:
        yield
    except errors.NotFound:
        raise errors.NoSuchTable.named(ref) from None
    except errors.AlreadyExists as error:
        why = _("Table already exists: {ref}. {error}")
        raise errors.AlreadyExists(why.format(ref=taken or ref, error=error)) from None


def segment(name: str) -> str:
    if name in (".", ".."):
        raise errors.Unsupported(_("The name {name!r} cannot be part of a URL").format(name=name))
    return quote(name, safe="")


def _folded(namespace: Namespace) -> list[str]:
    return [level.casefold() for level in namespace]


def _identifier(ref: TableRef) -> Json:
    return {"namespace": ref.namespace, "name": ref.name}


def _commit_request(change: TableChange) -> Json:
    body = {"requirements": change.requirements, "updates": change.updates}
    return {"identifier": _identifier(change.ref), **body}


def _loaded(ref: TableRef, answer: Json) -> LoadedTable:
    text = orjson.dumps(answer["metadata"], option=orjson.OPT_SORT_KEYS)
    document = metadata.parse(text)  # Fills in what was left out.
    _put_in_order(document)
    location, file = document["location"].rstrip("/"), answer.get("metadata-location") or ""
    return LoadedTable(ref, UUID(document["table-uuid"]), location, file, metadata.dump(document))


def _put_in_order(document: Json) -> None:
    """Sorts the lists that Lakekeeper keeps in hash maps, and so reorders on each load."""
    document["snapshots"].sort(
        key=lambda each: (each.get("sequence-number", 0), each["timestamp-ms"], each["snapshot-id"])
    )
    for items, key in _ORDERED_BY.items():
        document.get(items, []).sort(key=itemgetter(key))
    for schema in document["schemas"]:
        schema.get("identifier-field-ids", []).sort()
