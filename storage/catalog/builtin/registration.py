"""Puts a live table over files that exist already: register, undrop and move."""

from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from storage.catalog.builtin.database import ALIAS
from storage.catalog.builtin.models import State, Table, Warehouse
from storage.catalog.files import read_table_file
from storage.catalog.interface import READABLE_FOR, LoadedTable, TableRef
from storage.catalog.names import overlapping
from storage.errors import AlreadyExists, BadRequest, CommitConflict, NoSuchTable
from storage.messages import _
from storage.objects import open_store

_ALIVE = {"state": State.LIVE, "dropped_at": None, "expires_at": None, "keep_files": False}


def register(ref: TableRef, key_prefix: str, file: str, location: str) -> LoadedTable:
    text, uuid = read_table_file(file, location, key_prefix, open_store())
    with _placing(LoadedTable(ref, uuid, location, file, text)) as (table, neighbours):
        for row in neighbours.select_for_update():
            is_settled = row.state not in (State.RESERVED, State.PURGING)
            if not (is_settled and row.occupant.yields_to(ref, location, uuid)):
                raise AlreadyExists.at(location)
    return table


def move(old: LoadedTable, ref: TableRef, key_prefix: str, file: str, location: str) -> LoadedTable:
    text, uuid = read_table_file(file, location, key_prefix, open_store())
    if uuid != old.uuid:
        raise BadRequest(_("{file} describes another table").format(file=file))
    with _placing(LoadedTable(ref, uuid, location, file, text)) as (table, neighbours):
        if neighbours.exists():
            raise AlreadyExists.at(location)
        release(old)
        Table.objects.named(ref).filter(state=State.MOVED).delete()  # It is moving back.
    return table


def release(old: LoadedTable) -> None:
    unchanged = Table.objects.filter(
        location=old.location, metadata_location=old.metadata_location, state=State.LIVE
    )
    until = timezone.now() + READABLE_FOR
    if not unchanged.update(state=State.MOVED, expires_at=until, keep_files=True):
        raise CommitConflict(_("Table {ref} changed during the move").format(ref=old.ref))


def undrop(ref: TableRef, uuid: UUID) -> None:
    dropped = Table.objects.named(ref).filter(uuid=uuid, state=State.DROPPED)
    try:
        if not dropped.filter(expires_at__gt=timezone.now()).update(**_ALIVE):
            raise NoSuchTable.to_restore(ref)
    except IntegrityError:
        raise AlreadyExists.named(ref) from None


@contextmanager
def _placing(table: LoadedTable) -> Iterator[tuple[LoadedTable, QuerySet[Table]]]:
    """Yields the rows that overlap the table. Unless the body objects, the table is then live."""
    ref, file, text = table.ref, table.metadata_location, table.metadata_text
    name = {"warehouse_id": ref.warehouse_id, "namespace": list(ref.namespace), "name": ref.name}
    stored = {"metadata_location": file, "metadata_text": text, "metadata_gzip": b""}
    row = name | {"uuid": table.uuid} | stored | _ALIVE
    try:
        with transaction.atomic(using=ALIAS):
            # No constraint can see an overlap, so those who register or move take turns.
            list(Warehouse.objects.filter(pk=ref.warehouse_id).select_for_update(no_key=True))
            yield table, Table.objects.filter(overlapping(table.location))
            Table.objects.update_or_create(location=table.location, defaults=row)
    except IntegrityError:
        raise AlreadyExists.named(ref) from None
