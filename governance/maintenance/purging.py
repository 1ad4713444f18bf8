"""Takes a purge's chosen objects into the quarantine: copy, look again, and only then delete.

A crash at any point leaves the object in its place, in the quarantine, or in both.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from typing import Self

from django.db import transaction
from django.utils import timezone

from governance import locks
from governance.census import bucket_scan
from governance.census.acceptances import AcceptedObjects, named_object
from governance.census.counters import batches, member_of
from governance.census.planes import Planes
from governance.census.table_files import referenced_by_other_tables
from governance.datasets.locations import FORMER
from governance.decisions import progress
from governance.maintenance.previews import plural
from governance.maintenance.quarantine import BATCH, State, mark, objects_of, place_of, settle
from governance.maintenance.table_locks import TableSkipped, collectable, lock_table, needed
from governance.maintenance.unlisted_tables import in_unlisted_tables
from governance.models import Decision, Finding, FormerLocation, PurgedObject
from storage.errors import BadRequest, NoSuchObject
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
    return max(asked, bucket_scan.GRACE) if reason == Reason.UNREFERENCED else asked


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


COPIED_AT_ONCE = 8

Objects = Sequence[PurgedObject]
Objections = dict[str, str]  # By location.


def quarantine_chosen(decision: Decision) -> None:
    total = objects_of(decision).count()
    chosen = objects_of(decision).filter(state=State.CHOSEN).order_by("table", "location")
    while first := chosen.first():
        progress.report(decision, total - chosen.count(), total)
        _quarantine(list(chosen.filter(table=first.table)[:BATCH]), first.table)


def _quarantine(objects: Objects, table: str) -> None:
    # Writers wait only for the last look and the deletion, and not for the copying.
    objections = _changes(objects)
    unchanged = [each for each in objects if each.location not in objections]
    with ThreadPoolExecutor(COPIED_AT_ONCE) as threads:
        for failure in threads.map(_copy, unchanged):
            objections |= failure
    try:
        with _judged(objects, table) as in_use:
            objections |= in_use | _changes(objects) | _accepted(objects)
            going = [each for each in objects if each.location not in objections]
            open_store().delete(each.location for each in going)
            mark(going, State.QUARANTINED)
    except TableSkipped as why:
        objections = dict.fromkeys((each.location for each in objects), why.detail)
    for each in objects:
        if each.location in objections:
            settle(each, objections[each.location])


def _copy(purged: PurgedObject) -> Objections:
    try:
        open_store().copy(purged.location, place_of(purged), purged.size)
    except (BadRequest, NoSuchObject) as error:
        return {purged.location: f"{error}."}
    return {}


@contextmanager
def _judged(objects: Objects, table: str) -> Iterator[Objections]:
    """Says which are in use. None of the others can come into use until the block ends."""
    locations = [each.location for each in objects]
    if table:
        with lock_table(table) as dataset:
            in_use = needed(collectable(table, dataset), locations)
            yield dict.fromkeys(in_use, "A table reaches it now.")
        return
    with transaction.atomic():
        planes = Planes()
        # Registering is the one way in which old bytes come by a claim.
        for warehouse_id, prefix in sorted(planes.prefixes.items()):
            if any(each.startswith(open_store().location(prefix)) for each in locations):
                locks.transaction_lock(locks.Lock.REGISTER, warehouse_id)
        objections = dict.fromkeys(referenced_by_other_tables(locations), "A table reaches it now.")
        objections |= dict.fromkeys(
            in_unlisted_tables(objects, planes.claims.coverage),
            "Its table is older than the warehouse, and may be in an inactive one.",
        )
        for each in objects:
            if not planes.claims.coverage.covers(each.location):
                objections[each.location] = planes.claims.coverage.reason
            for claim in planes.claims.claimants(each.location):
                if not (each.reason == Reason.FORMER and claim.kind == FORMER):
                    objections[each.location] = f"The {claim} claims it now."
        yield objections


def _accepted(objects: Objects) -> Objections:
    """None of the others can be accepted until the transaction ends."""
    locks.transaction_lock(locks.Lock.FINDINGS)
    accepted, root = AcceptedObjects.load(), open_store().location("")
    return {
        each.location: "An owner has accepted it."
        for each in objects
        if accepted.key_of(
            StoredObject(each.location.removeprefix(root), each.size, each.modified_at)
        )
    }


def _changes(objects: Objects) -> Objections:
    """From a listing, whose times are finer than those that a HEAD gives."""
    store, objections = open_store(), {}
    root = store.location("")
    for _, neighbours in groupby(sorted(objects, key=_place), lambda each: each.folder):
        by_key = {each.location.removeprefix(root): each for each in neighbours}
        listing = store.between(min(by_key)[:-1], max(by_key))
        found = {stored.key: stored for stored in listing if stored.key in by_key}
        for key, each in by_key.items():
            if key not in found:
                objections[each.location] = "It is gone already."
            elif (found[key].size, found[key].modified_at) != (each.size, each.modified_at):
                objections[each.location] = "It has been written again."
    return objections


def _place(purged: PurgedObject) -> tuple[str, str]:
    return purged.folder, purged.location
