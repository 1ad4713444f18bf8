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

from governance import locks
from governance.models import Binding, PendingTable
from storage.catalog import LoadedTable, Warehouse, open_catalog, open_catalog_as_admin
from storage.catalog.interface import Json
from storage.errors import NotFound, StorageError

logger = logging.getLogger(__name__)

NAMESPACE = ["datasets"]


@contextmanager
def new_table(dataset_id: UUID, warehouse: Warehouse, definition: Json) -> Iterator[LoadedTable]:
    """Yields the table inside a transaction, which must save its binding."""
    # Opaque, so that a rename touches the index alone and tenants can share a warehouse.
    name = f"t_{uuid4().hex}"
    intent = PendingTable(
        dataset_id=dataset_id, warehouse_id=warehouse.id, namespace=NAMESPACE, name=name
    )
    try:
        with transaction.atomic():
            locks.hold("new-table", name)
            intent.save(using="journal", force_insert=True)
            yield open_catalog().create_table(intent.ref, definition)
            PendingTable.objects.filter(id=intent.id).delete()
    except Exception:
        with suppress(DatabaseError, StorageError):  # The sweep tries again.
            _settle(intent)
        raise


def sweep_new_tables() -> None:
    for intent in PendingTable.objects.all():
        try:
            _settle(intent)
        except StorageError as error:
            logger.warning("The table of an abandoned birth is still there: %s", error)


@transaction.atomic
def _settle(intent: PendingTable) -> None:
    if not locks.try_hold("new-table", intent.name):
        return
    if not Binding.objects.filter(dataset=intent.dataset_id, name=intent.name).exists():
        with suppress(NotFound):
            open_catalog_as_admin().drop_table(intent.ref, purge=True)
    PendingTable.objects.using("journal").filter(id=intent.id).delete()
