"""One streaming pass over a range of the bucket's keys."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING
from uuid import UUID

from governance.census.claims import Claims
from governance.census.counters import JUDGED_AT_ONCE, Pile, Tally
from governance.census.inspection import Inspection, looks_like_metadata
from governance.datasets.locations import DATASET, VIEW, Claim
from storage.errors import BadRequest
from storage.objects import StoredObject, open_store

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
