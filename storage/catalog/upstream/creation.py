"""Creates or stages a table in an upstream catalog, in a folder that Carbon asks for."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from uuid import uuid4

from storage.catalog import metadata
from storage.catalog.interface import RESERVED_FOR, Json, LoadedTable, TableChange, TableRef
from storage.catalog.upstream.commits import require_in_place
from storage.catalog.upstream.soft_delete import HoldState
from storage.catalog.upstream.warehouse_tables import WarehouseTables, lies_below
from storage.clock import now_ms
from storage.errors import AlreadyExists, NoSuchTable, NotFound, StorageError, Unsupported
from storage.messages import _
from storage.objects import ObjectStore

_DEFINING = ("schema", "partition-spec", "write-order", "properties")


def create(
    contents: WarehouseTables, store: ObjectStore, ref: TableRef, definition: Json, staged: bool
) -> LoadedTable:
    folder, uuid = store.location(contents.warehouse.key_prefix), uuid4()
    location = f"{folder}{uuid}"
    # Refuses what the built-in catalog would, such as a path outside the table.
    metadata.new_table(definition, uuid=uuid, location=location, now_ms=now_ms())
    contents.require_free(ref, HoldState.STAGED, HoldState.MOVED)
    request = {key: definition[key] for key in _DEFINING if definition.get(key)}
    request |= {"location": location, "stage-create": staged}
    try:
        table = contents.routes.create(ref, request)
    except AlreadyExists:
        with suppress(StorageError):  # The loser of a race may have written its file.
            if contents.routes.load(ref).location != location:
                store.delete_prefix(location)
        raise
    if not lies_below(folder, table.location):
        if not staged:
            contents.routes.forget(ref)
        why = _(
            "The catalog put the table at {location}, which is not below {folder}. Give Carbon "
            "the warehouse's true key prefix"
        )
        raise Unsupported(why.format(location=table.location, folder=folder))
    if staged:
        table = replace(table, metadata_location="")
        contents.holds.open(table, HoldState.STAGED, RESERVED_FOR)
    return table


def commit_staged(contents: WarehouseTables, ref: TableRef, updates: Sequence[Json]) -> LoadedTable:
    staged = (each for each in contents.holds.of(ref, HoldState.STAGED) if not each.expired)
    if (hold := next(staged, None)) is None:
        raise NoSuchTable(_("Table is not staged: {ref}").format(ref=ref))
    whole = metadata.staged_table(updates, uuid=hold.uuid, location=hold.location, now_ms=now_ms())
    require_in_place(whole, hold.location)
    assigned = [
        {"action": "assign-uuid", "uuid": str(hold.uuid)},
        {"action": "set-location", "location": hold.location},
    ]
    creating = TableChange(ref, [{"type": "assert-create"}], [*assigned, *updates])
    try:
        table = contents.routes.commit(creating)
    except NotFound:  # Not every catalog looks for the namespace when a table is staged.
        contents.routes.ensure(ref.namespace)
        table = contents.routes.commit(creating)
    contents.holds.close_if_possible(hold)
    return table
