"""Commits to an upstream catalog, after trying the commit on the table's metadata here.

An upstream knows no tenants, so it would let one table name the files of another.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from storage import errors
from storage.catalog.interface import Json, LoadedTable, TableChange, TableRef
from storage.catalog.metadata.commits import apply_change
from storage.catalog.upstream.connection import DatabaseFailed, pause
from storage.catalog.upstream.routes import Routes
from storage.messages import _

ATTEMPTS = 8

Load = Callable[[TableRef], LoadedTable]


def commit(
    changes: Sequence[TableChange], routes: Routes, load: Load, check: Callable[[Json], None]
) -> list[LoadedTable]:
    """`check` is shown the metadata that each change would leave."""
    bases = [change.base or load(change.ref) for change in changes]
    try:
        results = list(map(_result, changes, bases))
    except (errors.BadRequest, errors.CommitConflict):
        if not any(change.base for change in changes):
            raise
        return commit([replace(change, base=None) for change in changes], routes, load, check)
    for document in filter(None, results):
        check(document)
    changing = list(compress(changes, results))
    return _Commit(changes, changing, routes, load).land(bases) if changing else bases


@dataclass
class _Commit:
    """Sends a commit, and reloads the tables before it believes a 409 or a transaction's 204.

    A proxy may have sent the commit twice. And when RESTCatalogServer's transaction loses a race
    for one table, it leaves that table out and still answers 204. Lakekeeper answers 503 to
    the loser of a deadlock in its database, which is looked into in the same way.
    """

    changes: Sequence[TableChange]
    changing: Sequence[TableChange]
    routes: Routes
    load: Load
    in_doubt: bool = False

    def land(self, bases: list[LoadedTable]) -> list[LoadedTable]:
        try:
            return self._persist(bases)
        except errors.StorageError as error:
            if self.in_doubt and not isinstance(error, errors.CommitUnknown):
                why = _("{error}, and the commit may have landed in part")
                raise errors.CommitUnknown(why.format(error=error)) from None
            raise

    def _persist(self, bases: list[LoadedTable]) -> list[LoadedTable]:
        why = _("Other writers changed the table at each of {attempts} attempts")
        failure: errors.StorageError = errors.CommitConflict(why.format(attempts=ATTEMPTS))
        for attempt in range(1, ATTEMPTS + 1):
            first, *others = map(_pinned, self.changes, bases)
            try:
                if not others:
                    return [self.routes.commit(first)]
                self.routes.transact([first, *others])
                accepted = True
            except errors.AlreadyExists as error:  # Only its words tell a race from a refusal.
                accepted = False
                if isinstance(failure, errors.CommitConflict):
                    why = _("The commit failed at each of {attempts} attempts. {error}")
                    failure = errors.CommitConflict(why.format(attempts=ATTEMPTS, error=error))
            except DatabaseFailed as error:
                why = _("{reason}, and may have made the change")
                accepted, failure = False, errors.CommitUnknown(why.format(reason=error))
            except errors.NotFound:
                self._load()
                why = _("The table has moved, and takes no commit here")
                raise errors.CommitConflict(why) from None

            was_in_doubt, self.in_doubt = self.in_doubt, True
            now = self._load()
            bases = list(now.values())
            landed = [_shows(each, now[each.ref], accepted=accepted) for each in self.changing]
            if all(landed) and (accepted or all(map(_snapshots_added, self.changing))):
                return bases
            self.in_doubt = was_in_doubt or any(landed)
            if not any(list(map(_result, self.changes, bases))):  # If they pass, a race was lost.
                return bases
            time.sleep(pause(attempt) / 2)
        raise failure

    def _load(self) -> dict[TableRef, LoadedTable]:
        return {change.ref: self.load(change.ref) for change in self.changes}


def require_in_place(document: Json, location: str) -> None:
    """Refuses a new location: nothing else records the old one, so its files would be lost."""
    if document["location"].rstrip("/") != location:
        why = _("In an upstream catalog a table's location must stay {location}")
        raise errors.Unsupported(why.format(location=location))


def _result(change: TableChange, table: LoadedTable) -> Json | None:
    """The metadata that the change would leave, or None if it changes nothing."""
    if document := apply_change(change, table):
        require_in_place(document, table.location)
    return document


def _pinned(change: TableChange, checked: LoadedTable) -> TableChange:
    """Requires the checked table's UUID, since another may take the name before the commit."""
    others = [each for each in change.requirements if each["type"] != "assert-table-uuid"]
    same = {"type": "assert-table-uuid", "uuid": str(checked.uuid)}
    return replace(change, requirements=[same, *others])


def _snapshots_added(change: TableChange) -> set[tuple[int, str | None]]:
    added = (each["snapshot"] for each in change.updates if each["action"] == "add-snapshot")
    return set(map(_identity, added))


def _identity(snapshot: Json) -> tuple[int, str | None]:
    return snapshot["snapshot-id"], snapshot.get("manifest-list")


def _shows(change: TableChange, table: LoadedTable, *, accepted: bool) -> bool:
    """Whether the table looks as if the change had been made. Only a snapshot proves it."""
    if added := _snapshots_added(change):
        return not added.isdisjoint(map(_identity, table.metadata["snapshots"]))
    try:
        return not _result(replace(change, requirements=[]), table)
    except (errors.BadRequest, errors.CommitConflict):
        return accepted
