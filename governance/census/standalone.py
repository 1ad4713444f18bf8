"""The census behind `carbon survey`: a catalog and a bucket alone, with no database."""

from contextlib import closing, suppress
from functools import cache, cached_property
from typing import Any
from uuid import UUID

from django.conf import settings

from governance.census import grouping, usage
from governance.census.acceptances import AcceptedObjects
from governance.census.bucket_scan import scan_bucket
from governance.census.check import Check, CheckReport, Subject, Unknown
from governance.census.checks import CHECKS, bucket
from governance.census.conclusion import bucket_residency, distinct_unknowns
from governance.census.manifest_cache import ManifestCache, TemporaryCache
from governance.census.planes import Planes
from governance.models import Census, Usage
from storage.catalog.config import REST
from storage.errors import StorageError

LISTED = ("level", "name", "total_objects", "total_bytes")
# Of several tables, these are known only if every table is.
ATTRIBUTED = (
    *("tables", "data_objects", "data_bytes"),
    *("metadata_objects", "metadata_bytes", "orphan_objects", "orphan_bytes", "manifests"),
    *("snapshots", "scan_files", "scan_bytes", "mean_file_bytes", "target_file_bytes"),
)


class StandalonePlanes(Planes):
    """Planes with no database: no table is a dataset's, and no warehouse a tenant's."""

    has_database = False

    def __init__(self, manifests: ManifestCache) -> None:
        super().__init__()
        self.manifests, self.datasets, self.natives = manifests, [], []
        self.accepted = cache(lambda *kinds: AcceptedObjects())

    @cached_property
    def tenants_by_prefix(self) -> dict[str, UUID | None]:
        return dict.fromkeys(self.prefixes.values())


def take_census() -> dict[str, Any]:
    """Runs the checks, and returns JSON. A count or a figure that is not known is None."""
    not_checked = {k: "It needs Carbon's database." for k in CHECKS if CHECKS[k].needs_database}
    if any(upstream and upstream.kind == REST for upstream in settings.CATALOGS):
        not_checked[bucket.unrecoverable_drop.kind] = "This catalog does not list dropped tables."
    with closing(TemporaryCache()) as manifests:
        planes = StandalonePlanes(manifests)
        reports = {kind: _run(CHECKS[kind], planes) for kind in CHECKS if kind not in not_checked}
        figures = {"storage": _storage(planes), "bucket": bucket_residency(planes)}
    unknowns = distinct_unknowns(reports, planes.outages)
    return {
        "state": Census.State.PARTIAL if unknowns else Census.State.COMPLETE,
        "counts": {kind: report.count for kind, report in reports.items()},
        "seen": {kind: report.seen for kind, report in reports.items()},
        "not_checked": not_checked,
        "unknowns": unknowns,
        "findings": _findings(reports),
        "figures": figures,
    }


def _run(check: Check, planes: Planes) -> CheckReport:
    report = check.run(planes)
    for ref, error in planes.unplaced.items():
        report.unknowns.append(Unknown(Subject(str(ref), str(ref)), "catalog", str(error)))
    if planes.unplaced and check is bucket.orphan_object:
        return CheckReport([], report.unknowns)  # Any of them may be that table's own.
    return CheckReport(grouping.regroup(report.results), report.unknowns)


def _findings(reports: dict[str, CheckReport]) -> list[dict[str, Any]]:
    return [
        {
            "kind": kind,
            "severity": CHECKS[kind].severity,
            "subject": result.subject.name,
            "summary": result.summary,
            "evidence": {"catalog": result.catalog, "bucket": result.bucket},
        }
        for kind, report in reports.items()
        for result in report.results
    ]


def _storage(planes: Planes) -> list[dict[str, Any]] | None:
    with suppress(StorageError):  # The checks have met it, and said why.
        unsaved, counts = Census(), scan_bucket(planes).counts.items()
        each = list(usage.of_tables(unsaved, planes))
        sums = usage.totals(unsaved, counts, planes.tenants_by_prefix, each, slugs={})
        unknown = dict.fromkeys(ATTRIBUTED if planes.unplaced else ())
        return [
            *(_figures(row) | unknown for row in sums if row.level != Usage.Level.TENANT),
            *map(_figures, each),
        ]
    return None


def _figures(row: Usage) -> dict[str, Any]:
    return {name: getattr(row, name) for name in (*LISTED, *ATTRIBUTED)}
