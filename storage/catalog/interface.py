"""The interface of a technical catalog, built-in or upstream."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any
from uuid import UUID

import orjson

from storage.errors import NotPermitted, StorageError
from storage.messages import _

Json = dict[str, Any]

# How long a table stays staged, can be restored after a drop, and loads after it has moved.
RESERVED_FOR = timedelta(days=1)
RESTORABLE_FOR = timedelta(days=7)
READABLE_FOR = timedelta(minutes=15)

# The memory that metadata takes as text and parsed, against its text alone.
PARSED_TIMES_LARGER = 5


@dataclass(frozen=True)
class Warehouse:
    id: UUID
    name: str
    key_prefix: str


@dataclass(frozen=True)
class TableRef:
    warehouse_id: UUID
    namespace: tuple[str, ...]
    name: str

    def __str__(self) -> str:
        return ".".join([*self.namespace, self.name])


@dataclass(frozen=True)
class LoadedTable:
    ref: TableRef
    uuid: UUID
    location: str
    metadata_location: str
    metadata_text: str

    @cached_property
    def metadata(self) -> Json:
        """Never change it: other loads of the table may share it."""
        document: Json = orjson.loads(self.metadata_text)
        return document

    @property
    def is_parsed(self) -> bool:
        return "metadata" in vars(self)


@dataclass(frozen=True)
class DroppedTable:
    ref: TableRef
    uuid: UUID
    location: str
    metadata_location: str
    dropped_at: datetime
    expires_at: datetime


@dataclass(frozen=True)
class Occupant:
    """A table that holds a location, in whatever state."""

    ref: TableRef
    uuid: UUID
    location: str
    metadata_location: str
    dropped: bool
    moved: bool = False

    def yields_to(self, ref: TableRef, location: str, uuid: UUID) -> bool:
        """Whether that table may be registered here. A dropped table gives up its own location,
        a released one comes back to it, and a live one takes another of its own files."""
        is_itself = self.uuid == uuid and (self.moved or self.ref == ref)
        return self.location == location and (self.dropped or is_itself)


@dataclass(frozen=True)
class OtherOccupant:
    """What holds a location and is not among a catalog's listed tables, such as a view."""

    kind: str
    name: str
    location: str


@dataclass(frozen=True)
class Coverage:
    """Where in the bucket a catalog's listing is known to leave nothing out."""

    key_prefixes: tuple[str, ...]  # The empty one is the whole bucket.
    # Why it is not known elsewhere, in whole sentences.
    reason: str = ""
    others: tuple[OtherOccupant, ...] = ()
    # By key prefix: a table that was written before this may be in a warehouse that is not listed.
    since: Mapping[str, datetime] = field(default_factory=dict)

    def covers(self, location: str) -> bool:
        return location.split("/", 3)[-1].startswith(self.key_prefixes)


@dataclass(frozen=True)
class TableChange:
    """Requirements and updates, as the Iceberg REST spec writes them."""

    ref: TableRef
    requirements: Sequence[Json]
    updates: Sequence[Json]
    # The table as a caller who keeps other writers out has just loaded it. It saves a load.
    base: LoadedTable | None = field(default=None, compare=False, repr=False)


# Called for each table that a catalog lists but cannot load. Without one, the listing raises.
Unreadable = Callable[[TableRef, StorageError], None]

# The methods of a catalog that change nothing. While Carbon only observes, no other is allowed.
READS = frozenset(
    {"warehouses", "warehouse", "is_warehouse_protected", "grantees", "coverage"}
    | {"tables", "dropped_tables", "occupants", "load_table", "load_version", "is_protected"}
    | {"check_storable"}
)


class Catalog(ABC):
    """A catalog as one identity sees it. A warehouse without a grant looks absent.

    Only `commit_in_transaction` joins the caller's database transaction. What a catalog cannot do
    is `Unsupported`.
    """

    # Whether the administrator is known to be shown every warehouse.
    lists_every_warehouse = False
    makes_warehouses = False
    # Whether its pointers are in Carbon's database, so that it has `commit_in_transaction`.
    joins_transactions = False
    # Whether it is known to delete the files that leave a table's metadata log, unasked.
    deletes_old_metadata = False
    # How long to wait between searches for expired tables, when none is known to be due.
    rests_for = timedelta(0)
    is_admin = False

    def _require_admin(self, action: str) -> None:
        if not self.is_admin:
            why = _("Only the catalog's administrator may {action}")
            raise NotPermitted(why.format(action=action))

    @abstractmethod
    def warehouses(self) -> list[Warehouse]: ...

    @abstractmethod
    def warehouse(self, warehouse_id: UUID) -> Warehouse: ...

    @abstractmethod
    def create_warehouse(self, name: str, key_prefix: str) -> Warehouse:
        """Refuses a taken name, and a prefix that overlaps another in either direction."""

    @abstractmethod
    def delete_warehouse(self, warehouse_id: UUID) -> None:
        """Refuses while it holds a live or restorable table."""

    def is_warehouse_protected(self, warehouse_id: UUID) -> bool:
        """Whether the warehouse is marked against deletion."""
        return False

    @abstractmethod
    def grantees(self, warehouse_id: UUID) -> frozenset[str] | None:
        """The identities with a grant, or None where the catalog cannot tell."""

    @abstractmethod
    def grant(self, warehouse_id: UUID, identity: str) -> None: ...

    @abstractmethod
    def revoke(self, warehouse_id: UUID, identity: str) -> None: ...

    @abstractmethod
    def tables(
        self, warehouse_id: UUID, *, unreadable: Unreadable | None = None
    ) -> Iterator[LoadedTable]: ...

    @abstractmethod
    def dropped_tables(self, warehouse_id: UUID) -> Iterator[DroppedTable]: ...

    @abstractmethod
    def occupants(
        self, warehouse_id: UUID, *, near: str | None = None, unreadable: Unreadable | None = None
    ) -> list[Occupant]:
        """Live, staged, dropped and half purged tables: all, or those that overlap a location."""

    def coverage(self, listed: Sequence[Warehouse], remembered: Collection[UUID]) -> Coverage:
        """Says where the `occupants` of the `listed` warehouses are known to be complete.

        `remembered` are the ids of any warehouses that the caller has heard of before.
        """
        if self.lists_every_warehouse:
            return Coverage(("",))
        reason = _("This catalog may hide warehouses, and their tables would look like orphans.")
        return Coverage((), reason)

    def is_protected(self, ref: TableRef, uuid: UUID) -> bool:
        """Whether the table is marked against deletion. Then no call drops, moves or purges it."""
        return False

    def check_storable(self, document: Json) -> None:  # noqa: B027
        """Refuses a table's metadata if the catalog would lose a part of it."""

    @abstractmethod
    def create_table(self, ref: TableRef, definition: Json) -> LoadedTable:
        """Creates from the spec's `CreateTableRequest`. The catalog assigns the location."""

    @abstractmethod
    def stage_table(self, ref: TableRef, definition: Json) -> LoadedTable:
        """Reserves a name and a location for a day. It writes no file, and cannot be loaded."""

    @abstractmethod
    def commit_staged(self, ref: TableRef, updates: Sequence[Json]) -> LoadedTable:
        """Creates a staged table from updates that describe all of it."""

    @abstractmethod
    def register_table(self, ref: TableRef, metadata_location: str, location: str) -> LoadedTable:
        """Adopts the files at `location`, which may overlap no other table's.

        At a dropped table's location it cancels that drop. On a live table it moves the pointer
        to another of that table's own files.
        """

    @abstractmethod
    def move_table(
        self, table: LoadedTable, ref: TableRef, metadata_location: str, location: str
    ) -> LoadedTable:
        """Makes a copy of the table's files the table, under `ref`, if it is still as loaded.

        For a short while the old name still loads what it did, and takes no commit. The old
        files are never deleted.
        """

    @abstractmethod
    def release_table(self, table: LoadedTable) -> None:
        """Gives the table up to another catalog, if it is still as loaded. It ends as the old
        name of a move does."""

    @abstractmethod
    def load_table(self, ref: TableRef) -> LoadedTable: ...

    def load_version(self, ref: TableRef, version: str | None) -> LoadedTable:
        """Loads a table for a caller that has just read its `version_sql`, often with no query."""
        return self.load_table(ref)

    @abstractmethod
    def commit(self, changes: Sequence[TableChange]) -> list[LoadedTable]:
        """Applies all of the changes or none, by compare-and-swap."""

    def commit_in_transaction(self, changes: Sequence[TableChange]) -> list[LoadedTable]:
        """Commits with the caller's transaction, which must roll back if this raises.

        The caller keeps other writers out, and gives each change its `base`.
        """
        raise NotImplementedError

    @abstractmethod
    def drop_table(
        self, ref: TableRef, *, purge: bool, until: datetime | None = None, keep_files: bool = False
    ) -> None:
        """A soft drop frees the name, and can be undone `until` it expires. Then its files go,
        unless it is to `keep_files`. A purge leaves no record and no file, at once.

        A purge also clears what a move, or an interrupted create or purge, left under this name.
        It spares a moved table's old files, and tables of the name that were dropped softly.
        """

    @abstractmethod
    def undrop_table(self, ref: TableRef, uuid: UUID) -> None:
        """Undoes a soft drop that has not expired. It does not look at the files."""

    @abstractmethod
    def purge_expired(self) -> int:
        """Purges the soft drops that have expired and the work that crashes left. Counts them."""
