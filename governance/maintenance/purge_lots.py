"""What a purge chooses from: findings, and the folders that relocations left."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from django.utils import timezone

from governance.census import inspection
from governance.census.acceptances import named_object
from governance.census.counters import batches, member_of
from governance.census.planes import Planes
from governance.census.table_files import referenced_by_other_tables
from governance.datasets.locations import FORMER
from governance.maintenance.previews import plural
from governance.maintenance.table_locks import TableSkipped, collectable, needed
from governance.models import Finding, FormerLocation, PurgedObject
from storage.objects import StoredObject, open_store

Reason = PurgedObject.Reason

LISTED_AT_ONCE = 8


@dataclass(frozen=True)
class Lot:
    """One object, or all that there is to purge in a folder."""

    reason: str
    key: str
    objects: int
    size: int
    table: str = ""
    only: StoredObject | None = None
    # Why it stays for now.
    wait: str = ""

    @classmethod
    def found(cls, finding: Finding, grace: timedelta) -> Self:
        facts, table = finding.evidence["bucket"], finding.evidence["catalog"]
        only, wait = named_object(finding), ""
        if table.get("damaged"):
            wait = "Its table is damaged, so what the table needs is not known."
        elif only:
            wait = _wait(only.modified_at, grace_for(finding.kind, grace), "Written")
        location, count = table.get("location", ""), facts.get("objects", 1)
        return cls(finding.kind, finding.key, count, facts["size"], location, only, wait)

    @classmethod
    def left_at(cls, former: FormerLocation, grace: timedelta, *, is_loadable: bool) -> Self:
        objects = size = 0
        for stored in open_store().list(former.location):
            objects, size = objects + 1, size + stored.size
        wait = _wait(former.left_at, grace, "Left")
        if is_loadable or former.copied_through:
            wait = "It has only just moved, and may still be in use at its old place."
        return cls(Reason.FORMER, f"{former.location}/*", objects, size, wait=wait)

    @property
    def folder(self) -> str:
        return self.key.rstrip("*")

    @property
    def contents(self) -> str:
        if self.only:
            return f"{plural(self.size, 'byte')}, written {self.only.modified_at.isoformat()}"
        return f"{plural(self.objects, 'object')} of {plural(self.size, 'byte')}"

    def members(self, planes: Planes, written_before: datetime) -> Iterator[StoredObject]:
        """Of a folder, those that the census saw. Each is judged once more before it goes."""
        if self.only:
            yield self.only
            return
        store = open_store()
        listed = (each for each in store.list(self.folder) if "\0" not in each.key)
        finding = Finding.objects.filter(kind=self.reason, key=self.key)
        if seen := set(finding.values_list("members", flat=True).first() or ()):
            listed = (each for each in listed if member_of(each) in seen)
        for batch in batches(each for each in listed if each.modified_at < written_before):
            files = {store.location(stored.key): stored for stored in batch}
            yield from map(files.__getitem__, sorted(self._unneeded(set(files), planes)))

    def _unneeded(self, locations: set[str], planes: Planes) -> set[str]:
        if self.reason == Reason.FORMER:
            return locations
        holder = planes.claims.claimant(self.table)
        locations = {each for each in locations if planes.claims.claimant(each) is holder}
        if self.reason == Reason.ORPHAN:
            # The lot of what lies in no warehouse has the whole bucket for its folder.
            warehouses = map(open_store().location, planes.prefixes.values())
            others = tuple(each for each in warehouses if each != self.folder)
            return {
                each
                for each in locations - referenced_by_other_tables(locations)
                if not each.startswith(others)
            }
        try:
            return locations - needed(collectable(self.table), locations)
        except TableSkipped:
            return set()


def grace_for(reason: str, asked: timedelta) -> timedelta:
    """Inside a table a new file may be a write that has yet to commit, so there is a floor."""
    return max(asked, inspection.GRACE) if reason == Reason.UNREFERENCED else asked


def left_by_moves(formers: Iterable[FormerLocation], grace: timedelta) -> list[Lot]:
    claims = Planes().claims

    def measure(former: FormerLocation) -> Lot:
        is_loadable = any(each.kind != FORMER for each in claims.claimants(former.location))
        return Lot.left_at(former, grace, is_loadable=is_loadable)

    with ThreadPoolExecutor(LISTED_AT_ONCE) as threads:
        return [lot for lot in threads.map(measure, list(formers)) if lot.objects]


def _wait(since: datetime, grace: timedelta, what: str) -> str:
    if since + grace <= timezone.now():
        return ""
    return f"{what} within the grace period, which ends {since + grace:%Y-%m-%d %H:%M} UTC."
