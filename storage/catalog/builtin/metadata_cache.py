"""Caches large metadata in this process, so that PostgreSQL need not unpack and send it again.

It is never stale: each load still reads the row, and the text is used only if the row is the same.
"""

from storage.catalog.interface import TableRef

# As SQL. Any write to a row changes its xmin.
VERSION = "xmin::text || ' ' || metadata_location"
SMALLEST = 32 << 10
BUDGET = 64 << 20

_texts: dict[TableRef, tuple[str, str]] = {}


def recall(ref: TableRef) -> tuple[str, str]:
    """Returns the cached version and its text, or two empty strings."""
    return _texts.get(ref, ("", ""))


def remember(ref: TableRef, version: str, text: str) -> None:
    if SMALLEST <= len(text) <= BUDGET:
        _texts.pop(ref, None)
        if sum(len(held) for _, held in _texts.copy().values()) + len(text) > BUDGET:
            _texts.clear()
        _texts[ref] = version, text
