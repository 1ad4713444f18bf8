"""Ends a census: joins the results of its parts, and records its findings and figures."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import Count
from django.utils import timezone

from governance import models
from governance.census import findings, grouping, parts, rechecks, row_checks, usage
from governance.census.bucket_scan import PrefixAndTenant
from governance.census.check import CheckReport, Scope, Subject, Unknown
from governance.census.checks import CHECKS
from governance.census.checks.bucket import orphan_object
from governance.census.checks.natives import native_routes
from governance.census.counters import ObjectCounts
from governance.census.manifest_cache import MANIFESTS
from governance.census.milestones import progress
from governance.census.planes import Planes
from governance.datasets.locations import Claim
from governance.i18n import as_json
from governance.notices import events
from storage.errors import StorageError
from storage.messages import _
from storage.objects import open_store

State = models.Census.State

MAX_UNKNOWNS_KEPT = 200
HEADLINES = ("total_objects", "total_bytes", "data_bytes", "metadata_bytes", "tables")


def conclude(census: models.Census) -> None:
    reports = {kind: CheckReport([], []) for kind in CHECKS}
    counts: list[tuple[PrefixAndTenant, ObjectCounts]] = []
    listed: list[rechecks.ListedTable] = []
    prefixes, all_listed = set[str](), census.lists_bucket
    for part in parts.results(census):
        for kind, report in part.reports.items():
            so_far = reports[kind]
            so_far.results[:] = grouping.regroup(so_far.results + report.results)
            so_far.unknowns.extend(report.unknowns)
        all_listed = all_listed and part.counts is not None
        counts += part.counts or ()
        prefixes.update(part.prefixes)
        listed += part.listed
    moved = list(_moved_during(census))
    for check in CHECKS.values():
        if check.reads_tables or check.scopes:
            reports[check.kind].unknowns.extend(moved)
    planes = Planes(outages=census.outages)
    tables = [] if census.lists_bucket else _tables_now(planes, reports)
    unlisted = {kind: set[str]() for kind in CHECKS}
    if not census.lists_bucket:
        unlisted |= _unlisted(rechecks.unlisted_keys(listed, tables))

    with transaction.atomic():
        bucket = usage.record_totals(census, counts, prefixes) if all_listed and not moved else None
        census.figures = _figures(planes) | {"storage": _storage(census, bucket)}
        for kind, report in reports.items():
            findings.reconcile(CHECKS[kind], report, census, unlisted[kind])
            census.seen[kind] = report.seen
            if unlisted[kind]:
                census.seen[kind] += findings.count_standing(CHECKS[kind], census, unlisted[kind])
            census.counts[kind] = None if report.unknowns else census.seen[kind]
        if not census.outages:
            rechecks.remember(census, listed, tables)
        census.unknowns = distinct_unknowns(reports, census.outages)[:MAX_UNKNOWNS_KEPT]
        census.state = State.PARTIAL if census.unknowns else State.COMPLETE
        census.finished_at, census.step = timezone.now(), ""
        census.save()
        progress.measure()
        events.findings_opened(census)
        census.parts.all().delete()
    usage.thin_out()
    if not census.outages:
        MANIFESTS.delete_unused()
        row_checks.delete_expired()


def distinct_unknowns(
    reports: dict[str, CheckReport], outages: dict[str, str]
) -> list[dict[str, Any]]:
    """Lists each thing that could not be read once, however many checks wanted it."""
    entries: dict[tuple[str, object], dict[str, Any]] = {}
    met = [(kind, unknown) for kind, report in reports.items() for unknown in report.unknowns]
    for kind, unknown in met + [("", Unknown(None, *outage)) for outage in outages.items()]:
        plane, subject = unknown.plane, None if unknown.plane in outages else unknown.subject
        name, reason = subject and subject.name, outages.get(plane, unknown.reason)
        entry = entries.setdefault(
            (plane, subject and (subject.dataset_id or subject.key)),
            {"kind": kind, "kinds": [], "subject": name, "plane": plane, "reason": reason},
        )
        if kind and kind not in entry["kinds"]:
            entry["kinds"].append(kind)
    return sorted(entries.values(), key=lambda entry: entry["subject"] is not None)


def bucket_residency(planes: Planes) -> dict[str, str | None]:
    known: dict[str, str | None] = {"location_hint": None, "jurisdiction": None}
    with suppress(StorageError):
        known["jurisdiction"] = open_store().jurisdiction
        known["location_hint"] = planes.fetch(open_store().region)
    return known


def _tables_now(planes: Planes, reports: dict[str, CheckReport]) -> list[Claim]:
    """The catalog's tables. Without them, which findings of the bucket still stand is unknown."""
    try:
        return planes.claims.tables
    except StorageError as error:
        for kind in _unlisted(set()):
            reports[kind].unknowns.append(Unknown.because(error))
        return []


def _unlisted(tables: set[str]) -> dict[str, set[str]]:
    """By kind, the keys at and under which a recheck has not looked. It looks for no orphan."""
    keys = {check.kind: tables for check in CHECKS.values() if Scope.PREFIX in check.scopes}
    return keys | {orphan_object.kind: {f"s3://{settings.S3_BUCKET}"}}


def _storage(census: models.Census, bucket: models.Usage | None) -> dict[str, Any] | None:
    """The bucket's main figures, and when it was listed. A recheck repeats the last listing's."""
    if not census.lists_bucket and (last := models.Census.objects.listings().first()):
        bucket = last.usage.get(level=models.Usage.Level.BUCKET)
    if bucket is None:
        return None
    listed_at = as_json(bucket.census.started_at)
    return {name: getattr(bucket, name) for name in HEADLINES} | {"listed_at": listed_at}


def _figures(planes: Planes) -> dict[str, Any]:
    """Numbers that are kept with each census, and are no fault in themselves."""
    substrates = models.Dataset.objects.live().values_list("storage_backend")
    return {
        "datasets_by_substrate": dict(substrates.annotate(Count("id"))),
        "natives": len(planes.natives),
        "mirrors": len(planes.mirrors),
        "latent_pairs": sum(route.latent for *_pair, route in native_routes(planes)),
        "bucket": bucket_residency(planes),
    }


def _moved_during(census: models.Census) -> Iterator[Unknown]:
    """The tables that moved, each under both keys that its findings can have.

    A census lists one range of keys after another. A table that moves from a range still to be
    listed into one that has been is seen in neither.
    """
    # Those under way first: one that ends between the queries is then seen twice, and not never.
    under_way = models.Relocation.objects.filter(decision__state=models.Decision.State.APPLYING)
    moves: list[tuple[str, UUID | None, str]] = []
    moves += under_way.values_list("target_location", "dataset", "dataset__name")
    ended = models.FormerLocation.objects.filter(left_at__gte=census.started_at)
    moves += ended.values_list("moved_to", "dataset", "dataset__name")
    records = models.AuditRecord.objects.filter(action="reregistered", at__gte=census.started_at)
    for location in records.values_list("detail__location", flat=True):
        bound = models.Binding.objects.filter(location=location)
        moves += bound.values_list("location", "dataset", "dataset__name") or [(location, None, "")]
    reason = _("It was moved while the census ran. The next census will read it.")
    for location, dataset_id, name in moves:
        for key in {location, str(dataset_id or location)}:
            yield Unknown(Subject(key, name or location, None, dataset_id), "catalog", reason)
