"""Records what the bucket holds by table, prefix and tenant, and thins out the old records."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from datetime import timedelta
from statistics import median, median_low
from typing import Any
from uuid import UUID

from django.db.models import Q
from django.utils import timezone

from governance.census.bucket_scan import NO_WAREHOUSE, PrefixAndTenant, scan_bucket
from governance.census.counters import ObjectCounts
from governance.census.planes import Planes
from governance.models import Census, Usage, Workspace
from storage.messages import _

EVERY_CENSUS_FOR = timedelta(days=2)  # After that, each day's last.
TABLES_FOR = timedelta(days=90)

Level = Usage.Level


def of_tables(census: Census, planes: Planes) -> Iterator[Usage]:
    for table in scan_bucket(planes).tables:
        # A table that has moved can still be loaded at its old place for a while.
        if table.is_live and not (table.claim.table and table.claim.table.moved):
            claim, files = table.claim, table.files
            usage = Usage(
                census=census,
                level=Level.TABLE,
                key=str(claim.dataset_id or claim.location),
                name=claim.name,
                prefix=planes.prefix_of(claim),
                workspace_id=planes.tenant_of(claim),
                dataset_id=claim.dataset_id,
                tables=1,
                target_file_bytes=table.target_file_bytes,
                snapshots=files.snapshots if files else None,
                **asdict(table.counts),
            )
            if files and not files.lost:
                usage.manifests = len(files.manifest_ids)
                usage.scan_files, usage.scan_bytes = files.scan_files, files.scan_bytes
            yield usage


def record_totals(
    census: Census, counts: Iterable[tuple[PrefixAndTenant, ObjectCounts]], prefixes: Iterable[str]
) -> Usage:
    """Given a listing of the whole bucket, records each prefix and tenant. Returns the bucket."""
    slugs = dict(Workspace.objects.values_list("id", "slug"))
    rows = totals(census, counts, prefixes, census.usage.filter(level=Level.TABLE), slugs)
    return Usage.objects.bulk_create(rows)[0]


def totals(
    census: Census,
    counts: Iterable[tuple[PrefixAndTenant, ObjectCounts]],
    prefixes: Iterable[str],
    of_each_table: Iterable[Usage],
    slugs: Mapping[UUID, str],
) -> list[Usage]:
    """Sums the figures of the bucket, which comes first, and of each prefix and tenant."""
    groups: list[tuple[Level, Any]] = [(Level.BUCKET, ""), *((Level.PREFIX, at) for at in prefixes)]
    groups += [(Level.TENANT, tenant) for tenant in slugs]
    sums = defaultdict(ObjectCounts, {group: ObjectCounts() for group in groups})
    for place, each in counts:
        for group in _groups(place):
            sums[group].add(each)
    tables = defaultdict(list)
    for table in of_each_table:
        for group in _groups((table.prefix, table.workspace_id)):
            tables[group].append(table)

    names: dict[tuple[str, object], str] = {
        (Level.BUCKET, ""): _("the bucket"),
        (Level.PREFIX, NO_WAREHOUSE): _("outside every warehouse"),
        (Level.TENANT, None): _("no tenant"),
        **{(Level.TENANT, tenant): slug for tenant, slug in slugs.items()},
    }
    return [
        Usage(
            census=census,
            level=level,
            key=str(key or ""),
            name=names.get((level, key), str(key)),
            workspace_id=key if level == Level.TENANT else None,
            **asdict(each),
            **_table_totals(tables[level, key]),
        )
        for (level, key), each in sums.items()
    ]


def thin_out() -> None:
    now = timezone.now()
    old = Census.objects.measured().filter(finished_at__lt=now - EVERY_CENSUS_FOR)
    counted = old.listings().values_list("id", "finished_at")
    last_of_day = {at.date(): pk for pk, at in counted.reverse() if at}
    outdated = Q(level=Level.TABLE, census__finished_at__lt=now - TABLES_FOR)
    surplus = Q(census__in=old.exclude(id__in=last_of_day.values()))
    for unwanted in (surplus, outdated):
        Usage.objects.filter(unwanted).delete()


def _groups(place: PrefixAndTenant) -> list[tuple[Level, Any]]:
    prefix, tenant = place
    return [(Level.BUCKET, ""), (Level.PREFIX, prefix), (Level.TENANT, tenant)]


def _table_totals(tables: list[Usage]) -> dict[str, Any]:
    """Sums the tables' figures. One that is unknown for any table is unknown for all."""

    def known(name: str) -> list[Any] | None:
        values = [getattr(table, name) for table in tables]
        return None if None in values else values

    targets = [table.target_file_bytes for table in tables if table.target_file_bytes]
    return {
        "tables": len(tables),
        "snapshots": median(snapshots) if (snapshots := known("snapshots")) else None,
        "target_file_bytes": median_low(targets) if targets else None,
        **{
            name: None if (values := known(name)) is None else sum(values)
            for name in ("manifests", "scan_files", "scan_bytes")
        },
    }
