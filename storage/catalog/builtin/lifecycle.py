"""Creating and purging, ordered so that at every moment each file lies under some row."""

from contextlib import suppress
from datetime import timedelta
from uuid import uuid4

from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from storage.catalog import metadata
from storage.catalog.builtin.database import ALIAS, reaching_database
from storage.catalog.builtin.models import State, Table, Warehouse
from storage.catalog.builtin.names import dotted
from storage.catalog.interface import Json, LoadedTable, TableRef
from storage.errors import (
    AlreadyExists,
    CatalogUnavailable,
    CommitConflict,
    CommitUnknown,
    NoSuchWarehouse,
    StorageError,
)
from storage.objects import open_store

RESERVED_FOR = timedelta(days=1)


def create(ref: TableRef, key_prefix: str, definition: Json) -> LoadedTable:
    uuid = uuid4()
    location = open_store().location(f"{key_prefix}{uuid}")
    now_ms = int(timezone.now().timestamp() * 1000)
    document = metadata.new_table(definition, uuid=uuid, location=location, now_ms=now_ms)
    first_file = metadata.next_file(document, None, uuid4())
    table = LoadedTable(ref, uuid, location, first_file, metadata.dump(document))
    _reserve(table)
    try:
        with reaching_database():
            _publish(table)
    except StorageError:
        if _abandon(table):
            raise
    return table


def purge(tables: QuerySet[Table]) -> int:
    """If the store fails, the tables stay hidden and a later purge finishes the work."""
    with transaction.atomic(using=ALIAS):
        doomed = dict(tables.select_for_update().order_by("pk").values_list("pk", "location"))
        _hide(Table.objects.filter(pk__in=doomed))
    for pk, location in doomed.items():
        open_store().delete_prefix(location)
        Table.objects.filter(pk=pk).delete()
    return len(doomed)


def _hide(tables: QuerySet[Table]) -> None:
    tables.update(state=State.PURGING, expires_at=timezone.now(), metadata_text="")


def _reserve(table: LoadedTable) -> None:
    ref = table.ref
    try:
        Table.objects.create(
            warehouse_id=ref.warehouse_id,
            namespace=list(ref.namespace),
            name=ref.name,
            state=State.RESERVED,
            uuid=table.uuid,
            location=table.location,
            metadata_location=table.metadata_location,
            metadata_text=table.metadata_text,
            expires_at=timezone.now() + RESERVED_FOR,
        )
    except IntegrityError:
        if not Warehouse.objects.filter(pk=ref.warehouse_id).exists():
            raise NoSuchWarehouse(f"Warehouse {ref.warehouse_id} was just deleted") from None
        raise AlreadyExists(f"Table already exists: {dotted(ref)}") from None


def _publish(table: LoadedTable) -> None:
    # The update locks the row, so a purge waits for the file and cannot miss it.
    with transaction.atomic(using=ALIAS):
        reserved = Table.objects.filter(location=table.location, state=State.RESERVED)
        if not reserved.update(state=State.LIVE, expires_at=None):
            raise CommitConflict(f"Table {dotted(table.ref)} was purged while it was created")
        file = table.metadata_location
        open_store().put(file, metadata.encode_file(table.metadata_text, file))


def _abandon(table: LoadedTable) -> bool:
    """Frees the name after a failure. False if only the answer was lost, and the table lives."""
    with suppress(CatalogUnavailable), reaching_database(), transaction.atomic(using=ALIAS):
        row = Table.objects.filter(location=table.location)
        if row.select_for_update().values_list("state", flat=True).first() == State.LIVE:
            return False
        _hide(row.filter(state=State.RESERVED))
        return True
    raise CommitUnknown(
        f"The catalog's database failed while {dotted(table.ref)} was created: it may exist"
    )
