"""What Carbon asks of a technical catalog, built-in or upstream."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any
from uuid import UUID

import orjson

Json = dict[str, Any]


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


@dataclass(frozen=True)
class LoadedTable:
    ref: TableRef
    uuid: UUID
    location: str
    metadata_location: str
    metadata_text: str

    @cached_property
    def metadata(self) -> Json:
        document: Json = orjson.loads(self.metadata_text)
        return document


@dataclass(frozen=True)
class DroppedTable:
    ref: TableRef
    uuid: UUID
    location: str
    metadata_location: str
    dropped_at: datetime
    expires_at: datetime


@dataclass(frozen=True)
class TableChange:
    """Requirements and updates, as the Iceberg REST spec writes them."""

    ref: TableRef
    requirements: Sequence[Json]
    updates: Sequence[Json]


class Catalog(ABC):
    """A catalog as one identity sees it. A warehouse without a grant looks absent.

    No call joins the caller's database transaction.
    """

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

    @abstractmethod
    def grantees(self, warehouse_id: UUID) -> frozenset[str] | None:
        """The identities with a grant, or None where the catalog cannot tell."""

    @abstractmethod
    def grant(self, warehouse_id: UUID, identity: str) -> None: ...

    @abstractmethod
    def revoke(self, warehouse_id: UUID, identity: str) -> None: ...

    @abstractmethod
    def tables(self, warehouse_id: UUID) -> Iterator[LoadedTable]: ...

    @abstractmethod
    def dropped_tables(self, warehouse_id: UUID) -> Iterator[DroppedTable]: ...

    @abstractmethod
    def create_table(self, ref: TableRef, definition: Json) -> LoadedTable:
        """Creates from the spec's `CreateTableRequest`. The catalog assigns the location."""

    @abstractmethod
    def load_table(self, ref: TableRef) -> LoadedTable: ...

    @abstractmethod
    def commit(self, changes: Sequence[TableChange]) -> list[LoadedTable]:
        """Applies all of the changes or none, by compare-and-swap."""

    @abstractmethod
    def drop_table(self, ref: TableRef, *, purge: bool) -> None:
        """A soft drop keeps the files and frees the name. A purge leaves no record and no file.

        A purge also clears what an interrupted create or purge of this name left. It spares
        earlier tables of the name that were dropped softly.
        """

    @abstractmethod
    def purge_expired(self) -> int:
        """Purges the soft drops that have expired and the work that crashes left. Counts them."""
