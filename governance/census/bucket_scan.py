"""Lists a range of the bucket once, and finds its orphans, unreferenced files and lost files."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache, partial
from itertools import chain, groupby
from uuid import UUID

from governance.census.counters import BATCH_SIZE, ObjectCounts, StrayObjects, batches
from governance.census.planes import KeyRange, Planes
from governance.census.table_files import FileRole, LostFiles, TableFiles
from governance.datasets.locations import DATASET, DROPPED, VIEW, Claim
from storage.errors import BadRequest, CommitConflict, StorageError
from storage.messages import _
from storage.objects import StoredObject, open_store
from storage.tables.data_files import TARGET_FILE

GRACE = timedelta(days=3)  # A newer file may belong to a write that has yet to commit.
CLOCK_SKEW = timedelta(seconds=30)
SECONDS_IN_A_PART = 10
NO_WAREHOUSE = ""  # The prefix of all that lies in no warehouse.

PrefixAndTenant = tuple[str, UUID | None]
Counts = dict[PrefixAndTenant, ObjectCounts]


@dataclass
class ScannedTable:
    """One table's listed objects, compared with the files that it references."""

    claim: Claim
    is_live: bool = False
    restorable_until: datetime | None = None
    metadata_location: str = ""
    target_file_bytes: int | None = None
    files: TableFiles | None = None
    error: StorageError | None = None
    counts: ObjectCounts = field(default_factory=ObjectCounts)
    unreferenced: StrayObjects = field(default_factory=StrayObjects)
    lost: LostFiles = field(default_factory=LostFiles)
    # What it references outside its location, where this listing does not go.
    _elsewhere: list[str] = field(default_factory=list)

    @property
    def unreferenced_error(self) -> StorageError | None:
        """Why the unreferenced files are not known: a lost manifest may have named them."""
        if self.files and self.files.lost and self.unreferenced.members:
            return self.error or self.files.lost_error()
        return self.error

    @property
    def loss_facts(self) -> dict[str, object]:
        return {
            "missing_files": self.lost.missing,
            **({"outside_files": self.lost.outside} if self.lost.outside else {}),
            "such_as": self.lost.examples,
            "objects_left": self.counts.total_objects,
        }

    def read_metadata(self, planes: Planes) -> None:
        """Reads which files it references. Call it before listing, so that all can be listed."""
        table = self.claim.table
        assert table
        try:
            if self.claim.kind == DROPPED:
                if until := planes.restorable_until(table):
                    self.restorable_until = until
                    self.files = planes.files_of(table, current_only=True)
            elif loaded := planes.load(self.claim):
                self.is_live, self.metadata_location = True, loaded.metadata_location
                target = (loaded.metadata.get("properties") or {}).get(TARGET_FILE, "")
                if target.isdecimal() and len(target) < 19:
                    self.target_file_bytes = int(target)
                self.files = planes.files_of(loaded)
        except StorageError as error:
            self.is_live, self.error = self.claim.kind != DROPPED, error

    def compare_with(self, listing: Iterable[StoredObject], planes: Planes) -> None:
        locate, accepted = open_store().location, planes.accepted("unreferenced-file")
        cutoff = planes.now - GRACE
        for batch in batches(each for each in self._unnamed(listing) if each.modified_at < cutoff):
            if self.files and self.is_live:
                old = {locate(stored.key): stored for stored in batch}
                in_use = planes.manifests.referenced_by_other_tables(old)
                for location, stored in old.items():
                    if location not in in_use and planes.claims.claimant(location) is self.claim:
                        self.unreferenced.add(stored, accepted.key_of(stored))

    def confirm(self, planes: Planes) -> None:
        """Withdraws what is explained by a commit, an expiry or a drop during the listing."""
        if not (self.lost or self._elsewhere or self.unreferenced.members):
            return
        assert self.claim.table
        assert self.files
        try:
            for batch in batches(self._elsewhere):
                self.lost.look_for(batch, self.files)
            if not self.is_live:
                if not planes.restorable_until(self.claim.table, afresh=True):
                    self.lost = LostFiles()
            elif (loaded := planes.load(self.claim)) is None:
                self.lost, self.unreferenced = LostFiles(), StrayObjects()
            elif loaded.metadata_location != self.metadata_location:
                newer = planes.files_of(loaded)
                self._revise(newer)
                self.files.lost += newer.lost
        except StorageError as error:
            self.error = error

    def _unnamed(self, listing: Iterable[StoredObject]) -> Iterator[StoredObject]:
        """Yields the objects that the table does not reference, by merging two sorted lists."""
        locate = open_store().location
        with ExitStack() as stack:
            files = stack.enter_context(closing(self.files.in_order())) if self.files else iter(())
            upcoming = next(files, None)
            for stored in listing:
                location, role = locate(stored.key), None
                while upcoming and upcoming[0] <= location:
                    if upcoming[0] == location:
                        role = upcoming[1]
                    else:
                        self._not_listed(*upcoming)
                    upcoming = next(files, None)
                is_metadata = role != FileRole.DATA if role else _looks_like_metadata(stored.key)
                self.counts.count_file(stored.size, is_metadata=is_metadata)
                if role is None:
                    yield stored
            while upcoming:
                self._not_listed(*upcoming)
                upcoming = next(files, None)

    def _not_listed(self, location: str, role: FileRole) -> None:
        if role == FileRole.AUXILIARY:
            return
        if location.startswith(f"{self.claim.location}/"):
            self.lost.add_missing(location)
        else:
            self._elsewhere.append(location)

    def _revise(self, newer: TableFiles) -> None:
        suspects = {open_store().location(each.key): each for each in self.unreferenced.first}
        for location in newer.among(suspects):
            if self.unreferenced.too_many_to_name:
                raise CommitConflict(_("A commit took up old files while the table was listed."))
            self.unreferenced.remove(suspects[location])
        if self.lost:
            self.lost = LostFiles.of(newer)


@dataclass
class BucketScan:
    """What a listing found. Its orphans are by prefix."""

    tables: list[ScannedTable] = field(default_factory=list)
    orphans: dict[str, StrayObjects] = field(default_factory=partial(defaultdict, StrayObjects))
    counts: Counts = field(default_factory=partial(defaultdict, ObjectCounts))
    stopped_at: str | None = None


def scan_bucket(planes: Planes) -> BucketScan:
    """Scans these planes' range of keys once, however many checks ask, even if that fails."""
    if not (keys := planes.share.keys if planes.share else KeyRange()):
        return BucketScan()
    if planes.scan is None:
        try:
            planes.scan = planes.fetch(lambda: _Scanner(planes, keys).scan())
        except StorageError as error:
            planes.scan = error
    if isinstance(planes.scan, BucketScan):
        return planes.scan
    raise planes.scan


class _Scanner:
    def __init__(self, planes: Planes, keys: KeyRange) -> None:
        self._planes, self._keys = planes, keys
        self._store = open_store()
        self._root = self._store.location("")
        self._claims = planes.claims
        self._prefixes = sorted(planes.tenants_by_prefix)
        self._owner = lru_cache(maxsize=16)(self._find_owner)
        self._tables: dict[str, ScannedTable] = {}
        self._unclaimed: list[StoredObject] = []
        self._scan = BucketScan()

    def scan(self) -> BucketScan:
        self._read_tables()
        for claim, folders in groupby(self._folders(), lambda folder: folder[0]):
            objects = chain.from_iterable(in_folder for _claim, in_folder in folders)
            if claim is None:
                for stored in objects:
                    self._unclaimed.append(stored)
                    if len(self._unclaimed) == BATCH_SIZE:
                        self._find_orphans()
            elif table := self._tables.get(claim.location):
                table.compare_with(objects, self._planes)
            else:
                for stored in objects:
                    self._count(stored, claim)
        self._find_orphans()
        self._finish_tables()
        self._forget_short_lived()
        return self._scan

    def _read_tables(self) -> None:
        for claim in self._claims.tables:
            if self._keys.tables is not None and claim.location not in self._keys.tables:
                continue
            folder = claim.location.removeprefix(self._root)
            if folder == claim.location:
                if not self._keys.after:
                    self._skip(claim, _("The table at {location} lies in another bucket."))
            elif self._keys.holds(folder):
                if self._owner(folder) is not claim:
                    self._skip(claim, _("The table at {location} overlaps another table."))
                else:
                    self._tables[claim.location] = table = ScannedTable(claim)
                    table.read_metadata(self._planes)

    def _skip(self, claim: Claim, why: str) -> None:
        error = BadRequest(why.format(location=claim.location))
        self._scan.tables.append(ScannedTable(claim, error=error))

    def _finish_tables(self) -> None:
        stopped_at = self._scan.stopped_at
        for location, table in self._tables.items():
            prefix = f"{location.removeprefix(self._root)}/"
            if stopped_at is None or prefix <= stopped_at:
                if not table.counts.total_objects:
                    table.compare_with((), self._planes)
                table.confirm(self._planes)
                self._scan.tables.append(table)
                counts = self._counts(prefix, table.claim)
                if table.claim.is_former:
                    counts.count_former(table.counts.total_bytes, table.counts.total_objects)
                else:
                    counts.add(table.counts)

    def _listing(self) -> Iterable[StoredObject]:
        if self._keys.tables is None:
            return self._store.between(self._keys.after, self._keys.until)
        return chain.from_iterable(map(self._store.list, self._tables))

    def _folders(self) -> Iterator[tuple[Claim | None, list[StoredObject]]]:
        """Yields runs of objects in one folder, until the range ends or the part has had enough."""
        limit, deadline = self._keys.max_objects, time.monotonic() + SECONDS_IN_A_PART
        count, previous, key = 0, None, self._keys.after
        for folder, in_folder in groupby(self._listing(), _folder_of):
            claim = self._owner(folder)
            for objects in batches(in_folder, min(limit or BATCH_SIZE, BATCH_SIZE)):
                if limit and count and (count >= limit or time.monotonic() > deadline):
                    in_table = claim and claim is previous and claim.location in self._tables
                    if not in_table and "\0" not in key:
                        self._scan.stopped_at = key
                        return
                count, previous, key = count + len(objects), claim, objects[-1].key
                yield claim, objects

    def _find_owner(self, folder: str) -> Claim | None:
        """Finds the folder's claim. A table's comes first, so that its objects stay together."""
        claims = list(self._claims.claimants(self._root + folder))
        tables = (claim for claim in reversed(claims) if claim.table)
        return next(tables, claims[0] if claims else None)

    def _find_orphans(self) -> None:
        """Sorts the unclaimed objects by fresh claims, as a table may have been born meanwhile."""
        if not self._unclaimed:
            return
        claims, _coverage = self._planes.read_claims()
        locations = [self._root + stored.key for stored in self._unclaimed]
        storable = [each for each in locations if "\0" not in each]
        in_use = self._planes.manifests.referenced_by_other_tables(storable)
        accepted = self._planes.accepted("orphan-object")
        for folder, in_folder in groupby(self._unclaimed, _folder_of):
            folders_claim, prefix = (
                claims.claimant(self._root + folder),
                self._prefix_of(folder + "/"),
            )
            for stored in in_folder:
                location = self._root + stored.key
                if claim := claims.at(location) or folders_claim:
                    self._count(stored, claim)
                    continue
                counts = self._scan.counts[prefix, self._planes.tenants_by_prefix.get(prefix)]
                if location in in_use:
                    counts.count_file(stored.size, is_metadata=False)
                else:
                    counts.count_orphan(stored.size)
                    self._scan.orphans[prefix].add(stored, accepted.key_of(stored))
        self._unclaimed.clear()

    def _forget_short_lived(self) -> None:
        """Drops new orphans that are gone: their table was born and purged during the scan."""
        for prefix, orphans in self._scan.orphans.items():
            for stored in [] if orphans.too_many_to_name else list(orphans.first):
                is_new = stored.modified_at > self._planes.now - CLOCK_SKEW
                if is_new and not self._still_exists(stored.key):
                    orphans.remove(stored)
                    counts = self._counts(prefix, None)
                    counts.orphan_objects -= 1
                    counts.orphan_bytes -= stored.size

    def _still_exists(self, key: str) -> bool:
        try:
            return self._store.exists(self._root + key)
        except BadRequest:  # No table would have written such a key.
            return True

    def _count(self, stored: StoredObject, claim: Claim) -> None:
        counts = self._counts(stored.key, claim)
        if claim.is_former:
            counts.count_former(stored.size)
        elif claim.table or claim.kind in (DATASET, VIEW):
            counts.count_file(stored.size, is_metadata=_looks_like_metadata(stored.key))
        else:
            counts.count(stored.size)

    def _counts(self, key: str, claim: Claim | None) -> ObjectCounts:
        prefix = self._prefix_of(key)
        tenant = (claim and claim.workspace_id) or self._planes.tenants_by_prefix.get(prefix)
        return self._scan.counts[prefix, tenant]

    def _prefix_of(self, key: str) -> str:
        """Warehouses never overlap, so only the last that sorts before the key can hold it."""
        at = bisect_right(self._prefixes, key)
        prefix = self._prefixes[at - 1] if at else NO_WAREHOUSE
        return prefix if key.startswith(prefix) else NO_WAREHOUSE


def _folder_of(stored: StoredObject) -> str:
    return stored.key.rpartition("/")[0]


def _looks_like_metadata(key: str) -> bool:
    return key.rpartition("/")[0].endswith("/metadata")
