"""Checks on natives: their declared substrate, their routes, and rows left in PostgreSQL."""

from collections.abc import Iterator
from dataclasses import replace

from django.db.models import Exists, OuterRef

from governance.census.check import CheckResult, Scope, Subject, Unknown, check, each_dataset
from governance.census.planes import Planes, Sides
from governance.census.row_checks import cached
from governance.door.mirror.comparison import UnreadableValue
from governance.door.routing import PortFacts, Route, route
from governance.door.routing_facts import dataset_facts
from governance.models import Dataset, DatasetTransaction, Severity, Substrate
from storage.catalog import LoadedTable
from storage.messages import _, ngettext


def native_routes(planes: Planes) -> Iterator[tuple[Dataset, PortFacts, Route]]:
    for dataset in planes.natives:
        facts = dataset_facts(dataset)
        for port in planes.ports:
            yield dataset, port, route(facts, port, planes.flags)


@check(
    "exposed-pair",
    Severity.HIGH,
    title=_("Dataset that a port cannot read"),
    meaning=_(
        "A port routes a native to PostgreSQL, which lacks its rows, so its reads are refused."
    ),
    remedy=_("Reach phase P3 and put the port under the column's authority."),
)
def exposed_pair(planes: Planes) -> Iterator[CheckResult]:
    for dataset, port, chosen in native_routes(planes):
        if chosen.exposed:
            name = f"{dataset.name} → {port.name}"
            summary = _("{port} routes it to PostgreSQL. {reason}")
            yield CheckResult(
                replace(Subject.dataset(dataset), key=f"{dataset.id}/{port.name}", name=name),
                summary.format(port=port.name, reason=chosen.steps[-1].says),
                index={
                    "port": port.name,
                    "authority": chosen.authority,
                    "failed_test": chosen.steps[-1].test,
                    "served_from": chosen.substrate,
                    "has_postgres_rows": dataset.id in planes.with_postgres_rows,
                },
            )


@check(
    "substrate-divergence",
    Severity.HIGH,
    Scope.TABLES,
    title=_("Dataset recorded in the wrong place"),
    meaning=_("The column that says where a dataset's rows live disagrees with its seal or table."),
    remedy=_("Enter P1, which stamps sealed natives, or propose declare-substrate for this one."),
)
def substrate_divergence(planes: Planes) -> Iterator[CheckResult | Unknown]:
    return each_dataset(planes.natives, lambda native: divergence_of(native, planes))


def divergence_of(dataset: Dataset, planes: Planes) -> CheckResult | None:
    table = planes.table(dataset)
    if table is None and planes.changed_since_loaded(dataset):
        return None
    if dataset.storage_backend != Substrate.ICEBERG:
        fault = _("Sealed as a native, but declared {substrate}.")
        fault = fault.format(substrate=dataset.storage_backend)
    elif table is None:
        fault = _("Declared iceberg, but the catalog has no table for it.")
    elif not dataset.sealed:
        fault = _("Declared iceberg, but no transaction has sealed it.")
    else:
        return None
    return CheckResult(
        Subject.dataset(dataset),
        fault,
        index={
            "declared": dataset.storage_backend,
            "sealed": dataset.sealed,
            "latest_transaction": dataset.latest_transaction_id,
        },
        catalog={"table": table and table.uuid, "location": table and table.location},
    )


@check(
    "unsealed-write",
    Severity.CRITICAL,
    title=_("Write to the old side"),
    meaning=_("Something still writes a native's PostgreSQL side, and no read returns those rows."),
    remedy=_(
        "Stop that writer, then propose declare-substrate with merge-rows, which loses no row."
    ),
)
def unsealed_write(planes: Planes) -> Iterator[CheckResult]:
    written = Exists(DatasetTransaction.objects.unsealed_writes(OuterRef("pk")))
    natives = Dataset.objects.tables().with_related().with_seal().natives()
    for dataset in natives.filter(written).order_by("name", "id"):
        writes = dataset.unsealed_writes()
        if latest := writes.first():
            count = writes.count()
            yield CheckResult(
                Subject.dataset(dataset),
                ngettext(
                    "It is a native, but {n} later transaction has no seal.",
                    "It is a native, but {n} later transactions have no seal.",
                    count,
                ),
                index={
                    "declared": dataset.storage_backend,
                    "unsealed_writes": count,
                    "latest_transaction": latest.id,
                    "committed_at": latest.committed_at,
                },
            )


@check(
    "stranded-rows",
    Severity.CRITICAL,
    Scope.TABLES,
    title=_("Rows left out of Iceberg"),
    meaning=_("A native has rows in PostgreSQL that its Iceberg table lacks or holds differently."),
    remedy=_(
        "Read the comparison, then propose declare-substrate to keep the table or merge rows."
    ),
)
def stranded_rows(planes: Planes) -> Iterator[CheckResult | Unknown]:
    return _left_in_postgres(planes, stranded=True)


@check(
    "leftover-rows",
    Severity.LOW,
    Scope.TABLES,
    title=_("Spare copy of rows"),
    meaning=_(
        "A native has rows in PostgreSQL, and its Iceberg table holds every one of them too."
    ),
    remedy=_("Nothing is at risk. Propose reclaim-rows to free the space."),
)
def leftover_rows(planes: Planes) -> Iterator[CheckResult | Unknown]:
    return _left_in_postgres(planes, stranded=False)


def _left_in_postgres(planes: Planes, *, stranded: bool) -> Iterator[CheckResult | Unknown]:
    def examine(dataset: Dataset) -> CheckResult | None:
        if (table := planes.table(dataset)) is None:
            return None  # With no table, this is a divergence.
        sides = planes.sides(dataset, table)
        if stranded != (isinstance(sides, UnreadableValue) or sides.stranded > 0):
            return None
        return comparison_result(dataset, table, sides, _diagnosis(sides))

    kind = "stranded-rows" if stranded else "leftover-rows"
    with_rows = (native for native in planes.natives if native.id in planes.with_postgres_rows)
    return each_dataset(with_rows, cached(kind, planes, examine))


def _diagnosis(sides: Sides) -> str:
    if isinstance(sides, UnreadableValue):
        return str(sides) + "."
    summary = _("Of its PostgreSQL rows: {sides}.").format(sides=sides)
    if sides.comparison.only_left:
        summary += " " + _("Absent rows point to an incident, such as half a sync.")
    if sides.comparison.different:
        hint = _("Different rows point to a structural fault: updates that are not replicated.")
        summary += " " + hint
    return summary


def comparison_result(dataset: Dataset, table: LoadedTable, sides: Sides, says: str) -> CheckResult:
    catalog: dict[str, object] = {"location": table.location}
    if isinstance(sides, UnreadableValue):
        index = {"row": sides.row, "column": sides.column}
        return CheckResult(Subject.dataset(dataset), says, index, catalog)
    counts = sides.counts
    in_bucket = {"only_in_iceberg": counts.pop("only_in_iceberg")}
    catalog["snapshot"] = sides.snapshot_id and str(sides.snapshot_id)
    return CheckResult(Subject.dataset(dataset), says, counts, catalog, in_bucket)
