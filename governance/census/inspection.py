"""One table's listed objects, held against the files that it can reach."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from governance.census.claims import DROPPED, Claim, Claims
from governance.census.piles import MOST_NAMED, Pile, Tally, batches
from governance.census.reach import Reach, Role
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
    first_missing: list[str] = field(default_factory=list)
    missing: int = 0

    @property
    def doubt(self) -> StorageError | None:
        """Why the unreferenced files are not known: a lost manifest may have named them."""
        if self.reach and self.reach.lost and self.unreferenced.objects:
            return self.error or NoSuchObject(f"There is no object at {self.reach.lost[0]}")
        return self.error

    @property
    def losses(self) -> dict[str, object]:
        return {
            "missing_files": self.missing,
            "such_as": self.first_missing[:5],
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

    def hold_against(self, objects: Iterable[StoredObject], claims: Claims, now: datetime) -> None:
        locate = open_store().location
        old = (each for each in self._unreached(objects) if each.modified_at < now - GRACE)
        for batch in batches(old):
            if self.reach and self.is_live:
                lent = self.reach.memory.borrowed([locate(stored.key) for stored in batch])
                for stored in batch:
                    location = locate(stored.key)
                    if location not in lent and claims.claimant(location) is self.claim:
                        self.unreferenced.add(stored)

    def confirm(self, planes: "Planes") -> None:
        """Takes back what a commit, an expiry or a drop since the beginning explains."""
        if not (self.missing or self.unreferenced.objects):
            return
        assert self.claim.table
        try:
            if not self.is_live:
                if not planes.restorable_until(self.claim.table, afresh=True):
                    self.missing = 0
            elif (loaded := planes.load(self.claim)) is None:
                self.missing, self.unreferenced = 0, Pile()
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
        assert self.reach
        is_own = location.startswith(f"{self.claim.location}/")
        if role != Role.ACCESSORY and (is_own or location in self.reach.lost):
            self.missing += 1
            if len(self.first_missing) < MOST_NAMED:
                self.first_missing.append(location)

    def _revise(self, reach: Reach) -> None:
        locate = open_store().location
        suspects = {locate(stored.key): stored for stored in self.unreferenced.first}
        asked = {*suspects, *self.first_missing}
        roles = {location: role for location, role in reach.files() if location in asked}
        if adopted := [stored for location, stored in suspects.items() if location in roles]:
            if self.unreferenced.overflows:
                raise CommitConflict("A commit took up old files while the table was listed.")
            for stored in adopted:
                self.unreferenced.remove(stored)
        needed = [f for f in self.first_missing if roles.get(f, Role.ACCESSORY) != Role.ACCESSORY]
        if needed != self.first_missing:
            self.first_missing, self.missing = needed, len(needed)
        assert self.reach
        self.reach.lost += reach.lost


def _nothing() -> Generator[tuple[str, Role]]:
    yield from ()


def looks_like_metadata(key: str) -> bool:
    return key.rpartition("/")[0].endswith("/metadata")
