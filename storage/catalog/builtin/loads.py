"""Loads a table by prepared SQL: building it with the ORM would take longer than running it."""

from storage.catalog.builtin import metadata_cache
from storage.catalog.builtin.metadata_cache import VERSION
from storage.catalog.builtin.models import stored_text
from storage.catalog.interface import LoadedTable, TableRef
from storage.prepared import fetch_row


def _select(columns: str, warehouse: str, namespace: str, name: str) -> str:
    return f"""
        SELECT {columns} FROM catalog_table t
        WHERE (t.warehouse_id, t.namespace, t.name) = ({warehouse}, {namespace}, {name})
          AND t.state IN ('live', 'moved')
          AND (%(identity)s::text IS NULL OR EXISTS (
            SELECT FROM catalog_grant g
            WHERE g.warehouse_id = t.warehouse_id AND g.identity = %(identity)s
          ))
    """


def version_sql(row: str) -> str:
    """Returns SQL for the version of the table that a row of the outer query names.

    It lets a caller load a table in a query of its own: see `Catalog.load_version`. The parameter
    `identity` is the catalog's. The version is null if the built-in catalog has no such table.
    """
    return f"({_select(VERSION, f'{row}.warehouse_id', f'{row}.namespace', f'{row}.name')})"


_LOAD = _select(
    f"""
        {VERSION}, uuid, location, metadata_location,
        CASE WHEN {VERSION} <> %(known)s THEN metadata_text END,
        CASE WHEN {VERSION} <> %(known)s THEN metadata_gzip END
    """,
    *("%(warehouse)s", "%(namespace)s::text[]", "%(name)s"),
)


def load(ref: TableRef, identity: str | None, *, using: str) -> LoadedTable | None:
    known, kept = metadata_cache.recall(ref)
    name = {"warehouse": ref.warehouse_id, "namespace": list(ref.namespace), "name": ref.name}
    row = fetch_row(_LOAD, name | {"known": known, "identity": identity}, using=using)
    if row is None:
        return None
    version, uuid, location, file, *stored = row
    if version == known:
        return kept
    table = LoadedTable(ref, uuid, location, file, stored_text(*stored))
    metadata_cache.remember(version, table)
    return table
