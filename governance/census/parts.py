"""Splits a census into parts, and runs one. A part can be run again without harm.

The parts by table come first. They read the manifests, so that the parts by prefix know of every
file that a table names outside its own location.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from django.conf import settings
from django.db import transaction
from django.db.models import F
from django.utils import timezone
from pydantic import TypeAdapter

from governance.census import rechecks, usage
from governance.census.bucket_scan import PrefixAndTenant, scan_bucket
from governance.census.check import Check, CheckReport, Scope, Unknown
from governance.census.checks import CHECKS
from governance.census.counters import ObjectCounts, batches
from governance.census.planes import KeyRange, Planes, Share, end_of, probe_store
from governance.datasets.locations import DROPPED, Claim
from governance.estate.attach.bindings import discover
from governance.estate.attachment import current_mode
from governance.i18n import Translatable, as_json
from governance.models import Census, CensusPart, Dataset, Usage
from storage.errors import StorageError
from storage.messages import _, join

TABLES_IN_A_PART = 24
TABLES_IN_A_RANGE = 100
OBJECTS_IN_A_PART = 500_000
MAX_ATTEMPTS = 3

# An attached estate's mapping counts as a plane. While it is wrong, most checks are unknown.
MAPPING = "mapping"


@dataclass(frozen=True)
class PartResult:
    reports: dict[str, CheckReport]
    # None from a part that had a range of keys to list, and could not.
    counts: list[tuple[PrefixAndTenant, ObjectCounts]] | None = field(default_factory=list)
    prefixes: list[str] = field(default_factory=list)
    outages: dict[str, Translatable] = field(default_factory=dict)
    listed: list[rechecks.ListedTable] = field(default_factory=list)


_SHARE: TypeAdapter[Share | None] = TypeAdapter(Share | None)
_RESULT = TypeAdapter(PartResult)


def plan(census: Census) -> None:
    planes, tables = Planes(), None
    with suppress(StorageError):
        planes.fetch(probe_store)
    if current_mode():  # The owner's application goes on making tables.
        try:
            if faults := discover().verification.faults:
                planes.outages[MAPPING] = join(" ", (each.says for each in faults))
        except StorageError as error:  # A table that was not looked for is not missing.
            planes.outages["catalog"] = str(error)
    with suppress(StorageError):  # Each check that needs the claims will meet this error again.
        tables = planes.claims.tables
    changed = None if census.lists_bucket or tables is None else rechecks.tables_to_list(tables)
    ranges = _by_prefix(tables or []) if changed is None else _by_location(changed)
    shares = [
        *((Scope.TABLES, share) for share in _by_table(tables)),
        (Scope.ESTATE, None),
        *((Scope.PREFIX, Share(keys=keys)) for keys in ranges),
    ]
    with transaction.atomic():
        CensusPart.objects.bulk_create(_part(census, scope, share) for scope, share in shares)
        Census.objects.filter(id=census.id).update(
            lists_bucket=changed is None,
            steps=len(shares),
            steps_done=0,
            outages=planes.outages,
            progressed_at=timezone.now(),
        )


def run(part: CensusPart) -> None:
    """Runs the part's checks and records the result. The caller holds the part's lock."""
    census, share = part.census, _SHARE.validate_python(part.share or None)
    checks = [check for check in CHECKS.values() if part.scope in (check.scopes or [Scope.ESTATE])]
    if part.attempts >= MAX_ATTEMPTS:
        _record(part, _given_up(part, checks))
        return
    CensusPart.objects.filter(id=part.id).update(attempts=F("attempts") + 1)
    Census.objects.filter(id=census.id).update(step=_step_name(part, share))

    planes = Planes(share, census.outages)
    reports = {check.kind: _run_check(check, planes) for check in checks}
    if share is None or share.keys is None:
        _read_manifests(share.tables if share else [], planes)
        _record(part, PartResult(reports, outages=planes.outages))
        return
    try:
        scan = scan_bucket(planes)
    except StorageError:
        _record(part, PartResult(reports, None, outages=planes.outages))
        return
    prefixes, listed = list(planes.tenants_by_prefix), rechecks.listed(scan.tables)
    result = PartResult(reports, list(scan.counts.items()), prefixes, planes.outages, listed)
    with transaction.atomic():
        if _record(part, result) and census.lists_bucket:
            # A table that is moved during the census can be met at both of its locations.
            Usage.objects.bulk_create(usage.of_tables(census, planes), ignore_conflicts=True)
            if scan.stopped_at:
                rest = Share(keys=replace(share.keys, after=scan.stopped_at))
                _part(census, Scope.PREFIX, rest).save()
                Census.objects.filter(id=census.id).update(steps=F("steps") + 1)


def results(census: Census) -> Iterator[PartResult]:
    for result in census.parts.order_by("id").values_list("result", flat=True).iterator(10):
        yield _RESULT.validate_python(result)


def _run_check(check: Check, planes: Planes) -> CheckReport:
    if MAPPING in planes.outages and check.needs_mapping:
        return CheckReport([], [Unknown(None, MAPPING, planes.outages[MAPPING])])
    return check.run(planes)


def _by_table(tables: list[Claim] | None) -> Iterator[Share | None]:
    if tables is None:
        yield None  # With no list of tables to share out, one part is left to say what is unknown.
        return
    unbound = set(Dataset.objects.tables().values_list("id", flat=True))
    for claims in batches(tables, TABLES_IN_A_PART):
        bound = unbound & {claim.dataset_id for claim in claims}
        unbound -= bound
        yield Share(sorted(bound), claims)
    for datasets in batches(sorted(unbound), TABLES_IN_A_RANGE):
        yield Share(datasets)


def _by_prefix(tables: list[Claim]) -> Iterator[KeyRange]:
    """Ranges that cover every possible key, and cut through no table."""
    folders = [claim.location.removeprefix(f"s3://{settings.S3_BUCKET}/") for claim in tables]
    after = ""
    for some in list(batches(folders, TABLES_IN_A_RANGE))[:-1]:
        if (until := max(map(end_of, some))) > after:
            yield KeyRange(after, until, OBJECTS_IN_A_PART)
            after = until
    yield KeyRange(after, None, OBJECTS_IN_A_PART)


def _by_location(tables: list[Claim]) -> Iterator[KeyRange]:
    for some in batches(tables, TABLES_IN_A_RANGE):
        yield KeyRange(tables=[claim.location for claim in some])


def _part(census: Census, scope: Scope, share: Share | None) -> CensusPart:
    dumped = _SHARE.dump_python(share, mode="json")
    return CensusPart(census=census, scope=scope, share=dumped or {})


def _step_name(part: CensusPart, share: Share | None) -> str:
    if share and share.keys and (after := share.keys.after):
        return _("the bucket after {key}").format(key=after)
    names = {Scope.PREFIX: _("the bucket"), Scope.TABLES: _("tables")}
    return names.get(Scope(part.scope), _("the estate"))


def _read_manifests(claims: list[Claim], planes: Planes) -> None:
    for claim in claims:
        with suppress(StorageError):  # The part that lists the table tries again, and reports it.
            if table := claim.table if claim.kind == DROPPED else planes.load(claim):
                planes.files_of(table)


def _given_up(part: CensusPart, checks: list[Check]) -> PartResult:
    why = _("A worker died each time that it took up part {part}.").format(part=part)
    reports = {check.kind: CheckReport([], [Unknown(None, "worker", why)]) for check in checks}
    return PartResult(reports, None if part.scope == Scope.PREFIX else [])


@transaction.atomic
def _record(part: CensusPart, result: PartResult) -> bool:
    """Saves the result. Returns False if a worker that had lost its lock saved one first."""
    census = Census.objects.select_for_update().get(id=part.census_id)
    undone = CensusPart.objects.filter(id=part.id, result__isnull=True)
    if not undone.update(result=as_json(_RESULT.dump_python(result))):
        return False
    census.outages = result.outages | census.outages
    census.steps_done += 1
    census.progressed_at = timezone.now()
    census.save(update_fields=["outages", "steps_done", "progressed_at"])
    return True
