"""Tables in any Iceberg REST catalog. Each kind of upstream adds what it knows of warehouses."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from uuid import UUID

from storage.catalog import metadata, names
from storage.catalog.config import Upstream
from storage.catalog.files import read_table_file
from storage.catalog.interface import (
    READABLE_FOR,
    RESTORABLE_FOR,
    Catalog,
    DroppedTable,
    Json,
    LoadedTable,
    Occupant,
    TableChange,
    TableRef,
    Unreadable,
    Warehouse,
)
from storage.catalog.upstream import births, commits
from storage.catalog.upstream.connection import Connection
from storage.catalog.upstream.soft_delete import Hold, State
from storage.catalog.upstream.warehouse_tables import Shelf, lies_below, occupant, overlap
from storage.errors import (
    AlreadyExists,
    BadRequest,
    CommitUnknown,
    NoSuchTable,
    NoSuchWarehouse,
    NotFound,
    NotPermitted,
    ProtectedTable,
    StorageError,
    Unsupported,
)
from storage.objects import ObjectStore

logger = logging.getLogger(__name__)


class InactiveWarehouse(NotPermitted):
    """It is described, but nothing in it can be read or purged for now."""


class UpstreamCatalog(Catalog):
    rests_for = timedelta(minutes=5)
    connection_class = Connection

    def __init__(self, config: Upstream, store: Callable[[], ObjectStore], *, admin: bool) -> None:
        self._config, self._store, self._is_admin = config, store, admin
        login = (admin and config.admin_login) or config.login
        self._connection = self.connection_class(config, login)
        self._shelves: dict[UUID, Shelf] = {}

    @abstractmethod
    def _open_shelf(self, warehouse_id: UUID) -> Shelf: ...

    def tables(
        self, warehouse_id: UUID, *, unreadable: Unreadable | None = None
    ) -> Iterator[LoadedTable]:
        shelf = self._afresh(warehouse_id)
        self._require_whole_listing(shelf.warehouse)
        return shelf.tables(unreadable)

    def dropped_tables(self, warehouse_id: UUID) -> Iterator[DroppedTable]:
        held = [
            DroppedTable(h.ref, h.uuid, h.location, h.metadata_location, h.since, h.until)
            for h in self._afresh(warehouse_id).standing()
            if h.state == State.DROPPED
        ]
        return iter(held + self._deleted(warehouse_id))

    def occupants(
        self, warehouse_id: UUID, *, near: str | None = None, unreadable: Unreadable | None = None
    ) -> list[Occupant]:
        if near and (found := self._afresh(warehouse_id).occupant_at(near)):
            return [found]
        everyone = self._everyone(warehouse_id, unreadable)
        return [each for each in everyone if not near or overlap(each.location, near)]

    def load_table(self, ref: TableRef) -> LoadedTable:
        with self._at(ref) as shelf:
            try:
                return shelf.load(ref)
            except NoSuchTable:
                self._require_whole_listing(shelf.warehouse)  # Or it may only be hidden.
                raise

    def commit(self, changes: Sequence[TableChange]) -> list[LoadedTable]:
        if len({change.ref for change in changes}) < len(changes):
            raise BadRequest("A commit may name each table only once")
        if len({change.ref.warehouse_id for change in changes}) > 1:
            raise Unsupported("An upstream catalog cannot commit to two warehouses at once")
        if not changes:
            return []
        with self._at(changes[0].ref) as shelf:
            return commits.commit(changes, shelf.routes, shelf.load)

    def create_table(self, ref: TableRef, definition: Json) -> LoadedTable:
        with self._at(ref) as shelf:
            return births.create(shelf, self._store(), ref, definition)

    def stage_table(self, ref: TableRef, definition: Json) -> LoadedTable:
        with self._at(ref) as shelf:
            return births.stage(shelf, self._store(), ref, definition)

    def commit_staged(self, ref: TableRef, updates: Sequence[Json]) -> LoadedTable:
        with self._at(ref) as shelf:
            return births.commit_staged(shelf, ref, updates)

    # Files that exist already

    def register_table(self, ref: TableRef, metadata_location: str, location: str) -> LoadedTable:
        with self._at(ref) as shelf:
            uuid = self._read(shelf, metadata_location, location)
            shelf.require_free(ref, State.STAGED)
            neighbours = self._neighbours(shelf, location)
            if not all(_yields(each, ref, location, uuid) for each in neighbours):
                raise AlreadyExists(f"The location {location} overlaps that of another table")
            if not neighbours:
                return shelf.routes.register(ref, metadata_location)
            if all(each.dropped or each.moved for each in neighbours):
                self._revive(neighbours[0], ref)
            table = shelf.routes.load(ref)
            if table.metadata_location == metadata_location:
                return table
            self._require_unprotected(table)  # To overwrite a table is to drop it first.
            with suppress(AlreadyExists, Unsupported):
                return shelf.routes.register(ref, metadata_location, overwrite=True)
            return self._succeed(table, ref, metadata_location, location)

    def move_table(
        self, table: LoadedTable, ref: TableRef, metadata_location: str, location: str
    ) -> LoadedTable:
        self._require_admin("move a table")
        with self._at(ref) as shelf:
            if self._read(shelf, metadata_location, location) != table.uuid:
                raise BadRequest(f"{metadata_location} describes another table")
            if self._neighbours(shelf, location):
                raise AlreadyExists(f"The location {location} overlaps that of another table")
            for earlier in shelf.holds.of(ref, State.MOVED):  # It is moving back.
                if earlier.location != table.location:
                    shelf.holds.forget(earlier)
        return self._succeed(table, ref, metadata_location, location)

    def release_table(self, table: LoadedTable) -> None:
        self._require_admin("release a table")
        self._set_aside(table, None)

    def _succeed(self, old: LoadedTable, ref: TableRef, file: str, location: str) -> LoadedTable:
        """The old table is stopped first, so no commit is lost. After a crash, it comes back."""
        holds = self._shelf(old.ref.warehouse_id).holds
        for cut_short in holds.of(old.ref, State.MOVED):
            if cut_short.location == old.location and not self._has_arrived(cut_short):
                holds.restore(cut_short, old.ref)
        hold = self._set_aside(old, (ref.warehouse_id, location))
        try:
            table = self._shelf(ref.warehouse_id).routes.register(ref, file)
        except CommitUnknown:
            raise
        except StorageError:
            holds.restore(hold, old.ref)
            raise
        if location == old.location:
            with suppress(StorageError):
                holds.forget(hold)
        return table

    def _set_aside(self, table: LoadedTable, bound_for: tuple[UUID, str] | None) -> Hold:
        with self._at(table.ref) as shelf:
            self._require_unprotected(table)
            hold = shelf.holds.open(
                table, State.MOVED, READABLE_FOR, keep_files=True, bound_for=bound_for
            )
            shelf.holds.take_unchanged(table, hold)
            return hold

    def _has_arrived(self, hold: Hold) -> bool:
        if hold.bound_for is None:
            return True
        warehouse_id, location = hold.bound_for
        try:
            there = self.occupants(warehouse_id, near=location)
        except NoSuchWarehouse:
            return False
        return any(each != hold.occupant for each in there)

    def _read(self, shelf: Shelf, file: str, location: str) -> UUID:
        text, uuid = read_table_file(file, location, shelf.warehouse.key_prefix, self._store())
        commits.require_in_place(metadata.parse(text), location)
        return uuid

    def _revive(self, table: Occupant, ref: TableRef) -> None:
        holds = self._shelf(ref.warehouse_id).holds
        for hold in holds.of(table.ref, State.DROPPED, State.MOVED):
            if hold.location == table.location:
                return holds.restore(hold, ref)
        raise NoSuchTable(f"No dropped table {names.dotted(table.ref)} can be restored")

    # Drops

    def drop_table(
        self, ref: TableRef, *, purge: bool, until: datetime | None = None, keep_files: bool = False
    ) -> None:
        with self._at(ref) as shelf:
            if not purge:
                table, end = shelf.routes.load(ref), until or RESTORABLE_FOR
                self._require_unprotected(table)
                hold = shelf.holds.open(table, State.DROPPED, end, keep_files=keep_files)
                return shelf.holds.take(table, hold)
            with suppress(NoSuchTable):
                table = shelf.routes.load(ref)
                self._require_unprotected(table)
                # Not due at once, or a sweep could close the hold while it is still empty.
                hold = shelf.holds.open(table, State.PURGING, READABLE_FOR)
                shelf.holds.take(table, hold)
            if not self._purge(shelf, shelf.holds.of(ref, State.PURGING, State.STAGED)):
                raise NoSuchTable(f"Table does not exist: {names.dotted(ref)}")
            return None

    def undrop_table(self, ref: TableRef, uuid: UUID) -> None:
        with self._at(ref) as shelf:
            for hold in shelf.holds.of(ref, State.DROPPED):
                if hold.uuid == uuid and not hold.expired:
                    shelf.require_free(ref, State.STAGED, State.MOVED)
                    return shelf.holds.restore(hold, ref)
            raise NoSuchTable(f"No dropped table {names.dotted(ref)} can be restored")

    def purge_expired(self) -> int:
        purged = 0
        for warehouse in self.warehouses():
            with suppress(NoSuchWarehouse, InactiveWarehouse):
                purged += self._purge_expired(self._shelf(warehouse.id))
        return purged

    def _purge_expired(self, shelf: Shelf) -> int:
        due = []
        for hold in (hold for hold in shelf.holds.all() if hold.expired):
            if not shelf.holds.stands(hold):
                if hold.since + READABLE_FOR <= datetime.now(UTC):
                    shelf.holds.close(hold)
            elif self._has_arrived(hold):
                due.append(hold)
            else:
                shelf.holds.restore(hold, hold.ref)
        return self._purge(shelf, due)

    def _purge(self, shelf: Shelf, holds: Sequence[Hold]) -> int:
        """The files go first, so that a crash leaves none that the catalog cannot find."""
        # A table can be given protection while it is held. It then waits until that is lifted.
        holds = [hold for hold in holds if not self.is_protected(hold.ref, hold.uuid)]
        doomed = [hold for hold in holds if not hold.keep_files]
        # An upstream lets tables overlap, and one of its users may have registered these files.
        everyone = self._everyone(shelf.warehouse.id) if doomed else []
        for hold in doomed:
            folder = self._store().location(shelf.warehouse.key_prefix)
            there = [each for each in everyone if overlap(each.location, hold.location)]
            if there == [hold.occupant] and lies_below(folder, hold.location):
                self._store().delete_prefix(hold.location)
            else:
                logger.warning("The files at %s may be another's, and stay.", hold.location)
        for hold in holds:
            shelf.holds.forget(hold)
        return len(holds)

    def _require_unprotected(self, table: LoadedTable) -> None:
        if self.is_protected(table.ref, table.uuid):
            raise ProtectedTable(
                f"The catalog protects the table {names.dotted(table.ref)} against deletion. "
                "Lift the protection there first"
            )

    # Warehouses

    def _require_whole_listing(self, warehouse: Warehouse) -> None:
        """Raises where the catalog says that it shows only some of a warehouse's tables."""

    def _deleted(self, warehouse_id: UUID) -> list[DroppedTable]:
        """The soft deletes that the catalog itself keeps, for those who go straight to it."""
        return []

    def _everyone(self, warehouse_id: UUID, unreadable: Unreadable | None = None) -> list[Occupant]:
        shelf = self._afresh(warehouse_id)
        self._require_whole_listing(shelf.warehouse)
        # Twice, or a table that is deleted or restored meanwhile could be in neither listing.
        deleted = self._deleted(warehouse_id)
        live = shelf.occupants(unreadable)
        deleted = list(dict.fromkeys([*deleted, *self._deleted(warehouse_id)]))
        uuids = {each.uuid for each in live}
        return [*live, *(occupant(each) for each in deleted if each.uuid not in uuids)]

    def _neighbours(self, shelf: Shelf, location: str) -> list[Occupant]:
        deleted = map(occupant, self._deleted(shelf.warehouse.id))
        return [*shelf.near(location), *(d for d in deleted if overlap(d.location, location))]

    def _shelf(self, warehouse_id: UUID) -> Shelf:
        if (shelf := self._shelves.get(warehouse_id)) is None:
            shelf = self._shelves[warehouse_id] = self._open_shelf(warehouse_id)
        return shelf

    def _afresh(self, warehouse_id: UUID) -> Shelf:
        """Or a warehouse whose grant has been revoked would look empty."""
        self.warehouse(warehouse_id)
        return self._shelf(warehouse_id)

    @contextmanager
    def _at(self, ref: TableRef) -> Iterator[Shelf]:
        names.check_ref(ref)
        try:
            shelf = self._shelf(ref.warehouse_id)
            shelf.doubt(ref)
            yield shelf
        except (NotFound, NotPermitted):
            self._afresh(ref.warehouse_id)  # It may be the warehouse that cannot be found.
            raise

    def _require_admin(self, action: str) -> None:
        if not self._is_admin:
            raise NotPermitted(f"Only the catalog's administrator may {action}")


def _yields(table: Occupant, ref: TableRef, location: str, uuid: UUID) -> bool:
    """A dropped table gives up its own location, a released one comes back to it, and a live one
    takes another of its own files."""
    is_itself = table.uuid == uuid and (table.moved or table.ref == ref)
    return table.location == location and (table.dropped or is_itself)
