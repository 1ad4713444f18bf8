"""Each substrate's answer to one selection, in the same form."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

import pyarrow as pa
from django.db.models import Exists, OuterRef, Q, Subquery

from governance.datasets.commits import table_of
from governance.door.page_cursors import Cursor
from governance.estate import cursors
from governance.models import (
    SEAL,
    Dataset,
    DatasetQuerySet,
    DatasetRow,
    DatasetTransaction,
    Substrate,
)
from governance.refusals import CursorExpired, SubstrateUnavailable
from storage.errors import BadRequest, StorageError
from storage.rows.shape import Shape
from storage.tables.engine_files import EngineFile
from storage.tables.selection import Selection
from storage.tables.table import NoSuchSnapshot

COMMITTED = DatasetTransaction.objects.committed()


class Moved(Exception):
    """The dataset is no longer as it was when the read was routed."""


@dataclass(frozen=True)
class Side:
    """Beside each row is the mark after which a later page would go on."""

    substrate: Substrate
    shape: Shape
    rows: Iterator[tuple[pa.RecordBatch, pa.Array]]
    native: bool
    pin: Callable[[], int]
    since: str | None = None
    basis: str = ""
    # In place of `rows`, for an engine that reads Parquet itself.
    files: Iterator[EngineFile | pa.RecordBatch] | None = None

    def cursor(self, after: int) -> Cursor:
        return Cursor(self.substrate, self.native, self.pin(), self.since, after, self.basis)


def for_reading(datasets: DatasetQuerySet) -> DatasetQuerySet:
    """With the time of the latest commit, from which a later look can tell what has happened."""
    latest = COMMITTED.filter(dataset=OuterRef("pk"))
    annotations: dict[str, Any] = {
        "written_at": Subquery(latest.values("committed_at")[:1]),
        "has_postgres_rows": Exists(DatasetRow.objects.filter(dataset=OuterRef("pk"))),
    }
    return datasets.with_related().annotate(**annotations)


@contextmanager
def iceberg(
    dataset: Dataset, selection: Selection, native: bool, cursor: Cursor | None
) -> Iterator[Side]:
    """Any failure is SubstrateUnavailable, with what storage said as its cause."""
    with _unavailable(dataset):
        table = table_of(dataset)
    pin, after = (cursor.pin, cursor.after) if cursor else (table.snapshot_id, 0)
    basis = selection.basis(table)
    if cursor and cursor.basis != basis:
        raise expired("a column that it filters on has changed")

    def rows() -> Iterator[tuple[pa.RecordBatch, pa.Array]]:
        with _unavailable(dataset):
            yield from selection.scan(table, pin, after)

    def files() -> Iterator[EngineFile | pa.RecordBatch]:
        with _unavailable(dataset):
            yield from selection.parts(table)

    yield Side(
        Substrate.ICEBERG,
        selection.shape,
        rows(),
        native,
        lambda: pin or 0,
        basis=basis,
        files=files(),
    )


@contextmanager
def postgres(
    dataset: Dataset, selection: Selection, cursor: Cursor | None, enough: int
) -> Iterator[Side]:
    written_at: datetime | None = dataset.written_at  # type: ignore[attr-defined]
    since = cursor.since if cursor else written_at.isoformat() if written_at else None
    span = {"after": cursor.after, "until": cursor.pin} if cursor else {}
    pin = (lambda: cursor.pin) if cursor else partial(cursors.last_position, dataset.id)
    needed = selection.needed
    with cursors.snapshot(dataset.id, selection.whole, needed, enough=enough, **span) as found:
        # The rows are now held still, so a dataset that has not moved yet had not moved for them.
        if has_changed(dataset):
            raise Moved
        if _rows_may_have_gone(dataset, since, paging=cursor is not None):
            raise expired("its rows were replaced or moved") if cursor else Moved()
        rows = (selection.pick(*each) for each in found)
        yield Side(Substrate.POSTGRES, selection.shape, rows, False, pin, since)


def has_changed(dataset: Dataset) -> bool:
    now = Dataset.objects.filter(id=dataset.id).values_list("shape", "storage_backend", "binding")
    binding = dataset.binding.pk if hasattr(dataset, "binding") else None
    return now.first() != (dataset.shape, dataset.storage_backend, binding)


def expired(why: str) -> CursorExpired:
    return CursorExpired(f"This read cannot go on: since its first page, {why}. Start it again.")


def _rows_may_have_gone(dataset: Dataset, since: str | None, *, paging: bool) -> bool:
    """Asks the history, not the present: a promotion may have been made and undone."""
    moves = Q(metadata__sink=SEAL) | (Q(metadata__operation="replace") if paging else Q())
    later = Q(committed_at__gt=since) if since else Q()
    return COMMITTED.filter(later, moves, dataset=dataset).exists()


@contextmanager
def _unavailable(dataset: Dataset) -> Iterator[None]:
    try:
        yield
    except NoSuchSnapshot:
        raise expired("its snapshot has expired") from None
    except StorageError as error:
        # A table that uses what Carbon cannot read says what to do, and waiting is not it.
        advice = "" if isinstance(error, BadRequest) else " Try again; if it lasts, run a census."
        raise SubstrateUnavailable(
            f"Iceberg cannot serve {dataset}: {str(error).rstrip('.')}.{advice}"
        ) from error
