"""A client of another Iceberg REST catalog, used in place of the built-in one."""

from collections.abc import Callable

from storage.catalog.config import LAKEKEEPER, Upstream
from storage.catalog.interface import Catalog
from storage.catalog.upstream.lakekeeper import Lakekeeper
from storage.catalog.upstream.plain import PlainCatalog
from storage.objects import ObjectStore, open_store


def connect(
    config: Upstream, store: Callable[[], ObjectStore] = open_store, *, admin: bool = True
) -> Catalog:
    """Makes a client, and sends nothing yet. Given a store, it needs no Django settings."""
    kind = Lakekeeper if config.kind == LAKEKEEPER else PlainCatalog
    return kind(config, store, admin=admin)
