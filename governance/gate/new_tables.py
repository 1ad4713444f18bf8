"""Creates a dataset's Iceberg table so that no crash can leave the table without the dataset.

The catalog never joins the index's transaction. So the intent is committed first, on its own
connection, and is deleted by the transaction that commits the binding. An intent that is still
there when nobody holds its lock marks a table to remove.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID, uuid4

from django.db import DatabaseError, transaction
from django.utils import timezone

from governance import locks
from governance.models import Binding, Dataset, PendingCommit, PendingTable, StagedTable
from storage.catalog import (
    Json,
    LoadedTable,
    TableRef,
    Warehouse,
    open_catalog,
    open_catalog_as_admin,
)
from storage.errors import NotFound, StorageError

logger = logging.getLogger(__name__)

NAMESPACE = ("datasets",)
ADOPTED = ("adopted",)  # Its tables' files were there before them, and outlive a failed birth.


def opaque_name() -> str:
    """So that a rename touches the index alone, and tenants can share a warehouse."""
    return f"t_{uuid4().hex}"


@contextmanager
def new_table(dataset_id: UUID, warehouse: Warehouse, definition: Json) -> Iterator[LoadedTable]:
    """Yields the table inside a transaction, which must save its binding."""
    ref = TableRef(warehouse.id, NAMESPACE, opaque_name())
    with pending(dataset_id, ref):
        yield open_catalog().create_table(ref, definition)


@contextmanager
def pending(dataset_id: UUID, ref: TableRef) -> Iterator[None]:
    """A transaction in which a table comes to life under `ref`, and its binding is saved."""
    intent = PendingTable(
        dataset_id=dataset_id,
        warehouse_id=ref.warehouse_id,
        namespace=list(ref.namespace),
        name=ref.name,
    )
    try:
        with transaction.atomic():
            locks.hold("new-table", ref.name)
            intent.save(using="journal", force_insert=True)
            yield
            PendingTable.objects.filter(id=intent.id).delete()
    except Exception:
        with suppress(DatabaseError, StorageError):  # The sweep tries again.
            _settle(intent)
        raise


def sweep_new_tables(of: UUID | None = None) -> None:
    intents = PendingTable.objects.all()
    for intent in intents.filter(dataset_id=of) if of else intents:
        try:
            _settle(intent)
        except StorageError as error:
            logger.warning("The table of an abandoned birth is still there: %s", error)


@transaction.atomic
def _settle(intent: PendingTable) -> None:
    if not locks.try_hold("new-table", intent.name):
        return
    if not Binding.objects.filter(warehouse_id=intent.warehouse_id, name=intent.name).exists():
        with suppress(NotFound):
            _remove(intent.ref)
    if not Dataset.objects.filter(id=intent.dataset_id).exists():
        # A write that began inside the lost birth: no other sweep can lock its dataset.
        PendingCommit.objects.using("journal").filter(dataset=intent.dataset_id).delete()
    PendingTable.objects.using("journal").filter(id=intent.id).delete()


def _remove(ref: TableRef) -> None:
    catalog = open_catalog_as_admin()
    if ref.namespace == ADOPTED:
        catalog.drop_table(ref, purge=False, until=timezone.now(), keep_files=True)
        return
    if StagedTable.objects.filter(name=ref.name).exists():
        catalog.load_table(ref)  # Not found while it is still staged, and may yet be committed.
    catalog.drop_table(ref, purge=True)
