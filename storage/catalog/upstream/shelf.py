"""What one warehouse of an upstream catalog holds: its live tables, and Carbon's holds."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

from storage.catalog.interface import LoadedTable, Occupant, TableRef, Unreadable
from storage.catalog.names import MAX_LEVELS
from storage.catalog.upstream.holds import Hold, Holds, State, is_hold
from storage.catalog.upstream.routes import Namespace, Routes
from storage.errors import CatalogUnavailable, NoSuchTable, StorageError

THREADS = 8


class Shelf:
    def __init__(self, routes: Routes, is_anothers: Callable[[LoadedTable], bool]) -> None:
        self.warehouse, self.routes, self.holds = routes.warehouse, routes, Holds(routes)
        self._is_anothers = is_anothers
        self._last_seen: dict[str, TableRef] = {}  # By location.

    def load(self, ref: TableRef) -> LoadedTable:
        try:
            return self.routes.load(ref)
        except NoSuchTable:
            for moved in self.holds.of(ref, State.MOVED):
                return self.holds.load(moved)
            raise

    def tables(self, unreadable: Unreadable | None = None) -> Iterator[LoadedTable]:
        """A few at a time, so that a warehouse's metadata is never all in memory."""
        refs = self._names(())
        with ThreadPoolExecutor(THREADS) as threads:
            while batch := list(islice(refs, 4 * THREADS)):
                loads = [(ref, threads.submit(self.routes.load, ref)) for ref in batch]
                for ref, loading in loads:
                    try:
                        table = loading.result()
                    except NoSuchTable:
                        continue
                    except StorageError as error:
                        if unreadable is None:
                            raise
                        if isinstance(error, CatalogUnavailable):
                            self.routes.children(())  # An outage is no fault of one table's.
                        unreadable(ref, error)
                        continue
                    if not self._is_anothers(table):
                        self._last_seen[table.location] = ref
                        yield table

    def standing(self) -> list[Hold]:
        holds = self.holds.all()
        with ThreadPoolExecutor(THREADS) as threads:
            stand = threads.map(self.holds.stands, holds)
            return [hold for hold, stands in zip(holds, stand, strict=True) if stands]

    def occupants(self, unreadable: Unreadable | None = None) -> list[Occupant]:
        live = [_occupant(table) for table in self.tables(unreadable)]
        born = {each.location for each in live}
        holds = (h for h in self.standing() if not (h.state == State.STAGED and h.location in born))
        return [*live, *(hold.occupant for hold in holds)]

    def occupant_at(self, location: str) -> Occupant | None:
        """A short cut past loading every table. None proves nothing."""
        if ref := self._last_seen.get(location):
            with suppress(NoSuchTable):
                if (table := self.routes.load(ref)).location == location:
                    return _occupant(table)
        for hold in self.holds.all():
            if hold.location == location and hold.state == State.DROPPED:
                return hold.occupant if self.holds.stands(hold) else None
        return None

    def _names(self, parent: Namespace) -> Iterator[TableRef]:
        if len(parent) > MAX_LEVELS:
            raise CatalogUnavailable(f"The catalog's namespaces nest over {MAX_LEVELS} deep")
        for namespace in self.routes.children(parent):
            if not is_hold(namespace):
                yield from self.routes.names(namespace)
                yield from self._names(namespace)


def _occupant(table: LoadedTable) -> Occupant:
    return Occupant(table.ref, table.uuid, table.location, table.metadata_location, dropped=False)


def overlap(one: str, other: str) -> bool:
    """By the text alone: an upstream's table may lie where Carbon would put none."""
    one, other = (f"{each.partition('://')[2].rstrip('/')}/" for each in (one, other))
    return one.startswith(other) or other.startswith(one)
