"""Checks that each mirror's Iceberg table is what the sync log says it is."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.db.models import Count, Min, QuerySet

from governance.census.check import CheckResult, Scope, Subject, Unknown, check, each_dataset
from governance.census.checks.natives import comparison_result
from governance.census.planes import Planes
from governance.census.row_checks import cached
from governance.door.mirror.column_mapping import row_key
from governance.door.mirror.comparison import SideComparison, UnreadableValue
from governance.door.mirror.copy_to_iceberg import count_bad_keys
from governance.i18n import time_since
from governance.models import Dataset, Severity, SyncLog
from storage.messages import _
from storage.rows.shape import Shape

STUCK_AFTER = timedelta(hours=1)


@check(
    "stuck-sync",
    Severity.MEDIUM,
    title=_("Copy to Iceberg that is stuck"),
    meaning=_(
        "A copy to Iceberg has been pending for over an hour, so the mirror is falling behind."
    ),
    remedy=_("Find out whether its writer is still alive; if not, propose close-sync."),
    needs_mapping=False,
)
def stuck_sync(planes: Planes) -> Iterator[CheckResult]:
    pending = stuck_syncs(planes.now).values("dataset")
    by_dataset = pending.annotate(since=Min("started_at"), syncs=Count("id"))
    stuck = {row["dataset"]: row for row in by_dataset}
    tables = Dataset.objects.tables().filter(id__in=stuck).with_related().with_oracle()
    for dataset in tables.order_by("name", "id"):
        since, syncs = stuck[dataset.id]["since"], stuck[dataset.id]["syncs"]
        yield CheckResult(
            Subject.dataset(dataset),
            _("A sync has been pending for {age}.").format(age=time_since(since, planes.now)),
            index={"pending_since": since, "pending_syncs": syncs, "caught_up": dataset.caught_up},
        )


def stuck_syncs(now: datetime) -> QuerySet[SyncLog]:
    return SyncLog.objects.filter(status=SyncLog.Status.PENDING, started_at__lt=now - STUCK_AFTER)


@check(
    "missing-identity",
    Severity.MEDIUM,
    Scope.TABLES,
    title=_("Copy whose rows have no key"),
    meaning=_(
        "A mirror's Iceberg rows cannot be told apart by a key, whatever the sync log claims."
    ),
    remedy=_("Propose repair-identity, with columns that are unique and never null."),
)
def missing_identity(planes: Planes) -> Iterator[CheckResult | Unknown]:
    def examine(dataset: Dataset) -> CheckResult | None:
        if dataset.claims_identity is None or (table := planes.table(dataset)) is None:
            return None
        identity = row_key(Shape.from_metadata(table.metadata))
        sides = planes.compared.get(dataset.id)
        equal = sides if isinstance(sides, SideComparison) and sides.comparison.identical else None
        if identity and equal and identity == equal.shape.identity:
            return None  # `mirror_mismatch`, which runs first, has just looked at every key.
        null, repeated = planes.read(table, count_bad_keys) if identity else (None, None)
        if not identity:
            fault = _("Its Iceberg table names no identity columns.")
        elif null or repeated:
            fault = _("Its Iceberg table has {null} null and {repeated} repeated keys.")
            fault = fault.format(null=null, repeated=repeated)
        else:
            return None
        return CheckResult(
            Subject.dataset(dataset),
            fault + (" " + _("The sync log claims otherwise.") if dataset.claims_identity else ""),
            index={"has_identity": dataset.claims_identity},
            catalog={"has_identity": bool(identity), "identity": list(identity)},
            bucket={"null_keys": null, "repeated_keys": repeated} if identity else {},
        )

    return each_dataset(planes.mirrors, cached("missing-identity", planes, examine))


@check(
    "mirror-mismatch",
    Severity.HIGH,
    Scope.TABLES,
    title=_("Copy that differs from its original"),
    meaning=_(
        "The sync log says that a mirror is caught up, but its two sides hold different rows."
    ),
    remedy=_(
        "Find the writer that went round the log, then propose recopy-mirror. If the rows are only "
        "in Iceberg, first check that it is not a native with an unmapped seal."
    ),
)
def mirror_mismatch(planes: Planes) -> Iterator[CheckResult | Unknown]:
    caught_up = (mirror for mirror in planes.mirrors if mirror.caught_up)
    examine = cached("mirror-mismatch", planes, lambda mirror: mismatch_of(mirror, planes))
    return each_dataset(caught_up, examine)


def mismatch_of(dataset: Dataset, planes: Planes) -> CheckResult | None:
    if (table := planes.table(dataset)) is None:
        return None
    sides = planes.sides(dataset, table)
    if isinstance(sides, UnreadableValue):
        summary = str(sides) + "."
    elif not sides.comparison.identical:
        summary = _("Its rows: {sides}; {n} only in Iceberg.")
        summary = summary.format(sides=sides, n=sides.comparison.only_right)
    else:
        return None
    if dataset.written_since_loaded():
        return None  # A write during the comparison leaves a mirror that lags, not a wrong one.
    return comparison_result(dataset, table, sides, summary)
