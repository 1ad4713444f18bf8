"""Judges observed reads in the worker: a native by its seal and table, a mirror by its sides."""

import time
from collections import defaultdict

from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, Value, When
from django.db.models.functions import Coalesce

from governance import jobs, locks
from governance.census.checks.mirrors import mismatch_of
from governance.census.checks.natives import divergence_of
from governance.census.planes import Planes
from governance.door.mirror.column_mapping import shared_shape
from governance.estate import rows
from governance.models import Dataset, MovedMirror, Observation, Substrate, SyncLog
from storage.catalog import LoadedTable
from storage.errors import StorageError
from storage.messages import _
from storage.tables.table import IcebergTable

Outcome = Observation.Outcome

BATCH = 5000
TIMED_ROWS = 1000


def unjudged() -> QuerySet[Observation]:
    return Observation.objects.filter(outcome=Outcome.UNJUDGED)


def send_unjudged() -> None:
    if unjudged().exists() and locks.is_free(locks.Lock.JUDGING):
        jobs.enqueue("judge_observations")


def judge_observations(*, wait: bool = False) -> None:
    """Judges one batch, and each dataset in it once, however often it was read."""
    with locks.session_lock(locks.Lock.JUDGING, wait=wait) as ours:
        batch = list(unjudged().order_by("id").values_list("id", "dataset")[:BATCH]) if ours else []
        by_dataset = defaultdict(list)
        for observation_id, dataset_id in batch:
            by_dataset[dataset_id].append(observation_id)
        planes, tables = Planes(), Dataset.objects.tables().with_related().with_oracle()
        for dataset_id, ids in by_dataset.items():
            seen = unjudged().filter(id__in=ids)
            if dataset := tables.filter(id=dataset_id).first():
                _judge(dataset, seen, planes)
            else:
                seen.delete()


def _judge(dataset: Dataset, seen: QuerySet[Observation], planes: Planes) -> None:
    moved_ports = MovedMirror.objects.filter(dataset=dataset).values("port")
    # An application that has not seen the flip yet still reads PostgreSQL, and proves nothing.
    tried_iceberg = ~Q(source=Observation.Source.APPLICATION) | Q(served_from=Substrate.ICEBERG)
    to_compare = seen.filter(
        Q(shadowed=True) | Q(sides_agreed=False) | (Q(port__in=moved_ports) & tried_iceberg)
    )
    try:
        if dataset.native:
            if divergence := divergence_of(dataset, planes):
                seen.update(outcome=Outcome.DISCREPANCY, detail=divergence.summary)
        elif to_compare.exists() and (table := planes.table(dataset)):
            _compare(dataset, table, to_compare, planes)
    except StorageError as error:
        failed = seen if dataset.native else to_compare
        failed.update(outcome=Outcome.ERROR, detail=type(error).__name__)
    agrees = When(served_from=F("by_column"), then=Value(Outcome.AGREES))
    seen.update(outcome=Case(agrees, default=Value(Outcome.FIXES)))


def _compare(
    dataset: Dataset, table: LoadedTable, seen: QuerySet[Observation], planes: Planes
) -> None:
    mismatch = mismatch_of(dataset, planes) if dataset.caught_up else None
    if mismatch:
        seen.update(outcome=Outcome.MISMATCH, detail=mismatch.summary)
    elif not dataset.caught_up or dataset.written_since_loaded():
        seen.update(outcome=Outcome.LAGS)
    else:
        _weigh_reported_differences(dataset, seen.filter(sides_agreed=False))
        postgres, iceberg = planes.read(table, lambda opened: _time_first_rows(dataset, opened))
        seen.update(
            outcome=Outcome.MATCH,
            postgres_seconds=Coalesce("postgres_seconds", Value(postgres)),
            iceberg_seconds=Coalesce("iceberg_seconds", Value(iceberg)),
        )


def _weigh_reported_differences(mirror: Dataset, differing: QuerySet[Observation]) -> None:
    """The sides are equal, so the application's reader is at fault, unless the mirror lagged."""
    caught_up_by_then = mirror.syncs.filter(
        transaction=mirror.latest_transaction_id, status=SyncLog.Status.SUCCEEDED
    ).alias(ended=Coalesce("finished_at", "started_at"))
    unexplained = differing.filter(Exists(caught_up_by_then.filter(ended__lte=OuterRef("at"))))
    why = _("The application got two different answers, though both sides hold the same rows.")
    unexplained.update(outcome=Outcome.MISMATCH, detail=why)
    differing.update(outcome=Outcome.LAGS)


def _time_first_rows(dataset: Dataset, table: IcebergTable) -> tuple[float, float]:
    """Times a short read of each side, to stand in for the one that did not serve the read."""
    started = time.perf_counter()
    with rows.reading(dataset.id, shared_shape(dataset, table.shape), limit=TIMED_ROWS) as postgres:
        postgres.read_all()
    between = time.perf_counter()
    with table.scan() as iceberg:
        next(iter(iceberg), None)
    return between - started, time.perf_counter() - between
