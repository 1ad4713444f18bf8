"""A commit is tried on the table's metadata here, and only then sent.

An upstream knows no tenants, so it would let one table name the files of another.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from storage.catalog import metadata
from storage.catalog.interface import Json, LoadedTable, TableChange, TableRef
from storage.catalog.upstream.connection import pause
from storage.catalog.upstream.routes import Routes
from storage.errors import (
    AlreadyExists,
    BadRequest,
    CommitConflict,
    CommitUnknown,
    NotFound,
    StorageError,
    Unsupported,
)

ATTEMPTS = 6

Load = Callable[[TableRef], LoadedTable]


def commit(changes: Sequence[TableChange], routes: Routes, load: Load) -> list[LoadedTable]:
    bases = [change.base or load(change.ref) for change in changes]
    try:
        changing = list(map(_changes, changes, bases))
    except (BadRequest, CommitConflict):
        if not any(change.base for change in changes):
            raise
        return commit([replace(change, base=None) for change in changes], routes, load)

    for attempt in range(1, ATTEMPTS + 1):
        if not any(changing):
            return bases
        try:
            return _send(list(map(_pinned, changes, bases)), routes, load)
        except NotFound:
            for change in changes:
                load(change.ref)
            raise CommitConflict("The table has moved, and takes no commit here") from None
        except AlreadyExists as error:
            refusal = str(error)
        # A proxy may have sent it twice, and not every catalog's transaction is atomic.
        bases = _reload(changes, load)
        landed = [_shows(c, t) for c, t, real in zip(changes, bases, changing, strict=True) if real]
        if all(landed) and all(map(_snapshots_added, changes)):
            return bases
        if any(landed) and (len(changes) > 1 or _snapshots_added(changes[0])):
            raise CommitUnknown(f"{refusal}, yet a part of the commit seems to have landed")
        changing = list(map(_changes, changes, bases))  # If it passes, only a race was lost.
        time.sleep(pause(attempt) / 2)
    raise CommitConflict(refusal)


def require_in_place(document: Json, location: str) -> None:
    """Only the metadata says where an upstream's table is, so its old files would be lost."""
    if document["location"].rstrip("/") != location:
        raise Unsupported(f"In an upstream catalog a table's location must stay {location}")


def _send(changes: Sequence[TableChange], routes: Routes, load: Load) -> list[LoadedTable]:
    if len(changes) == 1:
        return [routes.commit(changes[0])]
    routes.transact(changes)
    return _reload(changes, load)


def _reload(changes: Sequence[TableChange], load: Load) -> list[LoadedTable]:
    try:
        return [load(change.ref) for change in changes]
    except StorageError as error:
        if isinstance(error, NotFound) and len(changes) == 1:
            raise
        raise CommitUnknown(f"{error}, so what became of the commit is not known") from None


def _changes(change: TableChange, table: LoadedTable) -> bool:
    document = metadata.apply_commit(
        table.metadata_text,
        change.requirements,
        change.updates,
        metadata_location=table.metadata_location,
        root=table.location,
        now_ms=time.time_ns() // 10**6,
    )
    if document:
        require_in_place(document, table.location)
    return document is not None


def _pinned(change: TableChange, checked: LoadedTable) -> TableChange:
    """Another table may take the name between the check and the commit."""
    others = [each for each in change.requirements if each["type"] != "assert-table-uuid"]
    same = {"type": "assert-table-uuid", "uuid": str(checked.uuid)}
    return replace(change, requirements=[same, *others])


def _snapshots_added(change: TableChange) -> set[tuple[int, str | None]]:
    added = (each["snapshot"] for each in change.updates if each["action"] == "add-snapshot")
    return set(map(_identity, added))


def _identity(snapshot: Json) -> tuple[int, str | None]:
    return snapshot["snapshot-id"], snapshot.get("manifest-list")


def _shows(change: TableChange, table: LoadedTable) -> bool:
    """Whether the table looks as if the change had been made. Only a snapshot proves it."""
    if added := _snapshots_added(change):
        return not added.isdisjoint(map(_identity, table.metadata["snapshots"]))
    try:
        return not _changes(replace(change, requirements=[]), table)
    except (BadRequest, CommitConflict):
        return False
