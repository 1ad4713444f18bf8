"""Checks on the catalog's tables: where they lie, whose they are, and what they declare."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from django.conf import settings

from governance.census.bucket_scan import scan_bucket
from governance.census.check import CheckResult, Scope, Subject, Unknown, check, each_dataset
from governance.census.planes import Planes, table_facts
from governance.datasets.locations import DROPPED, FORMER, Claim, recorded_claims
from governance.gate.layout import undeclared
from governance.models import Dataset, Severity
from governance.vending.belt import Bounds
from storage.catalog import LoadedTable
from storage.errors import StorageError
from storage.messages import _


@check(
    "misplaced-table",
    Severity.HIGH,
    title=_("Table in the wrong warehouse"),
    meaning=_(
        "A table lies in a warehouse that nobody registered, or outside its tenant's bounds."
    ),
    remedy=_(
        "Propose adopt-table if it has no dataset; if it has, repair-registry and relocate-tenant. "
        "Then retire-warehouse."
    ),
    reads_tables=True,
)
def misplaced_table(planes: Planes) -> Iterator[CheckResult | Unknown]:
    tables = planes.tables  # First: a tenant is registered before its first table is born.
    governed = planes.governed_warehouses
    shared = planes.prefixes.get(planes.installation.shared_warehouse_id)
    bounds = {each.row.workspace_id: each.bounds(shared) for each in planes.registrations}
    unregistered = Bounds(settings.S3_BUCKET, False, None, shared)
    left_by = {one.location: one.workspace_id for one in recorded_claims() if one.kind == FORMER}

    def fault(claim: Claim) -> str | None:
        assert claim.table
        if claim.dataset_id and left_by.get(claim.location) not in (None, claim.workspace_id):
            return _(
                "It was registered from files that another tenant's move left behind. Drop it."
            )
        if claim.in_transit:
            return None
        if claim.table.ref.warehouse_id not in governed:
            why = _("It lies under {prefix}, in a warehouse that is not registered.")
            return why.format(prefix=planes.prefix_of(claim))
        own = bounds.get(claim.workspace_id, unregistered) if claim.workspace_id else unregistered
        if claim.dataset_id and not own.admit(claim.location):
            prefixes = ", ".join(own.prefixes) or _("none")
            return _("It lies outside its tenant's bounds: {prefixes}.").format(prefixes=prefixes)
        return None

    return each_table(planes, filter(fault, tables), lambda claim, table: fault(claim))


@check(
    "unlinked-table",
    Severity.LOW,
    title=_("Table with no dataset"),
    meaning=_(
        "A table in a governed warehouse belongs to no dataset, so nobody can be granted it."
    ),
    remedy=_("Propose adopt-table, which gives it a dataset through the gate."),
    reads_tables=True,
)
def unlinked_table(planes: Planes) -> Iterator[CheckResult | Unknown]:
    unlinked = [claim for claim in planes.tables if not (claim.dataset_id or claim.in_transit)]
    governed = planes.governed_warehouses
    ours = (each for each in unlinked if each.table and each.table.ref.warehouse_id in governed)
    return each_table(planes, ours, lambda claim, table: _("No dataset is bound to it."))


@check(
    "missing-table",
    Severity.CRITICAL,
    Scope.TABLES,
    Scope.PREFIX,
    title=_("Table or files missing"),
    meaning=_(
        "A dataset's table is gone from the catalog, or a table names files that its readers "
        "cannot get."
    ),
    remedy=_(
        "For a mirror, propose recopy-mirror. For another table, put the files back from a backup, "
        "or roll it back to a snapshot that is whole."
    ),
    needs_database=False,
)
def missing_table(planes: Planes) -> Iterator[CheckResult | Unknown]:
    def examine(dataset: Dataset) -> CheckResult | None:
        if planes.table(dataset) or planes.changed_since_loaded(dataset):
            return None
        bound = getattr(dataset, "binding", None)
        return CheckResult(
            Subject.dataset(dataset),
            _("The catalog has no table for it."),
            index={"uuid": bound and bound.table_uuid, "location": bound and bound.location},
            catalog={"uuid": None, "location": None},
        )

    yield from each_dataset([*planes.natives, *planes.mirrors], examine)
    for table in scan_bucket(planes).tables:
        claim = table.claim
        # The old name of a table that has moved is checked under its new one.
        if claim.kind == DROPPED or (claim.table and claim.table.moved and not claim.dataset_id):
            continue
        subject = replace(Subject.table(claim, planes), key=str(claim.dataset_id or claim.location))
        if table.error:
            yield Unknown.because(table.error, subject)
        elif lost := table.lost:
            summary = _("Files that its table needs are gone from the bucket: {missing:,}.")
            if not lost.missing:
                summary = _("Its table names files outside its location: {outside:,}.")
            yield CheckResult(
                subject,
                summary.format(missing=lost.missing, outside=lost.outside),
                catalog=table_facts(claim),
                bucket=table.loss_facts,
                members=lost.members,
            )


@check(
    "undeclared-layout",
    Severity.INFO,
    Scope.TABLES,
    title=_("Table with no file size set"),
    meaning=_("A table states no file or row group size, so each engine writes what it likes."),
    remedy=_("Propose declare-policy."),
    needs_database=False,
)
def undeclared_layout(planes: Planes) -> Iterator[CheckResult | Unknown]:
    return _lacking("layout", planes, _("It declares no layout."))


@check(
    "undeclared-retention",
    Severity.INFO,
    Scope.TABLES,
    title=_("Table with no retention set"),
    meaning=_("A table does not state how long snapshots are kept, so none is ever expired."),
    remedy=_("Propose declare-policy."),
    needs_database=False,
)
def undeclared_retention(planes: Planes) -> Iterator[CheckResult | Unknown]:
    return _lacking("retention", planes, _("It declares no retention."))


def _lacking(policy: str, planes: Planes, summary: str) -> Iterator[CheckResult | Unknown]:
    settled = (claim for claim in planes.tables if not claim.in_transit)
    return each_table(
        planes, settled, lambda claim, table: summary if policy in undeclared(table) else None
    )


def each_table(
    planes: Planes, claims: Iterable[Claim], fault: Callable[[Claim, LoadedTable], str | None]
) -> Iterator[CheckResult | Unknown]:
    """Asks each table for its `fault`, unless it is no longer live. An unread one is unknown."""
    for claim in claims:
        try:
            if (table := planes.load(claim)) and (summary := fault(claim, table)):
                index = {"dataset": claim.dataset_id}
                yield CheckResult(Subject.table(claim, planes), summary, index, table_facts(claim))
        except StorageError as error:
            yield Unknown.because(error, Subject.table(claim, planes))
