"""The technical catalog: warehouses, and a pointer to each table's current metadata."""

from django.conf import settings

from storage import interlock
from storage.catalog.interface import (
    READS,
    Catalog,
    DroppedTable,
    Json,
    LoadedTable,
    Occupant,
    TableChange,
    TableRef,
    Warehouse,
)

__all__ = [
    "Catalog",
    "DroppedTable",
    "Json",
    "LoadedTable",
    "Occupant",
    "TableChange",
    "TableRef",
    "Warehouse",
    "open_catalog",
    "open_catalog_as_admin",
]


def open_catalog() -> Catalog:
    """As the identity that serves and writes, which sees only the warehouses granted to it."""
    return interlock.guarded(_open(settings.CATALOG_IDENTITY), reads=READS)


def open_catalog_as_admin() -> Catalog:
    """As the administrator, who sees every warehouse and manages warehouses and grants."""
    return interlock.guarded(_open(None), reads=READS)


def _open(identity: str | None) -> Catalog:
    # Django imports this package on its way to the app, before models may be imported.
    from storage.catalog.builtin.catalog import BuiltinCatalog

    return BuiltinCatalog(identity)
