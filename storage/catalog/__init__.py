"""The technical catalog: warehouses, and a pointer to each table's current metadata."""

import os
from dataclasses import replace
from functools import lru_cache

from django.conf import settings

from storage import interlock
from storage.catalog.config import Upstream
from storage.catalog.interface import (
    READS,
    Catalog,
    Coverage,
    DroppedTable,
    Json,
    LoadedTable,
    Occupant,
    TableChange,
    TableRef,
    Warehouse,
)
from storage.catalog.pair import CatalogPair

__all__ = [
    "Catalog",
    "Coverage",
    "DroppedTable",
    "Json",
    "LoadedTable",
    "Occupant",
    "TableChange",
    "TableRef",
    "Warehouse",
    "open_catalog",
    "open_catalog_as_admin",
    "open_each_catalog",
]


def open_catalog() -> Catalog:
    """As the identity that serves and writes, which sees only the warehouses granted to it."""
    return _guarded(settings.CATALOGS, admin=False)


def open_catalog_as_admin() -> Catalog:
    """As the administrator, who sees every warehouse and manages warehouses and grants."""
    return _guarded(settings.CATALOGS, admin=True)


def open_each_catalog() -> list[Catalog]:
    """As the administrator: the catalog, and then the other one, if the settings name two."""
    return [_guarded((config,), admin=True) for config in settings.CATALOGS]


def _guarded(configs: tuple[Upstream | None, ...], *, admin: bool) -> Catalog:
    return interlock.guarded(_open(configs, settings.CATALOG_IDENTITY, admin), reads=READS)


@lru_cache(maxsize=16)  # An upstream's client keeps its connections and its token.
def _open(configs: tuple[Upstream | None, ...], identity: str, admin: bool) -> Catalog:
    # Django imports this package on its way to the app, before models may be imported.
    if len(configs) > 1:
        return CatalogPair(*(_open((config,), identity, admin) for config in configs))
    if config := configs[0]:
        from storage.catalog.upstream import connect

        return connect(replace(config, identity=identity), admin=admin)
    from storage.catalog.builtin.catalog import BuiltinCatalog

    return BuiltinCatalog(None if admin else identity)


os.register_at_fork(after_in_child=_open.cache_clear)
