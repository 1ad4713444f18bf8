"""Puts a live table over files that exist already: register, undrop and move."""

from uuid import UUID

from django.db import IntegrityError, transaction
from django.utils import timezone

from storage.catalog import names
from storage.catalog.builtin.database import ALIAS
from storage.catalog.builtin.models import State, Table, Warehouse
from storage.catalog.files import read_table_file
from storage.catalog.interface import READABLE_FOR, LoadedTable, TableRef
from storage.catalog.names import overlapping
from storage.errors import AlreadyExists, BadRequest, CommitConflict, NoSuchTable
from storage.messages import _
from storage.objects import open_store


def move(old: LoadedTable, ref: TableRef, key_prefix: str, file: str, location: str) -> LoadedTable:
    text, uuid = read_table_file(file, location, key_prefix, open_store())
    if uuid != old.uuid:
        raise BadRequest(_("{file} describes another table").format(file=file))
    try:
        with transaction.atomic(using=ALIAS):
            # No constraint can see an overlap, so this takes turns with those who register.
            list(Warehouse.objects.filter(pk=ref.warehouse_id).select_for_update(no_key=True))
            if Table.objects.filter(overlapping(location)).exists():
                why = _("The location {location} overlaps that of another table")
                raise AlreadyExists(why.format(location=location))
            release(old)
            Table.objects.named(ref).filter(state=State.MOVED).delete()  # It is moving back.
            Table.objects.create(
                warehouse_id=ref.warehouse_id,
                namespace=list(ref.namespace),
                name=ref.name,
                state=State.LIVE,
                uuid=old.uuid,
                location=location,
                metadata_location=file,
                metadata_text=text,
            )
    except IntegrityError:
        why = _("Table already exists: {ref}")
        raise AlreadyExists(why.format(ref=names.dotted(ref))) from None
    return LoadedTable(ref, old.uuid, location, file, text)


def release(old: LoadedTable) -> None:
    unchanged = Table.objects.filter(
        location=old.location, metadata_location=old.metadata_location, state=State.LIVE
    )
    until = timezone.now() + READABLE_FOR
    if not unchanged.update(state=State.MOVED, expires_at=until, keep_files=True):
        why = _("Table {ref} changed during the move")
        raise CommitConflict(why.format(ref=names.dotted(old.ref)))


_ALIVE = {"state": State.LIVE, "dropped_at": None, "expires_at": None, "keep_files": False}


def register(ref: TableRef, key_prefix: str, file: str, location: str) -> LoadedTable:
    text, uuid = read_table_file(file, location, key_prefix, open_store())
    pointer = {"uuid": uuid, "metadata_location": file, "metadata_text": text}
    name = {"warehouse_id": ref.warehouse_id, "namespace": list(ref.namespace), "name": ref.name}
    try:
        with transaction.atomic(using=ALIAS):
            # No constraint can see an overlap, so those who register take turns.
            list(Warehouse.objects.filter(pk=ref.warehouse_id).select_for_update(no_key=True))
            neighbours = Table.objects.filter(overlapping(location))
            if not all(_yields(row, ref, location, uuid) for row in neighbours.select_for_update()):
                why = _("The location {location} overlaps that of another table")
                raise AlreadyExists(why.format(location=location))
            Table.objects.update_or_create(location=location, defaults=name | pointer | _ALIVE)
    except IntegrityError:
        why = _("Table already exists: {ref}")
        raise AlreadyExists(why.format(ref=names.dotted(ref))) from None
    return LoadedTable(ref, uuid, location, file, text)


def undrop(ref: TableRef, uuid: UUID) -> None:
    restorable = Table.objects.named(ref).filter(
        uuid=uuid, state=State.DROPPED, expires_at__gt=timezone.now()
    )
    try:
        found = restorable.update(**_ALIVE)
    except IntegrityError:
        why = _("Table already exists: {ref}")
        raise AlreadyExists(why.format(ref=names.dotted(ref))) from None
    if not found:
        raise NoSuchTable(_("No dropped table {ref} can be restored").format(ref=names.dotted(ref)))


def _yields(row: Table, ref: TableRef, location: str, uuid: UUID) -> bool:
    """A dropped table gives up its own location, a released one comes back to it, and a live one
    takes another of its own files."""
    is_itself = (tuple(row.namespace), row.name, row.uuid) == (ref.namespace, ref.name, uuid)
    return row.location == location and (
        row.state == State.DROPPED
        or (row.state == State.MOVED and row.uuid == uuid)
        or (row.state == State.LIVE and is_itself)
    )
