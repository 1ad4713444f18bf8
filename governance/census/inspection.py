"""One table's listed objects, held against the files that it can reach."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from governance.census.counters import Pile, Tally, batches
from governance.census.losses import Losses
from governance.census.table_files import Reach, Role
from governance.datasets.locations import DROPPED, Claim
from storage.errors import CommitConflict, NoSuchObject, StorageError
from storage.objects import StoredObject, open_store
from storage.tables.data_files import TARGET_FILE

if TYPE_CHECKING:
    from governance.census.planes import Planes

GRACE = timedelta(days=3)


@dataclass
class Inspection:
    """Begin it before the table is listed, so that all that it reaches was there to be listed."""

    claim: Claim
    is_live: bool = False
    restorable_until: datetime | None = None
    pointer: str = ""
    target_file_bytes: int | None = None
    reach: Reach | None = None
    error: StorageError | None = None
    tally: Tally = field(default_factory=Tally)
    unreferenced: Pile = field(default_factory=Pile)
    losses: Losses = field(default_factory=Losses)
    # What it reaches outside its location, where this listing does not go.
    _elsewhere: list[str] = field(default_factory=list)

    @property
    def doubt(self) -> StorageError | None:
        """Why the unreferenced files are not known: a lost manifest may have named them."""
        if self.reach and self.reach.lost and self.unreferenced.objects:
            return self.error or NoSuchObject(f"There is no object at {self.reach.lost[0]}")
        return self.error

    @property
    def loss_facts(self) -> dict[str, object]:
        return {
            "missing_files": self.losses.missing,
            **({"outside_files": self.losses.outside} if self.losses.outside else {}),
            "such_as": self.losses.examples,
            "objects_left": self.tally.total_objects,
        }

    def begin(self, planes: "Planes") -> None:
        table = self.claim.table
        assert table
        try:
            if self.claim.kind == DROPPED:
                if until := planes.restorable_until(table):
                    self.restorable_until = until
                    self.reach = planes.reach(table, current_only=True)
            elif loaded := planes.load(self.claim):
                self.is_live, self.pointer = True, loaded.metadata_location
                target = (loaded.metadata.get("properties") or {}).get(TARGET_FILE, "")
                if target.isdecimal() and len(target) < 19:
                    self.target_file_bytes = int(target)
                self.reach = planes.reach(loaded)
        except StorageError as error:
            self.is_live, self.error = self.claim.kind != DROPPED, error

    def hold_against(self, objects: Iterable[StoredObject], planes: "Planes") -> None:
        locate, claims, now = open_store().location, planes.claims, planes.now
        accepted = planes.accepted("unreferenced-file")
        old = (each for each in self._unreached(objects) if each.modified_at < now - GRACE)
        for batch in batches(old):
            if self.reach and self.is_live:
                lent = self.reach.memory.referenced_by_other_tables(
                    [locate(stored.key) for stored in batch]
                )
                for stored in batch:
                    location = locate(stored.key)
                    if location not in lent and claims.claimant(location) is self.claim:
                        self.unreferenced.add(stored, accepted.key_of(stored))

    def confirm(self, planes: "Planes") -> None:
        """Takes back what a commit, an expiry or a drop since the beginning explains."""
        if not (self.losses or self._elsewhere or self.unreferenced.objects):
            return
        assert self.claim.table
        assert self.reach
        try:
            for batch in batches(self._elsewhere):
                self.losses.look_for(batch, self.reach)
            if not self.is_live:
                if not planes.restorable_until(self.claim.table, afresh=True):
                    self.losses = Losses()
            elif (loaded := planes.load(self.claim)) is None:
                self.losses, self.unreferenced = Losses(), Pile()
            elif loaded.metadata_location != self.pointer:
                self._revise(planes.reach(loaded))
        except StorageError as error:
            self.error = error

    def _unreached(self, objects: Iterable[StoredObject]) -> Iterator[StoredObject]:
        """Walks the listing and the reachable files side by side: both are in order."""
        locate = open_store().location
        with closing(self.reach.files() if self.reach else _nothing()) as files:
            upcoming = next(files, None)
            for stored in objects:
                location, role = locate(stored.key), None
                while upcoming and upcoming[0] <= location:
                    if upcoming[0] == location:
                        role = upcoming[1]
                    else:
                        self._miss(*upcoming)
                    upcoming = next(files, None)
                is_metadata = role != Role.DATA if role else looks_like_metadata(stored.key)
                self.tally.count_file(stored.size, is_metadata=is_metadata)
                if role is None:
                    yield stored
            while upcoming:
                self._miss(*upcoming)
                upcoming = next(files, None)

    def _miss(self, location: str, role: Role) -> None:
        if role == Role.ACCESSORY:
            return
        if location.startswith(f"{self.claim.location}/"):
            self.losses.add_missing(location)
        else:
            self._elsewhere.append(location)

    def _revise(self, reach: Reach) -> None:
        locate = open_store().location
        suspects = {locate(stored.key): stored for stored in self.unreferenced.first}
        if adopted := [suspects[location] for location, _ in reach.files() if location in suspects]:
            if self.unreferenced.overflows:
                raise CommitConflict("A commit took up old files while the table was listed.")
            for stored in adopted:
                self.unreferenced.remove(stored)
        if self.losses:
            self.losses = Losses.of(reach)
        assert self.reach
        self.reach.lost += reach.lost


def _nothing() -> Generator[tuple[str, Role]]:
    yield from ()


def looks_like_metadata(key: str) -> bool:
    return key.rpartition("/")[0].endswith("/metadata")
