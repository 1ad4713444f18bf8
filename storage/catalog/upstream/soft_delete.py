"""Keeps soft-deleted, staged and moved tables in a catalog that knows only live ones.

A hold is a namespace under `carbon_held`. Its properties describe one table and never change, and
the table is renamed into it. That rename is the one step that counts: a hold that a crash left
empty stands for nothing, unless it is that of a staged table, which is always empty.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from uuid import UUID, uuid4

import orjson

from storage.catalog.interface import LoadedTable, Occupant, TableRef
from storage.catalog.upstream.routes import Namespace, Routes, understood
from storage.errors import CommitConflict, CommitUnknown, NotFound, StorageError
from storage.messages import _

HELD = "carbon_held"

_NAME = re.compile(r"([0-9a-f]{16})_[0-9a-f]{32}")


class HoldState(StrEnum):
    STAGED = "staged"
    DROPPED = "dropped"
    MOVED = "moved"
    PURGING = "purging"


@dataclass(frozen=True)
class Hold:
    namespace: Namespace
    state: HoldState
    ref: TableRef
    uuid: UUID
    location: str
    metadata_location: str
    since: datetime
    until: datetime
    keep_files: bool
    # Of a move: the warehouse and the location that the table is to arrive at.
    bound_for: tuple[UUID, str] | None

    @property
    def inside(self) -> TableRef:
        return TableRef(self.ref.warehouse_id, self.namespace, "held")

    @property
    def expired(self) -> bool:
        return self.until <= datetime.now(UTC)

    @property
    def occupant(self) -> Occupant:
        dropped, moved = self.state == HoldState.DROPPED, self.state == HoldState.MOVED
        return Occupant(self.ref, self.uuid, self.location, self.metadata_location, dropped, moved)


class Holds:
    """Reads and changes the holds of one warehouse."""

    def __init__(self, routes: Routes) -> None:
        self._routes = routes
        self._known: dict[Namespace, Hold] = {}

    def all(self) -> list[Hold]:
        holds = list(self._read(""))
        self._known = {hold.namespace: hold for hold in holds}
        # Some catalogs show every warehouse the same namespaces.
        return [hold for hold in holds if hold.ref.warehouse_id == self._routes.warehouse.id]

    def of(self, ref: TableRef, *states: HoldState) -> list[Hold]:
        named = (hold for hold in self._read(_digest(ref)) if hold.ref == ref)
        return [hold for hold in named if hold.state in states and self.stands(hold)]

    def stands(self, hold: Hold) -> bool:
        """Whether the hold has its table. It lists, since a table with no files may not load."""
        return hold.state == HoldState.STAGED or bool(self._routes.names(hold.namespace))

    def open(
        self,
        table: LoadedTable,
        state: HoldState,
        until: datetime | timedelta,
        *,
        keep_files: bool = False,
        bound_for: tuple[UUID, str] | None = None,
    ) -> Hold:
        namespace, ref = (HELD, f"{_digest(table.ref)}_{uuid4().hex}"), table.ref
        now = datetime.now(UTC)
        facts = {
            "state": state,
            "table": [ref.warehouse_id, ref.namespace, ref.name],
            "uuid": table.uuid,
            "location": table.location,
            "metadata-location": table.metadata_location,
            "since": now,
            "until": now + until if isinstance(until, timedelta) else until,
            "keep-files": keep_files,
            "bound-for": bound_for,
        }
        properties = {f"carbon.{key}": orjson.dumps(fact).decode() for key, fact in facts.items()}
        self._routes.create_namespace(namespace, properties)
        return _hold(namespace, properties)

    def take(self, table: LoadedTable, hold: Hold) -> None:
        """Renames the table into its hold. From then on no commit to its name can land."""
        try:
            for staged in self.of(table.ref, HoldState.STAGED):  # Left by a crash; a risk to it.
                self.close(staged)
            self._routes.rename(table.ref, hold.inside)
        except CommitUnknown:
            raise
        except StorageError:
            self.close_if_possible(hold)
            raise

    def take_unchanged(self, table: LoadedTable, hold: Hold) -> None:
        changed = CommitConflict(_("Table {ref} changed during the move").format(ref=table.ref))
        try:
            self.take(table, hold)
        except NotFound:
            raise changed from None
        if self.load(hold).metadata_location != table.metadata_location:
            self.restore(hold, table.ref)
            raise changed

    def load(self, hold: Hold) -> LoadedTable:
        return replace(self._routes.load(hold.inside), ref=hold.ref)

    def restore(self, hold: Hold, ref: TableRef) -> None:
        self._routes.rename(hold.inside, ref)
        self.close_if_possible(hold)

    def forget(self, hold: Hold) -> None:
        with suppress(NotFound):
            self._routes.forget(hold.inside)
        self.close(hold)

    def close(self, hold: Hold) -> None:
        self._routes.drop_namespace(hold.namespace)

    def close_if_possible(self, hold: Hold) -> None:
        """Closes a hold, and ignores a failure: an empty hold also goes when it expires."""
        with suppress(StorageError):
            self.close(hold)

    def _read(self, digest: str) -> Iterator[Hold]:
        for namespace in self._routes.children((HELD,)):
            if is_hold(namespace) and namespace[1].startswith(digest):
                with suppress(NotFound):
                    known = self._known.get(namespace)
                    yield known or _hold(namespace, self._routes.properties(namespace))


def is_hold(namespace: Namespace) -> bool:
    return len(namespace) == 2 and namespace[0] == HELD and bool(_NAME.fullmatch(namespace[1]))


def _digest(ref: TableRef) -> str:
    """Starts a hold's name, so that one listing finds the holds of a table."""
    return hashlib.sha256(ascii((ref.namespace, ref.name)).encode()).hexdigest()[:16]


def _hold(namespace: Namespace, properties: dict[str, str]) -> Hold:
    with understood():
        own = filter(lambda key: key.startswith("carbon."), properties)
        facts = {key.removeprefix("carbon."): orjson.loads(properties[key]) for key in own}
        (warehouse_id, levels, name), to = facts["table"], facts["bound-for"]
        return Hold(
            namespace,
            HoldState(facts["state"]),
            TableRef(UUID(warehouse_id), tuple(levels), name),
            UUID(facts["uuid"]),
            facts["location"],
            facts["metadata-location"],
            datetime.fromisoformat(facts["since"]),
            datetime.fromisoformat(facts["until"]),
            facts["keep-files"],
            to and (UUID(to[0]), to[1]),
        )
