"""Moving a table to a copy of its files, by compare-and-swap."""

from django.db import IntegrityError, transaction
from django.utils import timezone

from storage.catalog import names
from storage.catalog.builtin.database import ALIAS
from storage.catalog.builtin.models import State, Table, Warehouse
from storage.catalog.files import read_table_file
from storage.catalog.interface import READABLE_FOR, LoadedTable, TableRef
from storage.catalog.overlap import overlapping
from storage.errors import AlreadyExists, BadRequest, CommitConflict
from storage.objects import open_store


def move(old: LoadedTable, ref: TableRef, key_prefix: str, file: str, location: str) -> LoadedTable:
    text, uuid = read_table_file(file, location, key_prefix, open_store())
    if uuid != old.uuid:
        raise BadRequest(f"{file} describes another table")
    try:
        with transaction.atomic(using=ALIAS):
            # No constraint can see an overlap, so this takes turns with those who register.
            list(Warehouse.objects.filter(pk=ref.warehouse_id).select_for_update(no_key=True))
            if Table.objects.filter(overlapping(location)).exists():
                raise AlreadyExists(f"The location {location} overlaps that of another table")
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
        raise AlreadyExists(f"Table already exists: {names.dotted(ref)}") from None
    return LoadedTable(ref, old.uuid, location, file, text)


def release(old: LoadedTable) -> None:
    unchanged = Table.objects.filter(
        location=old.location, metadata_location=old.metadata_location, state=State.LIVE
    )
    until = timezone.now() + READABLE_FOR
    if not unchanged.update(state=State.MOVED, expires_at=until, keep_files=True):
        raise CommitConflict(f"Table {names.dotted(old.ref)} changed during the move")
