"""Decides how much of the bucket a census lists, since a store bills each page of a listing.

A census lists the whole bucket, or is a recheck: it reads the database and the catalog in full, and
lists only the tables that have changed. What was found elsewhere in the bucket stands.
"""

from collections.abc import Iterable, Iterator

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from governance.census.bucket_scan import ScannedTable
from governance.datasets.locations import Claim
from governance.models import Census, Finding, FormerLocation, PurgedObject, TableListing

OBJECTS_IN_A_PAGE = 1000

# A table's location, its version and the number of objects in it.
ListedTable = tuple[str, str, int]


def tables_to_list(tables: list[Claim]) -> list[Claim] | None:
    """Picks the tables that a recheck lists. None means that the whole bucket is to be listed."""
    last = Census.objects.listings().first()
    if last is None or _is_outdated(last):
        return None
    changed = list(_changed(tables))
    is_cheaper = len(changed) <= last.figures["storage"]["total_objects"] // OBJECTS_IN_A_PAGE
    return changed if is_cheaper and not _holds_orphans(changed) else None


def listed(tables: Iterable[ScannedTable]) -> list[ListedTable]:
    """Those that were read in full. The next census tries the others again."""
    whole = (table for table in tables if not table.unreferenced_error)
    return [(t.claim.location, _version(t.claim), t.counts.total_objects) for t in whole]


def remember(census: Census, tables: list[ListedTable], current: list[Claim]) -> None:
    """Records the version at which each table was listed. Of the others, keeps the `current`."""
    assert census.started_at
    rows = {
        location: TableListing(location, version, total_objects, census.started_at)
        for location, version, total_objects in tables
    }
    standing = {claim.location for claim in current} - rows.keys()
    known = set(TableListing.objects.values_list("location", flat=True))
    TableListing.objects.filter(location__in=known - standing).delete()
    TableListing.objects.bulk_create(rows.values(), batch_size=1000)


def unlisted_keys(tables: list[ListedTable], current: list[Claim]) -> set[str]:
    """The keys that findings have about the tables which a recheck did not list."""
    locations = {location for location, _version, _objects in tables}
    unlisted = (claim for claim in current if claim.location not in locations)
    return {str(key) for claim in unlisted for key in (claim.location, claim.dataset_id) if key}


def _is_outdated(last: Census) -> bool:
    """Whether it is too old, or Carbon has since moved bytes from one place to another."""
    assert last.started_at
    return (
        timezone.now() - last.started_at >= settings.CENSUS_LIST_EVERY
        or PurgedObject.objects.filter(changed_at__gte=last.started_at).exists()
        or FormerLocation.objects.filter(left_at__gte=last.started_at).exists()
    )


def _changed(tables: list[Claim]) -> Iterator[Claim]:
    """A table of many pages waits as many censuses, so a busy one costs a page a census."""
    listings, now = TableListing.objects.in_bulk(), timezone.now()
    damage = Finding.objects.filter(~Q(state=Finding.State.CLOSED), kind="missing-table")
    damaged = set(damage.values_list("key", flat=True))
    for claim in tables:
        if (last := listings.get(claim.location)) is None:
            yield claim
        elif last.version != _version(claim):
            wait = settings.CENSUS_EVERY * (last.total_objects // OBJECTS_IN_A_PAGE)
            if now - last.listed_at >= wait or str(claim.dataset_id or claim.location) in damaged:
                yield claim


def _holds_orphans(tables: list[Claim]) -> bool:
    """Whether a table has been registered over orphans. Only a whole listing closes those."""
    orphans = Finding.objects.filter(~Q(state=Finding.State.CLOSED), kind="orphan-object")
    folders = tuple(f"{claim.location}/" for claim in tables)
    return any(key.startswith(folders) for key in orphans.values_list("key", flat=True))


def _version(claim: Claim) -> str:
    assert claim.table
    return f"{claim.kind} {claim.table.metadata_location}"
