"""Tables in any Iceberg REST catalog. Each kind of upstream adds what it knows of warehouses."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from uuid import UUID

from storage import errors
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
from storage.catalog.upstream import commits, creation
from storage.catalog.upstream.connection import Connection
from storage.catalog.upstream.soft_delete import Hold, HoldState
from storage.catalog.upstream.warehouse_tables import WarehouseTables, lies_below, occupant, overlap
from storage.messages import _
from storage.objects import ObjectStore

logger = logging.getLogger(__name__)


class InactiveWarehouse(errors.NotPermitted):
    """It is described, but nothing in it can be read or purged for now."""


class UpstreamCatalog(Catalog):
    rests_for = timedelta(minutes=5)
    connection_class = Connection

    def __init__(self, config: Upstream, store: Callable[[], ObjectStore], *, admin: bool) -> None:
        self._config, self._store, self.is_admin = config, store, admin
        login = (admin and config.admin_login) or config.login
        self._connection = self.connection_class(config, login)
        self._by_warehouse: dict[UUID, WarehouseTables] = {}

    @abstractmethod
    def _open_tables(self, warehouse_id: UUID) -> WarehouseTables: ...

    def tables(
        self, warehouse_id: UUID, *, unreadable: Unreadable | None = None
    ) -> Iterator[LoadedTable]:
        contents = self._reloaded(warehouse_id)
        self._require_whole_listing(contents.warehouse)
        return contents.tables(unreadable)

    def dropped_tables(self, warehouse_id: UUID) -> Iterator[DroppedTable]:
        held = [
            DroppedTable(h.ref, h.uuid, h.location, h.metadata_location, h.since, h.until)
            for h in self._reloaded(warehouse_id).standing()
            if h.state == HoldState.DROPPED
        ]
        return iter(held + self._deleted(warehouse_id))

    def occupants(
        self, warehouse_id: UUID, *, near: str | None = None, unreadable: Unreadable | None = None
    ) -> list[Occupant]:
        if near and (found := self._reloaded(warehouse_id).occupant_at(near)):
            return [found]
        occupants = self._all_occupants(warehouse_id, unreadable)
        return [each for each in occupants if not near or overlap(each.location, near)]

    def load_table(self, ref: TableRef) -> LoadedTable:
        with self._at(ref) as contents:
            try:
                return contents.load(ref)
            except errors.NoSuchTable:
                self._require_whole_listing(contents.warehouse)  # Or it may only be hidden.
                raise

    def commit(self, changes: Sequence[TableChange]) -> list[LoadedTable]:
        if len({change.ref for change in changes}) < len(changes):
            raise errors.BadRequest(_("A commit may name each table only once"))
        if len({change.ref.warehouse_id for change in changes}) > 1:
            why = _("An upstream catalog cannot commit to two warehouses at once")
            raise errors.Unsupported(why)
        if not changes:
            return []
        with self._at(changes[0].ref) as contents:
            return commits.commit(changes, contents.routes, contents.load, self._check_commit)

    def _check_commit(self, document: Json) -> None:
        """Raises if the catalog would accept the commit that leaves this, and lose a part of it."""

    def create_table(self, ref: TableRef, definition: Json) -> LoadedTable:
        with self._at(ref) as contents:
            return creation.create(contents, self._store(), ref, definition, staged=False)

    def stage_table(self, ref: TableRef, definition: Json) -> LoadedTable:
        with self._at(ref) as contents:
            return creation.create(contents, self._store(), ref, definition, staged=True)

    def commit_staged(self, ref: TableRef, updates: Sequence[Json]) -> LoadedTable:
        with self._at(ref) as contents:
            return creation.commit_staged(contents, ref, updates)

    # Files that exist already

    def register_table(self, ref: TableRef, metadata_location: str, location: str) -> LoadedTable:
        with self._at(ref) as contents:
            uuid = self._read(contents, metadata_location, location)
            contents.require_free(ref, HoldState.STAGED)
            neighbours = self._neighbours(contents, location)
            if not all(each.yields_to(ref, location, uuid) for each in neighbours):
                raise errors.AlreadyExists.at(location)
            if not neighbours:
                return contents.routes.register(ref, metadata_location)
            if all(each.dropped or each.moved for each in neighbours):
                self._revive(neighbours[0], ref)
            table = contents.routes.load(ref)
            if table.metadata_location == metadata_location:
                return table
            self._require_unprotected(table)  # To overwrite a table is to drop it first.
            with suppress(errors.AlreadyExists, errors.Unsupported):
                return contents.routes.register(ref, metadata_location, overwrite=True)
            return self._replace(table, ref, metadata_location, location)

    def move_table(
        self, table: LoadedTable, ref: TableRef, metadata_location: str, location: str
    ) -> LoadedTable:
        self._require_admin(_("move a table"))
        with self._at(ref) as contents:
            if self._read(contents, metadata_location, location) != table.uuid:
                why = _("{file} describes another table")
                raise errors.BadRequest(why.format(file=metadata_location))
            if self._neighbours(contents, location):
                raise errors.AlreadyExists.at(location)
            for earlier in contents.holds.of(ref, HoldState.MOVED):  # It is moving back.
                if earlier.location != table.location:
                    contents.holds.forget(earlier)
        return self._replace(table, ref, metadata_location, location)

    def release_table(self, table: LoadedTable) -> None:
        self._require_admin(_("release a table"))
        self._set_aside(table, None)

    def _replace(self, old: LoadedTable, ref: TableRef, file: str, location: str) -> LoadedTable:
        """Holds the old table, so no commit is lost, then registers the new. A crash undoes it."""
        holds = self._tables_of(old.ref.warehouse_id).holds
        for cut_short in holds.of(old.ref, HoldState.MOVED):
            if cut_short.location == old.location and not self._has_arrived(cut_short):
                holds.restore(cut_short, old.ref)
        hold = self._set_aside(old, (ref.warehouse_id, location))
        try:
            table = self._tables_of(ref.warehouse_id).routes.register(ref, file)
        except errors.CommitUnknown:
            raise
        except errors.StorageError:
            holds.restore(hold, old.ref)
            raise
        if location == old.location:
            with suppress(errors.StorageError):
                holds.forget(hold)
        return table

    def _set_aside(self, table: LoadedTable, bound_for: tuple[UUID, str] | None) -> Hold:
        with self._at(table.ref) as contents:
            self._require_unprotected(table)
            hold = contents.holds.open(
                table, HoldState.MOVED, READABLE_FOR, keep_files=True, bound_for=bound_for
            )
            contents.holds.take_unchanged(table, hold)
            return hold

    def _has_arrived(self, hold: Hold) -> bool:
        if hold.bound_for is None:
            return True
        warehouse_id, location = hold.bound_for
        try:
            there = self.occupants(warehouse_id, near=location)
        except errors.NoSuchWarehouse:
            return False
        return any(each != hold.occupant for each in there)

    def _read(self, contents: WarehouseTables, file: str, location: str) -> UUID:
        text, uuid = read_table_file(file, location, contents.warehouse.key_prefix, self._store())
        commits.require_in_place(document := metadata.parse(text), location)
        self.check_storable(document)
        return uuid

    def _revive(self, table: Occupant, ref: TableRef) -> None:
        holds = self._tables_of(ref.warehouse_id).holds
        for hold in holds.of(table.ref, HoldState.DROPPED, HoldState.MOVED):
            if hold.location == table.location:
                return holds.restore(hold, ref)
        raise errors.NoSuchTable.to_restore(table.ref)

    # Drops

    def drop_table(
        self, ref: TableRef, *, purge: bool, until: datetime | None = None, keep_files: bool = False
    ) -> None:
        with self._at(ref) as contents:
            if not purge:
                table, end = contents.routes.load(ref), until or RESTORABLE_FOR
                self._require_unprotected(table)
                hold = contents.holds.open(table, HoldState.DROPPED, end, keep_files=keep_files)
                return contents.holds.take(table, hold)
            with suppress(errors.NoSuchTable):
                table = contents.routes.load(ref)
                self._require_unprotected(table)
                # Not due at once, or a sweep could close the hold while it is still empty.
                hold = contents.holds.open(table, HoldState.PURGING, READABLE_FOR)
                contents.holds.take(table, hold)
            doomed = contents.holds.of(ref, HoldState.PURGING, HoldState.STAGED, HoldState.MOVED)
            if not self._purge(contents, doomed):
                raise errors.NoSuchTable.named(ref)
            return None

    def undrop_table(self, ref: TableRef, uuid: UUID) -> None:
        with self._at(ref) as contents:
            for hold in contents.holds.of(ref, HoldState.DROPPED):
                if hold.uuid == uuid and not hold.expired:
                    contents.require_free(ref, HoldState.STAGED, HoldState.MOVED)
                    return contents.holds.restore(hold, ref)
            raise errors.NoSuchTable.to_restore(ref)

    def purge_expired(self) -> int:
        purged = 0
        for warehouse in self.warehouses():
            with suppress(errors.NoSuchWarehouse, InactiveWarehouse):
                purged += self._purge_expired(self._tables_of(warehouse.id))
        return purged

    def _purge_expired(self, contents: WarehouseTables) -> int:
        due = []
        for hold in (hold for hold in contents.holds.all() if hold.expired):
            if not contents.holds.stands(hold):
                if hold.since + READABLE_FOR <= datetime.now(UTC):
                    contents.holds.close(hold)
            elif self._has_arrived(hold):
                due.append(hold)
            else:
                contents.holds.restore(hold, hold.ref)
        return self._purge(contents, due)

    def _purge(self, contents: WarehouseTables, holds: Sequence[Hold]) -> int:
        """Deletes the files and then the holds, so a crash leaves no file unaccounted for."""
        # A table can be given protection while it is held. It then waits until that is lifted.
        holds = [hold for hold in holds if not self.is_protected(hold.ref, hold.uuid)]
        doomed = [hold for hold in holds if not hold.keep_files]
        # An upstream lets tables overlap, and one of its users may have registered these files.
        occupants = self._all_occupants(contents.warehouse.id) if doomed else []
        for hold in doomed:
            folder = self._store().location(contents.warehouse.key_prefix)
            there = [each for each in occupants if overlap(each.location, hold.location)]
            if there == [hold.occupant] and lies_below(folder, hold.location):
                self._store().delete_prefix(hold.location)
            else:
                logger.warning("The files at %s may be another's, and stay.", hold.location)
        for hold in holds:
            contents.holds.forget(hold)
        return len(holds)

    def _require_unprotected(self, table: LoadedTable) -> None:
        if self.is_protected(table.ref, table.uuid):
            why = _(
                "The catalog protects the table {ref} against deletion. Lift the protection "
                "there first"
            )
            raise errors.ProtectedTable(why.format(ref=table.ref))

    # Warehouses

    def _require_whole_listing(self, warehouse: Warehouse) -> None:
        """Raises where the catalog says that it shows only some of a warehouse's tables."""

    def _deleted(self, warehouse_id: UUID) -> list[DroppedTable]:
        """The soft deletes that the catalog itself keeps, for those who go straight to it."""
        return []

    def _all_occupants(
        self, warehouse_id: UUID, unreadable: Unreadable | None = None
    ) -> list[Occupant]:
        contents = self._reloaded(warehouse_id)
        self._require_whole_listing(contents.warehouse)
        # Twice, or a table that is deleted or restored meanwhile could be in neither listing.
        deleted = self._deleted(warehouse_id)
        live = contents.occupants(unreadable)
        deleted = list(dict.fromkeys([*deleted, *self._deleted(warehouse_id)]))
        uuids = {each.uuid for each in live}
        return [*live, *(occupant(each) for each in deleted if each.uuid not in uuids)]

    def _neighbours(self, contents: WarehouseTables, location: str) -> list[Occupant]:
        deleted = map(occupant, self._deleted(contents.warehouse.id))
        return [*contents.near(location), *(d for d in deleted if overlap(d.location, location))]

    def _tables_of(self, warehouse_id: UUID) -> WarehouseTables:
        if (contents := self._by_warehouse.get(warehouse_id)) is None:
            contents = self._by_warehouse[warehouse_id] = self._open_tables(warehouse_id)
        return contents

    def _reloaded(self, warehouse_id: UUID) -> WarehouseTables:
        """Checks the grant again first: once it is revoked, the warehouse would look empty."""
        self.warehouse(warehouse_id)
        return self._tables_of(warehouse_id)

    @contextmanager
    def _at(self, ref: TableRef) -> Iterator[WarehouseTables]:
        names.check_ref(ref)
        try:
            contents = self._tables_of(ref.warehouse_id)
            contents.forget_location(ref)
            yield contents
        except (errors.NotFound, errors.NotPermitted):
            self._reloaded(ref.warehouse_id)  # It may be the warehouse that cannot be found.
            raise
