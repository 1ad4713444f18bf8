"""Lists the live, staged and soft-deleted tables of one warehouse of an upstream catalog."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

from storage.catalog.interface import DroppedTable, LoadedTable, Occupant, TableRef, Unreadable
from storage.catalog.upstream.routes import Routes
from storage.catalog.upstream.soft_delete import Hold, Holds, HoldState, is_hold
from storage.errors import AlreadyExists, CatalogUnavailable, NoSuchTable, StorageError
from storage.messages import _
from storage.objects import contains

THREADS = 8
TRUSTED_SECONDS = 300


class WarehouseTables:
    def __init__(self, routes: Routes, is_anothers: Callable[[LoadedTable], bool]) -> None:
        self.warehouse, self.routes, self.holds = routes.warehouse, routes, Holds(routes)
        self._is_anothers = is_anothers
        # Where each table was at its last load, and when that was.
        self._seen: dict[TableRef, tuple[str, float]] = {}

    def load(self, ref: TableRef) -> LoadedTable:
        try:
            return self.routes.load(ref)
        except NoSuchTable:
            for moved in self.holds.of(ref, HoldState.MOVED):
                return self.holds.load(moved)
            raise

    def require_free(self, ref: TableRef, *states: HoldState) -> None:
        if self.holds.of(ref, *states):
            raise AlreadyExists.named(ref)

    def forget_location(self, ref: TableRef) -> None:
        """Forgets where a table was seen, since its name may be about to stand for another."""
        self._seen.pop(ref, None)

    def tables(self, unreadable: Unreadable | None = None) -> Iterator[LoadedTable]:
        return self._load_each(self._names(), unreadable)

    def standing(self, near: str | None = None) -> list[Hold]:
        holds = [hold for hold in self.holds.all() if not near or overlap(hold.location, near)]
        with ThreadPoolExecutor(THREADS) as threads:
            stand = threads.map(self.holds.stands, holds)
            return [hold for hold, stands in zip(holds, stand, strict=True) if stands]

    def occupants(self, unreadable: Unreadable | None = None) -> list[Occupant]:
        return _together(list(map(occupant, self.tables(unreadable))), self.standing())

    def near(self, location: str) -> list[Occupant]:
        """Finds what overlaps. It skips names just seen elsewhere, or n calls would load n²."""
        lately = time.monotonic() - TRUSTED_SECONDS
        self._seen = {ref: seen for ref, seen in self._seen.copy().items() if seen[1] > lately}
        far = {ref for ref, (at, __) in self._seen.copy().items() if not overlap(at, location)}
        tables = self._load_each(ref for ref in self._names() if ref not in far)
        live = [occupant(table) for table in tables if overlap(table.location, location)]
        return _together(live, self.standing(location))

    def occupant_at(self, location: str) -> Occupant | None:
        """Looks for a location's table without loading them all. None proves nothing."""
        for ref in (ref for ref, (at, __) in self._seen.copy().items() if at == location):
            with suppress(NoSuchTable):
                table = self.routes.load(ref)
                if table.location == location and not self._is_anothers(table):
                    return occupant(table)
        held = (hold for hold in self.standing(location) if hold.location == location)
        return next((hold.occupant for hold in held if hold.state == HoldState.DROPPED), None)

    def _load_each(
        self, refs: Iterator[TableRef], unreadable: Unreadable | None = None
    ) -> Iterator[LoadedTable]:
        """Loads a few at a time, so that a warehouse's metadata is never all in memory."""
        with ThreadPoolExecutor(THREADS) as threads:
            while batch := list(islice(refs, 4 * THREADS)):
                loads = [(ref, threads.submit(self.routes.load, ref)) for ref in batch]
                for ref, loading in loads:
                    try:
                        table = loading.result()
                    except NoSuchTable:
                        # Java answers 404 for a lost metadata file too. Its files are no orphans.
                        if unreadable and ref in self.routes.names(ref.namespace):
                            says = _("The catalog lists {ref}, and cannot load it").format(ref=ref)
                            unreadable(ref, CatalogUnavailable(says))
                        continue
                    except StorageError as error:
                        if unreadable is None:
                            raise
                        if isinstance(error, CatalogUnavailable):
                            self.routes.children(())  # An outage is no fault of one table's.
                        unreadable(ref, error)
                        continue
                    self._seen[ref] = table.location, time.monotonic()
                    if not self._is_anothers(table):
                        yield table

    def _names(self) -> Iterator[TableRef]:
        for namespace in self.routes.descendants(skip=is_hold):
            yield from self.routes.names(namespace)


def occupant(table: LoadedTable | DroppedTable) -> Occupant:
    dropped = isinstance(table, DroppedTable)
    return Occupant(table.ref, table.uuid, table.location, table.metadata_location, dropped)


def _together(live: list[Occupant], holds: list[Hold]) -> list[Occupant]:
    """Joins both, without any hold that a crash left of a staged table that is now live."""
    born = {each.location for each in live}
    stale = [hold for hold in holds if hold.state == HoldState.STAGED and hold.location in born]
    return [*live, *(hold.occupant for hold in holds if hold not in stale)]


def overlap(one: str, other: str) -> bool:
    """Compares the text alone: an upstream's table may lie where Carbon would put none."""
    one, other = (f"{each.partition('://')[2].rstrip('/')}/" for each in (one, other))
    return one.startswith(other) or other.startswith(one)


def lies_below(folder: str, location: str) -> bool:
    return contains(folder, location) and not contains(location, folder)
