"""Finds where Lakekeeper's listings are whole, and what lies there besides its Iceberg tables.

Lakekeeper never lists an inactive warehouse, so a place outside every listed one is never covered.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from uuid import UUID

from storage.catalog.interface import Coverage, Json, OtherOccupant, Warehouse
from storage.catalog.upstream.deleted_locations import DeletedLocations
from storage.catalog.upstream.management import Management
from storage.catalog.upstream.routes import Namespace, Routes, paged, segment, understood
from storage.catalog.upstream.soft_delete import is_hold
from storage.errors import NoSuchWarehouse, NotFound, NotPermitted
from storage.messages import _
from storage.objects import ObjectStore

# Lakekeeper allows this action to exactly those who may describe the whole project.
DESCRIBES_THE_PROJECT = "get_endpoint_statistics"
GENERIC_TABLES_SINCE = (0, 13)
UUID_EPOCH = datetime(1582, 10, 15, tzinfo=UTC)


class CoverageReader:
    def __init__(self, api: Management, store: Callable[[], ObjectStore]) -> None:
        self._api, self._store = api, store
        self._deleted_views = DeletedLocations(store)

    def read(self, listed: Sequence[Routes], remembered: Collection[UUID]) -> Coverage:
        """`listed` are the warehouses whose tables have all been read."""
        others = list(self._unlisted({each.warehouse.id for each in listed}, remembered))
        has_generic_tables, covered = self._version() >= GENERIC_TABLES_SINCE, []
        for routes in (each for each in listed if _is_in_the_bucket(each.warehouse)):
            for namespace in routes.descendants(skip=is_hold):
                others += self._views(routes, namespace)
                others += self._generic_tables(routes, namespace) if has_generic_tables else ()
            deleted = self._api.deleted_tabulars(routes.warehouse.id)
            with understood():
                views = [each for each in deleted if each["typ"] == "view"]
                # No file says where a deleted generic table lies.
                if all(each["typ"] in ("table", "view") for each in deleted):
                    covered.append(routes.warehouse)
            others += self._located(routes.warehouse, views)

        if DESCRIBES_THE_PROJECT not in self._api.project_actions():
            why = _("Lakekeeper may hide warehouses from Carbon. Grant it describe on the project.")
            return Coverage((), why, tuple(others))
        reason = _(
            "Lakekeeper's listing is known to be whole only inside an active warehouse that has no "
            "soft-deleted generic table."
        )
        # Lakekeeper lets a new warehouse take the prefix of an inactive one.
        since = {each.key_prefix: _created_at(each) for each in covered}
        return Coverage(tuple(since), reason, tuple(others), since)

    def _unlisted(self, listed: set[UUID], remembered: Collection[UUID]) -> Iterator[OtherOccupant]:
        """Inactive warehouses, and those of other projects. Either may overlap a listed one."""
        found: dict[UUID, Warehouse] = {}
        for warehouse_id in set(remembered) - listed:
            with suppress(NoSuchWarehouse):
                found[warehouse_id] = self._api.as_warehouse(self._api.describe(warehouse_id))
        projects = self._api.call("GET", "project-list")
        with understood():
            ids = [each["project-id"] for each in projects["projects"]]
        for project in ids:
            with suppress(NotFound, NotPermitted):  # It was deleted this moment.
                found |= {each.id: each for each in self._api.warehouses(project)}
        for warehouse in found.values():
            if warehouse.id not in listed and _is_in_the_bucket(warehouse):
                location = self._store().location(warehouse.key_prefix)
                yield OtherOccupant(_("unlisted warehouse"), warehouse.name, location)

    def _version(self) -> tuple[int, ...]:
        info = self._api.call("GET", "info")
        with understood():
            said = info.get("lakekeeper-version") or info["version"]
            return tuple(map(int, re.findall(r"\d+", said)))

    def _views(self, routes: Routes, namespace: Namespace) -> list[OtherOccupant]:
        root = f"{self._api.catalog_url}/v1/{routes.warehouse.id}"
        loaded = self._load_each(f"{root}/{routes.namespace_path(namespace)}/views", namespace)
        with understood():
            return [OtherOccupant("view", name, v["metadata"]["location"]) for name, v in loaded]

    def _generic_tables(self, routes: Routes, namespace: Namespace) -> list[OtherOccupant]:
        """Tables of other formats, such as Lance and Delta."""
        root = f"{self._api.server_url}/lakekeeper/v1/{routes.warehouse.id}"
        url, kind = f"{root}/{routes.namespace_path(namespace)}/generic-tables", _("generic table")
        loaded = self._load_each(url, namespace)
        with understood():
            return [OtherOccupant(kind, name, t["table"]["base-location"]) for name, t in loaded]

    def _load_each(self, url: str, namespace: Namespace) -> list[tuple[str, Json]]:
        """Loads a listing's items, with their full names. One that is dropped meanwhile is among
        the soft deletes, which are read later."""
        listed, loaded = [], {}
        with suppress(NotFound):
            listed = list(paged(self._api.connection, url, "identifiers", {}, token=None))
        with understood():
            names = {".".join([*namespace, each["name"]]): each["name"] for each in listed}
        for full_name, name in names.items():
            with suppress(NotFound):
                loaded[full_name] = self._api.connection.call("GET", f"{url}/{segment(name)}")
        return list(loaded.items())

    def _located(self, warehouse: Warehouse, deleted_views: list[Json]) -> list[OtherOccupant]:
        with understood():
            names = {
                (UUID(each["id"]), datetime.fromisoformat(each["deleted-at"])): each["name"]
                for each in deleted_views
            }
        places = self._deleted_views.find(warehouse.key_prefix, set(names))
        return [OtherOccupant("view", names[each], places[each][0]) for each in names]


def _is_in_the_bucket(warehouse: Warehouse) -> bool:
    return "://" not in warehouse.key_prefix


def _created_at(warehouse: Warehouse) -> datetime:
    """Reads the time from a version 1 UUID. With any other id, it may have been made just now."""
    if warehouse.id.version != 1:
        return datetime.now(UTC)
    return UUID_EPOCH + timedelta(microseconds=warehouse.id.time // 10)
