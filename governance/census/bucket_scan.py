"""One streaming pass over a range of the bucket's keys."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING
from uuid import UUID

from governance.census.claims import Claims
from governance.census.counters import JUDGED_AT_ONCE, Pile, Tally, batches
from governance.census.losses import Losses
from governance.census.table_files import Reach, Role
from governance.datasets.locations import DATASET, DROPPED, VIEW, Claim
from storage.errors import BadRequest, CommitConflict, NoSuchObject, StorageError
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


if TYPE_CHECKING:
    from governance.census.planes import Planes

ELSEWHERE = ""  # The prefix of all that lies in no warehouse.
CLOCK_SKEW = timedelta(seconds=30)
HOLDING_FILES = {DATASET, VIEW}

Place = tuple[str, UUID | None]  # A prefix and a tenant.


@dataclass(frozen=True)
class KeyRange:
    after: str = ""
    until: str | None = None
    # Past this many objects the pass stops, as soon as it is not inside a table.
    most_objects: int | None = None

    def holds(self, folder: str) -> bool:
        return self.after < f"{folder}/" and (self.until is None or end_of(folder) <= self.until)


def end_of(folder: str) -> str:
    """A key that sorts after all that is in the folder, and before every later folder's keys."""
    return f"{folder}0"  # "0" follows "/".


@dataclass
class Survey:
    tables: list[Inspection] = field(default_factory=list)
    orphans: dict[str, Pile] = field(default_factory=lambda: defaultdict(Pile))  # By prefix.
    tallies: dict[Place, Tally] = field(default_factory=lambda: defaultdict(Tally))
    stopped_at: str | None = None


class Surveyor:
    def __init__(self, planes: "Planes", keys: KeyRange) -> None:
        self._planes, self._keys = planes, keys
        self._store = open_store()
        self._root = self._store.location("")
        self._claims = planes.claims
        self._prefixes = sorted(planes.tenants_by_prefix)
        self._holder = lru_cache(maxsize=16)(self._find_holder)
        self._inspections: dict[str, Inspection] = {}
        self._unclaimed: list[StoredObject] = []
        self._survey = Survey()

    def walk(self) -> Survey:
        self._begin_inspections()
        for claim, held in groupby(self._listing(), itemgetter(0)):
            objects = map(itemgetter(1), held)
            if claim is None:
                for stored in objects:
                    self._unclaimed.append(stored)
                    if len(self._unclaimed) == JUDGED_AT_ONCE:
                        self._judge_unclaimed()
            elif inspection := self._inspections.get(claim.location):
                inspection.hold_against(objects, self._planes)
            else:
                for stored in objects:
                    self._count(stored, claim)
        self._judge_unclaimed()
        self._end_inspections()
        self._forget_short_lived()
        return self._survey

    def _begin_inspections(self) -> None:
        for claim in self._claims.tables:
            folder = claim.location.removeprefix(self._root)
            if folder == claim.location:
                if not self._keys.after:
                    self._decline(claim, "lies in another bucket")
            elif self._keys.holds(folder):
                if self._holder(folder) is not claim:
                    self._decline(claim, "overlaps another table")
                else:
                    self._inspections[claim.location] = inspection = Inspection(claim)
                    inspection.begin(self._planes)

    def _decline(self, claim: Claim, reason: str) -> None:
        error = BadRequest(f"The table at {claim.location} {reason}.")
        self._survey.tables.append(Inspection(claim, error=error))

    def _end_inspections(self) -> None:
        stopped_at = self._survey.stopped_at
        for location, inspection in self._inspections.items():
            prefix = f"{location.removeprefix(self._root)}/"
            if stopped_at is None or prefix <= stopped_at:
                if not inspection.tally.total_objects:
                    inspection.hold_against((), self._planes)
                inspection.confirm(self._planes)
                self._survey.tables.append(inspection)
                self._tally(prefix, inspection.claim).add(inspection.tally)

    def _listing(self) -> Iterator[tuple[Claim | None, StoredObject]]:
        most, previous, key = self._keys.most_objects, None, self._keys.after
        for count, stored in enumerate(self._store.between(key, self._keys.until)):
            claim = self._holder(stored.key.rpartition("/")[0])
            if most and count >= most and "\0" not in key:
                in_table = claim and claim is previous and claim.location in self._inspections
                if not in_table:
                    self._survey.stopped_at = key
                    return
            previous, key = claim, stored.key
            yield claim, stored

    def _find_holder(self, folder: str) -> Claim | None:
        """A table comes first, so that its objects stay together whatever lies inside it."""
        claims = list(self._claims.claimants(self._root + folder))
        tables = (claim for claim in reversed(claims) if claim.table)
        return next(tables, claims[0] if claims else None)

    def _judge_unclaimed(self) -> None:
        """By claims read after the objects were listed: a table may have been born meanwhile."""
        if not self._unclaimed:
            return
        claims = Claims(self._planes)
        locations = [self._root + stored.key for stored in self._unclaimed]
        lent = self._planes.manifests.referenced_by_other_tables(
            [each for each in locations if "\0" not in each]
        )
        for stored, location in zip(self._unclaimed, locations, strict=True):
            if claim := claims.claimant(location):
                self._count(stored, claim)
            elif location in lent:
                self._tally(stored.key, None).count_file(stored.size, is_metadata=False)
            else:
                self._tally(stored.key, None).count_orphan(stored.size)
                accepted = self._planes.accepted("orphan-object").key_of(stored)
                self._survey.orphans[self._prefix_of(stored.key)].add(stored, accepted)
        self._unclaimed.clear()

    def _forget_short_lived(self) -> None:
        """A table that was born and purged during the pass was in neither reading of the claims."""
        for prefix, pile in self._survey.orphans.items():
            for stored in [] if pile.overflows else list(pile.first):
                is_new = stored.modified_at > self._planes.now - CLOCK_SKEW
                if is_new and not self._still_listed(stored.key):
                    pile.remove(stored)
                    tally = self._tally(prefix, None)
                    tally.orphan_objects -= 1
                    tally.orphan_bytes -= stored.size

    def _still_listed(self, key: str) -> bool:
        try:
            return self._store.exists(self._root + key)
        except BadRequest:  # No table would have written such a key.
            return True

    def _count(self, stored: StoredObject, claim: Claim) -> None:
        tally = self._tally(stored.key, claim)
        if claim.table or claim.kind in HOLDING_FILES:
            tally.count_file(stored.size, is_metadata=looks_like_metadata(stored.key))
        else:
            tally.count(stored.size)

    def _tally(self, key: str, claim: Claim | None) -> Tally:
        prefix = self._prefix_of(key)
        tenant = (claim and claim.workspace_id) or self._planes.tenants_by_prefix.get(prefix)
        return self._survey.tallies[prefix, tenant]

    def _prefix_of(self, key: str) -> str:
        """Warehouses never overlap, so only the last that sorts before the key can hold it."""
        at = bisect_right(self._prefixes, key) - 1
        return self._prefixes[at] if at >= 0 and key.startswith(self._prefixes[at]) else ELSEWHERE
