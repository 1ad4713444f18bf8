"""Chooses the files that a purge may take, checks each again, and moves it to the quarantine.

Each is copied, checked once more under a lock, and only then deleted. So a crash at any point
leaves it in its place, in the quarantine, or in both.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import accumulate
from typing import Self

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from governance import locks
from governance.census import bucket_scan
from governance.census.acceptances import AcceptedObjects, named_object
from governance.census.counters import batches, object_hash
from governance.census.manifest_cache import MANIFESTS
from governance.census.planes import Planes
from governance.datasets.locations import FORMER
from governance.decisions import progress
from governance.i18n import plural
from governance.maintenance.previews import objects_and_bytes
from governance.maintenance.quarantine import (
    BATCH,
    State,
    copy_of,
    in_place,
    mark,
    objects_of,
    spare,
)
from governance.maintenance.table_locks import (
    TableSkipped,
    files_in_use,
    load_for_cleanup,
    lock_table,
)
from governance.models import Decision, Finding, FormerLocation, PurgedObject
from storage.catalog import Coverage
from storage.catalog.interface import READABLE_FOR
from storage.errors import BadRequest, NoSuchObject
from storage.messages import _
from storage.objects import StoredObject, open_store

Reason = PurgedObject.Reason

THREADS = 8
SWEPT_WITHIN = timedelta(minutes=1)

NEW = _("Written within the grace period, which ends {end:%Y-%m-%d %H:%M} UTC.")
JUST_LEFT = _("Left within the grace period, which ends {end:%Y-%m-%d %H:%M} UTC.")
IN_USE = _(
    "It has only just moved, and may be in use at its old place. "
    "Wait until {end:%Y-%m-%d %H:%M} UTC."
)

Objects = Sequence[PurgedObject]
Objections = dict[str, str]  # Why each object must stay, by location.


@dataclass(frozen=True)
class Candidate:
    """One object, or all that there is to purge in a folder."""

    reason: str
    key: str
    objects: int
    size: int
    table: str = ""
    only: StoredObject | None = None
    wait: str = ""  # Why it stays for now.
    until: datetime | None = None  # When that ends, if time alone ends it.

    @classmethod
    def of_finding(cls, finding: Finding, grace: timedelta) -> Self:
        facts, table = finding.evidence["bucket"], finding.evidence["catalog"]
        only, location, count = (
            named_object(finding),
            table.get("location", ""),
            facts.get("objects", 1),
        )
        found = cls(finding.kind, finding.key, count, facts["size"], location, only)
        if table.get("damaged"):
            return replace(
                found, wait=_("Its table is damaged, so what the table needs is not known.")
            )
        return (
            found.waiting(only.modified_at + grace_for(finding.kind, grace), NEW) if only else found
        )

    @classmethod
    def of_former(cls, former: FormerLocation, grace: timedelta, *, is_loadable: bool) -> Self:
        objects = size = 0
        for stored in open_store().list(former.location):
            objects, size = objects + 1, size + stored.size
        found, until = (
            cls(Reason.FORMER, f"{former.location}/*", objects, size),
            former.left_at + grace,
        )
        if not (is_loadable or former.copied_through):
            return found.waiting(until, JUST_LEFT)
        in_use_for = (
            timedelta(seconds=settings.CREDENTIAL_SECONDS)
            if former.copied_through
            else READABLE_FOR
        )
        # A sweep ends the wait, soon after that.
        return found.waiting(
            max(until, former.left_at + in_use_for, timezone.now() + SWEPT_WITHIN), IN_USE
        )

    def waiting(self, until: datetime, why: str) -> Self:
        is_over = until <= timezone.now()
        return self if is_over else replace(self, wait=why.format(end=until), until=until)

    def measured(self, planes: Planes, grace: timedelta) -> list[Self]:
        """Parts a finding's folder into what can go now, and what is still too new. It lists it."""
        if self.only or self.wait or self.reason == Reason.FORMER:
            return [self]
        now, grace = timezone.now(), grace_for(self.reason, grace)
        old = new = replace(self, objects=0, size=0)
        newest = now - grace
        for stored in self.members(planes, datetime.max.replace(tzinfo=UTC)):
            if stored.modified_at < now - grace:
                old = replace(old, objects=old.objects + 1, size=old.size + stored.size)
            else:
                new = replace(new, objects=new.objects + 1, size=new.size + stored.size)
                newest = max(newest, stored.modified_at)
        new = replace(new, wait=NEW.format(end=newest + grace), until=newest + grace)
        unneeded = [each for each in (old, new) if each.objects]
        return unneeded or [replace(self, wait=_("All of it is gone, changed or in use by now."))]

    @property
    def folder(self) -> str:
        return self.key.rstrip("*")

    @property
    def contents(self) -> str:
        if self.only:
            size, written = plural(self.size, "byte"), self.only.modified_at.isoformat()
            return _("{size}, written {time}").format(size=size, time=written)
        return objects_and_bytes(self.objects, self.size)

    def members(self, planes: Planes, written_before: datetime) -> Iterator[StoredObject]:
        """Yields its objects: in a folder, only those that the census saw and nothing needs."""
        if self.only:
            yield self.only
            return
        store = open_store()
        listed = (each for each in store.list(self.folder) if "\0" not in each.key)
        finding = Finding.objects.filter(kind=self.reason, key=self.key)
        if seen := set(finding.values_list("members", flat=True).first() or ()):
            listed = (each for each in listed if object_hash(each) in seen)
        for batch in batches(each for each in listed if each.modified_at < written_before):
            files = {store.location(stored.key): stored for stored in batch}
            yield from map(files.__getitem__, sorted(self._unneeded(set(files), planes)))

    def _unneeded(self, locations: set[str], planes: Planes) -> set[str]:
        if self.reason == Reason.FORMER:
            return locations
        holder = planes.claims.claimant(self.table)
        locations = {each for each in locations if planes.claims.claimant(each) is holder}
        if self.reason == Reason.ORPHAN:
            # For the orphans that lie in no warehouse, the folder is the whole bucket.
            warehouses = map(open_store().location, planes.prefixes.values())
            others = tuple(each for each in warehouses if each != self.folder)
            unused = locations - MANIFESTS.referenced_by_other_tables(locations)
            return {each for each in unused if not each.startswith(others)}
        try:
            return locations - files_in_use(load_for_cleanup(self.table), locations)
        except TableSkipped:
            return set()


def grace_for(reason: str, asked: timedelta) -> timedelta:
    """The grace period. Inside a table it has a floor: a new file may have yet to be committed."""
    return max(asked, bucket_scan.GRACE) if reason == Reason.UNREFERENCED else asked


def former_locations(formers: Iterable[FormerLocation], grace: timedelta) -> list[Candidate]:
    claims = Planes().claims

    def measure(former: FormerLocation) -> Candidate:
        is_loadable = any(each.kind != FORMER for each in claims.claimants(former.location))
        return Candidate.of_former(former, grace, is_loadable=is_loadable)

    with ThreadPoolExecutor(THREADS) as threads:
        measuring = [threads.submit(measure, former) for former in formers]
        candidates = [each.result() for each in progress.counted(measuring)]
    return [candidate for candidate in candidates if candidate.objects]


def quarantine_chosen(decision: Decision) -> None:
    total = objects_of(decision).count()
    chosen = objects_of(decision).filter(state=State.CHOSEN).order_by("table", "location")
    while first := chosen.first():
        progress.report(decision, total - chosen.count(), total)
        _quarantine(list(chosen.filter(table=first.table)[:BATCH]), first.table)


def _quarantine(objects: Objects, table: str) -> None:
    # Writers wait only for the last look and the deletion, and not for the copying.
    objections = _changed(objects)
    unchanged = [each for each in objects if each.location not in objections]
    with ThreadPoolExecutor(THREADS) as threads:
        for failure in threads.map(_copy, unchanged):
            objections |= failure
    try:
        with _lock_and_check(objects, table) as in_use:
            objections |= in_use | _changed(objects) | _accepted(objects)
            going = [each for each in objects if each.location not in objections]
            open_store().delete(each.location for each in going)
            mark(going, State.QUARANTINED)
    except TableSkipped as why:
        objections = dict.fromkeys((each.location for each in objects), why.detail)
    for each in objects:
        if each.location in objections:
            spare(each, objections[each.location])


def _copy(purged: PurgedObject) -> Objections:
    try:
        open_store().copy(purged.location, copy_of(purged), purged.size)
    except (BadRequest, NoSuchObject) as error:
        return {purged.location: str(error) + "."}
    return {}


@contextmanager
def _lock_and_check(objects: Objects, table: str) -> Iterator[Objections]:
    """Yields those that are in use. None of the others can come into use until the block ends."""
    locations = [each.location for each in objects]
    if table:
        with lock_table(table) as dataset:
            in_use = files_in_use(load_for_cleanup(table, dataset), locations)
            yield dict.fromkeys(in_use, _("A table reaches it now."))
        return
    with transaction.atomic():
        planes = Planes()
        # Only registering a table can give old files an owner.
        for warehouse_id, prefix in sorted(planes.prefixes.items()):
            if any(each.startswith(open_store().location(prefix)) for each in locations):
                locks.transaction_lock(locks.Lock.REGISTER, warehouse_id)
        in_use = MANIFESTS.referenced_by_other_tables(locations)
        objections = dict.fromkeys(in_use, _("A table reaches it now."))
        objections |= dict.fromkeys(
            _in_unlisted_tables(objects, planes.coverage),
            _("Its table is older than the warehouse, and may be in an inactive one."),
        )
        for each in objects:
            if not planes.coverage.covers(each.location):
                objections[each.location] = planes.coverage.reason
            for claim in planes.claims.claimants(each.location):
                if not (each.reason == Reason.FORMER and claim.kind == FORMER):
                    objections[each.location] = _("The {claim} claims it now.").format(claim=claim)
        yield objections


def _accepted(objects: Objects) -> Objections:
    """Finds those that an owner accepted. No other can be accepted until the transaction ends."""
    locks.transaction_lock(locks.Lock.FINDINGS)
    accepted, root = AcceptedObjects.load(), open_store().location("")
    stored = {
        each.location: StoredObject(each.location.removeprefix(root), each.size, each.modified_at)
        for each in objects
    }
    return {at: _("An owner has accepted it.") for at in stored if accepted.key_of(stored[at])}


def _changed(objects: Objects) -> Objections:
    """Finds those that are gone or rewritten."""
    found, objections = in_place(objects), {}
    for each in objects:
        if (stored := found.get(each.location)) is None:
            objections[each.location] = _("It is gone already.")
        elif (stored.size, stored.modified_at) != (each.size, each.modified_at):
            objections[each.location] = _("It has been written again.")
    return objections


def _in_unlisted_tables(objects: Objects, coverage: Coverage) -> list[str]:
    """The orphans that may be files of a table in a warehouse that the catalog does not list.

    They lie in a table's folder, and are older than the warehouse that holds it now.
    """
    store = open_store()

    @cache
    def is_a_table(folder: str) -> bool:
        listed = store.list(store.location(f"{folder}metadata/"))
        return any(stored.key.endswith(".metadata.json") for stored in listed)

    def is_in_one(orphan: PurgedObject) -> bool:
        key = orphan.location.removeprefix(store.location(""))
        folders = list(accumulate((f"{part}/" for part in key.split("/")[:-1]), initial=""))
        since = [coverage.since[folder] for folder in folders if folder in coverage.since]
        return any(orphan.modified_at < each for each in since) and any(map(is_a_table, folders))

    return [each.location for each in objects if each.reason == Reason.ORPHAN and is_in_one(each)]
