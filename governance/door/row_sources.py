"""Gives a read its rows, from one snapshot of Iceberg or of PostgreSQL."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeAlias

import pyarrow as pa
from django.db.models import Q

from governance.datasets.commits import table_of
from governance.door.observations import RoutedRead
from governance.door.page_cursors import Cursor, expired
from governance.door.restricted_reads import without_values
from governance.estate import cursors
from governance.models import (
    Dataset,
    DatasetTransaction,
    Substrate,
)
from governance.models.datasets import SEAL
from governance.refusals import (
    SubstrateUnavailable,
)
from storage.errors import BadRequest, StorageError
from storage.messages import _, clause
from storage.tables.engine_files import EngineFile
from storage.tables.selection import Selection
from storage.tables.table import NoSuchSnapshot


class DatasetChanged(Exception):
    """The dataset's columns or substrate changed after the read was routed."""


class IcebergRows:
    """A selection's rows in one snapshot. Any failure of storage is SubstrateUnavailable."""

    substrate = Substrate.ICEBERG

    def __init__(self, read: RoutedRead, selection: Selection, cursor: Cursor | None) -> None:
        self._dataset, self._restriction, self.selection = read.dataset, read.restriction, selection
        if past := read.past:
            self._table = past.table
        else:
            with self._unavailable_on_failure():
                self._table = table_of(read.dataset)
        if read.restriction and not read.restriction.agrees_with(self._table.loaded.metadata):
            raise DatasetChanged
        self._snapshot_id = cursor.pin if cursor else self._table.snapshot_id
        self._after = cursor.after if cursor else 0
        self._filter_digest = selection.filter_digest(self._table)
        if cursor and cursor.filter_digest != self._filter_digest:
            raise expired(_("a column that it filters on has changed"))

    def batches(self) -> Iterator[tuple[pa.RecordBatch, pa.Array]]:
        """Gives the rows, and beside each the position after which a later page would start."""
        with without_values(self._restriction), self._unavailable_on_failure():
            yield from self.selection.scan(self._table, self._snapshot_id, self._after)

    def files(self) -> Iterator[EngineFile | pa.RecordBatch]:
        if self._restriction:  # The table's own files hold what is hidden.
            yield from (batch for batch, __ in self.batches())
            return
        with self._unavailable_on_failure():
            yield from self.selection.files(self._table)

    def cursor(self, native: bool, after: int) -> Cursor:
        pin = self._snapshot_id or 0
        return Cursor(self.substrate, native, pin, None, after, self._filter_digest)

    @contextmanager
    def _unavailable_on_failure(self) -> Iterator[None]:
        try:
            yield
        except NoSuchSnapshot:
            raise expired(_("its snapshot has expired")) from None
        except StorageError as error:
            why = _("Iceberg cannot serve {dataset}: {cause}.")
            why = why.format(dataset=self._dataset, cause=clause(error))
            if not isinstance(error, BadRequest):  # Waiting does not make a table readable.
                why += " " + _("Try again; if it lasts, run a census.")
            raise SubstrateUnavailable(why) from error


class PostgresRows:
    """A selection's rows in one snapshot of `dataset_rows`, which is open until `held` closes."""

    substrate = Substrate.POSTGRES

    def __init__(
        self,
        read: RoutedRead,
        selection: Selection,
        cursor: Cursor | None,
        enough: int,
        held: ExitStack,
    ) -> None:
        dataset, self._restriction = read.dataset, read.restriction
        self._dataset, self.selection, self._cursor = dataset, selection, cursor
        written_at = dataset.written_at.isoformat() if dataset.written_at else None
        self._since = cursor.since if cursor else written_at
        span = {"after": cursor.after, "until": cursor.pin} if cursor else {}
        self._found = held.enter_context(
            cursors.snapshot(dataset.id, selection.whole, selection.needed, enough=enough, **span)
        )
        # The snapshot is taken, so if the dataset is unchanged now, it was for these rows.
        require_unchanged(dataset)
        # Asks the history, not the present: a promotion may have been made and undone.
        sealed, replaced = Q(metadata__sink=SEAL), Q(metadata__operation="replace")
        if cursor and self._committed_since(sealed | replaced):
            raise expired(_("its rows were replaced or moved"))
        if not cursor and self._committed_since(sealed):
            raise DatasetChanged

    def _committed_since(self, kind: Q) -> bool:
        later = Q(committed_at__gt=self._since) if self._since else Q()
        commits = DatasetTransaction.objects.committed()
        return commits.filter(later, kind, dataset=self._dataset).exists()

    def batches(self) -> Iterator[tuple[pa.RecordBatch, pa.Array]]:
        with without_values(self._restriction):
            yield from (self.selection.pick(*each) for each in self._found)

    def files(self) -> Iterator[EngineFile | pa.RecordBatch]:
        return (batch for batch, __ in self.batches())

    def cursor(self, native: bool, after: int) -> Cursor:
        pin = self._cursor.pin if self._cursor else cursors.last_position(self._dataset.id)
        return Cursor(self.substrate, native, pin, self._since, after)


RowSource: TypeAlias = IcebergRows | PostgresRows


def require_unchanged(dataset: Dataset) -> None:
    now = Dataset.objects.filter(id=dataset.id).values_list("shape", "storage_backend", "binding")
    binding = dataset.binding.pk if hasattr(dataset, "binding") else None
    if now.first() != (dataset.shape, dataset.storage_backend, binding):
        raise DatasetChanged
