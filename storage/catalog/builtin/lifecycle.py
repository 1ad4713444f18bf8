"""Creates and purges tables, in an order that always keeps each file under some row."""

from collections.abc import Sequence
from contextlib import suppress
from uuid import uuid4

from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from storage import errors
from storage.catalog import metadata
from storage.catalog.builtin.database import ALIAS, reaching_database
from storage.catalog.builtin.models import State, Table, Warehouse
from storage.catalog.interface import RESERVED_FOR, Json, LoadedTable, TableRef
from storage.clock import now_ms
from storage.messages import _
from storage.objects import open_store


def stage(ref: TableRef, key_prefix: str, definition: Json) -> LoadedTable:
    uuid = uuid4()
    location = open_store().location(f"{key_prefix}{uuid}")
    document = metadata.new_table(definition, uuid=uuid, location=location, now_ms=now_ms())
    first_file = metadata.next_file(document, None, uuid4())
    table = LoadedTable(ref, uuid, location, first_file, metadata.dump(document))
    _reserve(table)
    return table


def commit_staged(ref: TableRef, updates: Sequence[Json]) -> LoadedTable:
    """Makes a staged table live. A failure leaves it staged, with its writer's files."""
    now = timezone.now()
    row = Table.objects.named(ref).filter(state=State.RESERVED, expires_at__gt=now).first()
    if row is None:
        raise errors.NoSuchTable(_("Table is not staged: {ref}").format(ref=ref))
    document = metadata.staged_table(updates, uuid=row.uuid, location=row.location, now_ms=now_ms())
    first_file = metadata.next_file(document, None, uuid4())
    table = LoadedTable(ref, row.uuid, row.location, first_file, metadata.dump(document))
    _publish(table)
    return table


def create(ref: TableRef, key_prefix: str, definition: Json) -> LoadedTable:
    table = stage(ref, key_prefix, definition)
    try:
        with reaching_database():
            _publish(table)
    except errors.StorageError:
        if _abandon(table):
            raise
    return table


def purge(tables: QuerySet[Table]) -> int:
    """Deletes files, then rows. If the store fails, a later purge finishes the hidden tables."""
    with transaction.atomic(using=ALIAS):
        locked = tables.select_for_update(of=["self"]).order_by("pk")
        doomed = list(locked.values_list("pk", "location", "keep_files"))
        _hide(Table.objects.filter(pk__in=[pk for pk, *__ in doomed]))
    for pk, location, keep_files in doomed:
        if not keep_files:
            open_store().delete_prefix(location)
        Table.objects.filter(pk=pk).delete()
    return len(doomed)


def _hide(tables: QuerySet[Table]) -> None:
    now = timezone.now()
    tables.update(state=State.PURGING, expires_at=now, metadata_text="", metadata_gzip=b"")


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
            why = _("Warehouse {warehouse} was just deleted")
            raise errors.NoSuchWarehouse(why.format(warehouse=ref.warehouse_id)) from None
        raise errors.AlreadyExists.named(ref) from None


def _publish(table: LoadedTable) -> None:
    # The update locks the row, so a purge waits for the file and cannot miss it.
    with transaction.atomic(using=ALIAS):
        reserved = Table.objects.filter(location=table.location, state=State.RESERVED)
        file, text = table.metadata_location, table.metadata_text
        if not reserved.update(
            state=State.LIVE, expires_at=None, metadata_location=file, metadata_text=text
        ):
            why = _("Table {ref} was purged while it was created")
            raise errors.CommitConflict(why.format(ref=table.ref))
        open_store().put(file, metadata.encode_file(text, file))


def _abandon(table: LoadedTable) -> bool:
    """Frees the name after a failure. False if only the answer was lost, and the table lives."""
    with suppress(errors.CatalogUnavailable), reaching_database(), transaction.atomic(using=ALIAS):
        row = Table.objects.filter(location=table.location)
        if row.select_for_update().values_list("state", flat=True).first() == State.LIVE:
            return False
        _hide(row.filter(state=State.RESERVED))
        return True
    why = _("The catalog's database failed while {ref} was created: it may exist")
    raise errors.CommitUnknown(why.format(ref=table.ref))
