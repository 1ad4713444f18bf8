"""Keeps tables in this process, so that PostgreSQL need not send their metadata again.

It is never stale: each load reads the row's version, and a table is used only if that is the same.
"""

from copy import copy
from threading import Lock

from cachetools import LRUCache

from storage.catalog.interface import PARSED_TIMES_LARGER, LoadedTable, TableRef

# As SQL. Any write to a row changes its xmin.
VERSION = "xmin::text || ' ' || metadata_location"
BUDGET = 64 << 20


def _bytes(entry: tuple[str, LoadedTable]) -> int:
    table = entry[1]  # One that comes from a commit is parsed, which spares the next one.
    return len(table.metadata_text) * (PARSED_TIMES_LARGER if table.is_parsed else 1) + 1000


_tables: LRUCache[TableRef, tuple[str, LoadedTable]] = LRUCache(BUDGET, _bytes)
_lock = Lock()


def recall(ref: TableRef) -> tuple[str, LoadedTable | None]:
    """Returns the version that is kept and its table, or an empty string and None."""
    with _lock:
        version, table = _tables.get(ref, ("", None))
    return version, copy(table)  # What the caller parses stays out of the cache.


def remember(version: str, table: LoadedTable) -> None:
    entry = version, copy(table)
    if _bytes(entry) <= BUDGET:
        with _lock:
            _tables[table.ref] = entry
