"""One copy of a mirror's rows, read back before it counts.

A copy goes on in steps only from the snapshot that the last verified copy left. Anything else
(a worker killed halfway, another writer's commit) has moved the table, and it is replaced. That
is what makes each transaction land exactly once.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from uuid import UUID

import pyarrow as pa

from governance.datasets.commits import table_of
from governance.door.mirror.columns import TableMisfit, retyped, row_key, shared_shape, synced_shape
from governance.door.mirror.losses import SYNCED, loss_from_copy
from governance.door.mirror.own_columns import as_table_rows, for_postgres_rows, own_names
from governance.estate import rows
from governance.models import Dataset, DatasetTransaction, DeletedKey
from storage.errors import BadValue
from storage.rows.codec import from_records
from storage.rows.compare import Tally, digest, key_faults
from storage.rows.keys import key_shape
from storage.rows.shape import Shape
from storage.tables.table import IcebergTable

SUMMARY = {SYNCED: "true"}


class SyncStopped(Exception):
    """Trying again will not help until somebody mends the cause."""


class Method(StrEnum):
    APPEND = "append"
    MERGE = "merge"
    REPLACE = "replace"


@dataclass(frozen=True)
class Copied:
    method: Method
    rows: int
    snapshot_id: int | None
    has_identity: bool


def method_for(window: Sequence[object], *, keyed: bool) -> Method:
    """From the metadata of the transactions to copy."""
    operations = set()
    for metadata in window:
        if not isinstance(metadata, dict) or metadata.get("changes") != "recorded":
            return Method.REPLACE
        operations.add(metadata.get("operation"))
    if operations <= {"append", "evolve"}:
        return Method.APPEND
    return Method.MERGE if keyed else Method.REPLACE


def copy(
    dataset: Dataset, window: list[DatasetTransaction], *, everything: bool, approved: str | None
) -> Copied | None:
    """None if there was nothing to copy. `approved` is the loss that an owner has agreed to."""
    declared, table = Shape.from_json(dataset.shape), table_of(dataset)
    verified = hasattr(dataset, "mirror") and dataset.mirror.snapshot_id == table.snapshot_id
    if verified and not everything and not window:
        return None
    with _stopping_at_misfits(dataset, None):
        loss = loss_from_copy(dataset, table)
    if loss and str(loss) != approved:
        raise SyncStopped(
            f"A copy would remove {loss}, which PostgreSQL lacks or holds differently. "
            "Nothing was removed. If they should go, propose recopy-mirror."
        )
    wanted, method = synced_shape(declared, table.shape), Method.REPLACE
    if verified and not everything and not own_names(wanted, declared):
        method = method_for([each.metadata for each in window], keyed=bool(declared.identity))
    table.evolve(wanted)
    shape = shared_shape(dataset, table.shape)
    count = _try(method, dataset, table, shape, [each.id for each in window])
    if count is None and method != Method.REPLACE:
        count = _try(method := Method.REPLACE, dataset, table, shape, [])
    if count is None:
        raise SyncStopped("The rows read back from Iceberg differ from those that were written.")
    return Copied(method, count, table.snapshot_id, has_identity(table))


def has_identity(table: IcebergTable) -> bool:
    return bool(row_key(table.shape)) and faults_of_keys(table) == (0, 0)


def faults_of_keys(table: IcebergTable) -> tuple[int, int]:
    """How many of its rows have a null key, and how many share theirs."""
    names = row_key(table.shape)
    return key_faults(table.scan(columns=names), Shape(table.shape.select(names).columns, names))


def _try(
    method: Method, dataset: Dataset, table: IcebergTable, shape: Shape, window: list[UUID]
) -> int | None:
    """How many rows were written, or None if the table did not then read back right."""
    written_by = None if method == Method.REPLACE else window
    tally = Tally(shape)
    with _stopping_at_misfits(dataset, written_by):
        own = for_postgres_rows(dataset, table, shape)
        with rows.reading(dataset.id, shape, written_by=written_by) as source:
            changed = as_table_rows(tally.through(source), own, table.shape)
            if method == Method.MERGE:
                deleted = retyped(_deleted(dataset, shape, window), key_shape(table.shape))
                table.merge(changed, deleted, SUMMARY)
            else:
                (table.append if method == Method.APPEND else table.replace)(changed, SUMMARY)
    right = table.row_count == dataset.rows.count() and (
        digest(retyped(table.read_back(), shape), shape) == tally.digest
    )
    return tally.digest.count if right else None


def _deleted(dataset: Dataset, shape: Shape, window: list[UUID]) -> pa.RecordBatchReader:
    keys = DeletedKey.objects.filter(dataset=dataset, transaction_id__in=window)
    columns = shape.select(shape.identity)
    return from_records(list(keys.values_list("key", flat=True)), columns).to_reader()


@contextmanager
def _stopping_at_misfits(dataset: Dataset, written_by: list[UUID] | None) -> Iterator[None]:
    try:
        yield
    except TableMisfit as error:
        raise SyncStopped(
            f"The table and the dataset give column {error.column!r} different types, "
            "and a value does not fit both."
        ) from None
    except BadValue as error:
        raise SyncStopped(_misfit(dataset, written_by, error)) from None


def _misfit(dataset: Dataset, written_by: list[UUID] | None, error: BadValue) -> str:
    """Names the row, and not its value: the log is shown to people who may not read rows."""
    copied = dataset.rows.filter(transaction__in=written_by) if written_by else dataset.rows.all()
    place = (error.row or 1) - 1
    row_id = copied.order_by("position").values_list("id", flat=True)[place:].first()
    column = f"column {error.column!r}" if error.column else "the dataset's columns"
    return f"Row {row_id} of dataset_rows has a value that does not fit {column}. Mend it."
