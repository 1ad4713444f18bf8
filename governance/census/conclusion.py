"""Puts the results of a census's parts together."""

from collections.abc import Iterator
from typing import Any

from django.db import transaction
from django.utils import timezone

from governance.census import (
    figures,
    findings,
    grouping,
    moves,
    parts,
    row_checks,
    table_files,
    usage,
)
from governance.census.bucket_scan import Place
from governance.census.check import CheckReport
from governance.census.checks import CHECKS
from governance.census.counters import Tally
from governance.census.milestones import progress
from governance.census.planes import Planes
from governance.models import Census
from governance.notices import events

MAX_UNKNOWNS_KEPT = 200


def conclude(census: Census) -> None:
    reports = {kind: CheckReport([], []) for kind in CHECKS}
    tallies: list[tuple[Place, Tally]] = []
    prefixes, listed = set[str](), True
    for part in parts.results(census):
        for kind, report in part.reports.items():
            so_far = reports[kind]
            so_far.results[:] = grouping.fold(so_far.results + report.results)
            so_far.unknowns.extend(report.unknowns)
        listed = listed and part.tallies is not None
        tallies += part.tallies or ()
        prefixes.update(part.prefixes)
    if moved := list(moves.moved_during(census)):
        listed = False
        for check in filter(moves.is_affected, CHECKS.values()):
            reports[check.kind].unknowns.extend(moved)

    with transaction.atomic():
        bucket = usage.sum_up(census, tallies, prefixes) if listed else None
        census.figures = figures.measure(Planes(outages=census.outages), bucket)
        for kind, report in reports.items():
            findings.reconcile(CHECKS[kind], report, census)
        census.counts = {kind: report.count for kind, report in reports.items()}
        census.seen = {kind: report.seen for kind, report in reports.items()}
        census.unknowns = list(distinct_unknowns(reports, census.outages))[:MAX_UNKNOWNS_KEPT]
        census.state = Census.State.PARTIAL if census.unknowns else Census.State.COMPLETE
        census.finished_at, census.step = timezone.now(), ""
        census.save()
        progress.measure()
        events.findings_opened(census)
        census.parts.all().delete()
    usage.thin_out()
    if not census.outages:
        table_files.forget_unused()
        row_checks.forget_untrusted()


def distinct_unknowns(
    reports: dict[str, CheckReport], outages: dict[str, str]
) -> Iterator[dict[str, Any]]:
    """One for each thing that could not be read, however many checks wanted it."""
    entries: dict[tuple[str, object], dict[str, Any]] = {}
    for kind, report in reports.items():
        for unknown in report.unknowns:
            subject = None if unknown.plane in outages else unknown.subject
            identity = (subject.dataset_id or subject.key) if subject else None
            first: dict[str, Any] = {
                "kind": kind,
                "kinds": [],
                "subject": subject and subject.name,
                "plane": unknown.plane,
                "reason": outages.get(unknown.plane, unknown.reason),
            }
            kinds = entries.setdefault((unknown.plane, identity), first)["kinds"]
            if kind not in kinds:
                kinds.append(kind)
    for plane, reason in outages.items():
        unasked: dict[str, Any] = {
            "kind": "",
            "kinds": [],
            "subject": None,
            "plane": plane,
            "reason": reason,
        }
        entries.setdefault((plane, None), unasked)
    yield from sorted(entries.values(), key=lambda entry: entry["subject"] is not None)
