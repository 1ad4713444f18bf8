"""Writes a restored table's metadata file again, if later commits have deleted it."""

from storage.catalog import LoadedTable, metadata, open_each_catalog
from storage.errors import NoSuchObject
from storage.objects import open_store


def rewrite_metadata_files() -> None:
    """Only for the built-in catalog, whose database holds the text and has gone back in time."""
    for catalog in open_each_catalog():
        for warehouse in catalog.warehouses() if catalog.deletes_old_metadata else ():
            for table in catalog.tables(warehouse.id):
                _rewrite_if_gone(table)


def _rewrite_if_gone(table: LoadedTable) -> None:
    store, file = open_store(), table.metadata_location
    try:
        store.get(file)
    except NoSuchObject:
        # A table that was purged or moved since is not brought back.
        if next(iter(store.list(table.location)), None):
            store.put(file, metadata.encode_file(table.metadata_text, file))
