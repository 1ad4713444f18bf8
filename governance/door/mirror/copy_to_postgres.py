"""Copies a dataset's Iceberg table back into PostgreSQL, to undo a promotion."""

from uuid import UUID, uuid4

from governance.datasets.commits import table_of
from governance.door.mirror import sync
from governance.door.mirror.column_mapping import native_shape, scan_as, shared_shape
from governance.door.mirror.copy_to_iceberg import Copied, Method, SyncStopped, has_identity
from governance.estate import rows
from governance.models import Dataset, DatasetTransaction, Principal
from governance.models.datasets import DEMOTE
from storage.messages import _
from storage.rows.compare import RunningDigest, digest, pair
from storage.rows.shape import Shape
from storage.tables.table import IcebergTable


def copy_back(dataset: Dataset, *, actor: Principal) -> None:
    """Replaces the PostgreSQL rows with the table's. A row's extra keys go to its replacement.

    The caller holds the write lock, and has seen that no PostgreSQL row is stranded.
    """
    table, transaction_id = table_of(dataset), uuid4()
    shape = _copied_shape(dataset, table)
    sent = RunningDigest(shape)
    DatasetTransaction.objects.create(
        id=transaction_id,
        dataset=dataset,
        status=DatasetTransaction.Status.COMMITTED,
        committed_at=DatasetTransaction.objects.next_commit_time(dataset.id),
        metadata={"operation": DEMOTE, "actor": actor.name},
    )
    places = _matches_for_extra_keys(dataset, table)
    matches = {row: place for row, place in places.items() if place is not None}
    dataset.rows.exclude(id__in=matches).delete()
    count = rows.append(dataset.id, transaction_id, sent.through(scan_as(table, shape)))
    if matches:
        copies = [row_id for row_id in _row_ids(dataset) if row_id not in matches]
        rows.hand_on_extra_keys(dataset.id, {row: copies[place] for row, place in matches.items()})
        dataset.rows.filter(id__in=matches).delete()
    with rows.reading(dataset.id, shape) as written:
        if digest(written, shape) != sent.digest:
            raise SyncStopped(_("The rows read back from PostgreSQL differ from the table's."))
    Dataset.objects.filter(id=dataset.id).update(row_count=count)
    dataset.latest_transaction_id = transaction_id
    copied = Copied(Method.REPLACE, count, table.snapshot_id, has_identity(table))
    sync.record(dataset, [each.id for each in sync.uncopied_transactions(dataset)], copied)


def extra_keys_lost(dataset: Dataset) -> int:
    """Counts the leftover rows that have extra keys, and no row in the table to give them to."""
    if not dataset.native or not dataset.rows.exists():
        return 0
    return list(_matches_for_extra_keys(dataset, table_of(dataset)).values()).count(None)


def _matches_for_extra_keys(dataset: Dataset, table: IcebergTable) -> dict[UUID, int | None]:
    """Finds the place in the table of each row that has extra keys, by its key or its values."""
    with_extra_keys = rows.with_extra_keys(dataset.id, _copied_shape(dataset, table).names)
    if not with_extra_keys:
        return {}
    shape = shared_shape(dataset, table.shape)
    shape = shape.select(shape.identity or shape.names).relaxed()
    with rows.reading(dataset.id, shape) as leftovers:
        places = pair(leftovers, scan_as(table, shape), shape).to_pylist()
    paired = zip(_row_ids(dataset), places, strict=True)
    return {row: place for row, place in paired if row in with_extra_keys}


def _copied_shape(dataset: Dataset, table: IcebergTable) -> Shape:
    """Returns the dataset's columns, and any others of the table that are not private."""
    shared, whole = shared_shape(dataset, table.shape), native_shape(dataset, table.shape)
    return Shape((*shared.columns, *(c for c in whole.columns if c.name not in shared.names)))


def _row_ids(dataset: Dataset) -> list[UUID]:
    return list(dataset.rows.order_by("position").values_list("id", flat=True))
