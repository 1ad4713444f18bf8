"""The catalog that Carbon keeps in its own PostgreSQL database."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import starmap
from typing import Any
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from storage.catalog import names
from storage.catalog.builtin import commits, lifecycle, loads, metadata_cache, models, registration
from storage.catalog.builtin.database import ALIAS, reaching_database
from storage.catalog.builtin.models import Grant, State, Table, stored_text
from storage.catalog.interface import (
    RESTORABLE_FOR,
    Catalog,
    DroppedTable,
    Json,
    LoadedTable,
    Occupant,
    TableChange,
    TableRef,
    Unreadable,
    Warehouse,
)
from storage.catalog.names import overlapping
from storage.errors import AlreadyExists, BadRequest, NoSuchTable, NoSuchWarehouse
from storage.messages import _

PAGE_SIZE = 100


class BuiltinCatalog(Catalog):
    lists_every_warehouse = makes_warehouses = joins_transactions = deletes_old_metadata = True

    def __init__(self, identity: str | None) -> None:
        """Sees what the identity is granted. With None it is the administrator, and sees all."""
        self._identity, self.is_admin = identity, identity is None

    @reaching_database()
    def warehouses(self) -> list[Warehouse]:
        return [_warehouse(row) for row in self._visible().order_by("name")]

    @reaching_database()
    def warehouse(self, warehouse_id: UUID) -> Warehouse:
        if row := self._visible().filter(pk=warehouse_id).first():
            return _warehouse(row)
        raise NoSuchWarehouse.named(warehouse_id)

    @reaching_database()
    def create_warehouse(self, name: str, key_prefix: str) -> Warehouse:
        self._require_admin(_("create a warehouse"))
        names.check_name(name, _("A warehouse's name"))
        names.check_prefix(key_prefix)
        with transaction.atomic(using=ALIAS), connections[ALIAS].cursor() as cursor:
            # No constraint can see an overlap, so creators take turns. Readers are not held up.
            cursor.execute("LOCK TABLE catalog_warehouse IN SHARE ROW EXCLUSIVE MODE")
            taken = dict(models.Warehouse.objects.values_list("name", "key_prefix"))
            if name in taken:
                why = _("A warehouse named {name!r} already exists")
                raise AlreadyExists(why.format(name=name))
            for other, theirs in taken.items():
                if theirs.startswith(key_prefix) or key_prefix.startswith(theirs):
                    why = _("The key prefix {prefix!r} overlaps {taken!r} of warehouse {name!r}")
                    raise AlreadyExists(why.format(prefix=key_prefix, taken=theirs, name=other))
            return _warehouse(models.Warehouse.objects.create(name=name, key_prefix=key_prefix))

    @reaching_database()
    def delete_warehouse(self, warehouse_id: UUID) -> None:
        self._require_admin(_("delete a warehouse"))
        name = self.warehouse(warehouse_id).name
        tables = Table.objects.filter(warehouse_id=warehouse_id)
        lifecycle.purge(tables.filter(Q(expires_at__lte=timezone.now()) | Q(state=State.MOVED)))
        with transaction.atomic(using=ALIAS):
            row = models.Warehouse.objects.filter(pk=warehouse_id)
            list(row.select_for_update())  # keeps a table from being created meanwhile
            if count := tables.count():
                why = _("Warehouse {name!r} still holds live or restorable tables: {count}")
                raise BadRequest(why.format(name=name, count=count))
            row.delete()

    @reaching_database()
    def grantees(self, warehouse_id: UUID) -> frozenset[str]:
        self._require_admin(_("read grants"))
        self.warehouse(warehouse_id)
        grants = Grant.objects.filter(warehouse_id=warehouse_id)
        return frozenset(grants.values_list("identity", flat=True))

    @reaching_database()
    def grant(self, warehouse_id: UUID, identity: str) -> None:
        self._check_grant(warehouse_id, identity)
        Grant.objects.get_or_create(warehouse_id=warehouse_id, identity=identity)

    @reaching_database()
    def revoke(self, warehouse_id: UUID, identity: str) -> None:
        self._check_grant(warehouse_id, identity)
        Grant.objects.filter(warehouse_id=warehouse_id, identity=identity).delete()

    def tables(
        self, warehouse_id: UUID, *, unreadable: Unreadable | None = None
    ) -> Iterator[LoadedTable]:
        self.warehouse(warehouse_id)
        rows = _paged(warehouse_id, State.LIVE, "metadata_text", "metadata_gzip")
        return (
            LoadedTable(ref, uuid, location, file, stored_text(*stored))
            for ref, uuid, location, file, *stored in rows
        )

    def dropped_tables(self, warehouse_id: UUID) -> Iterator[DroppedTable]:
        self.warehouse(warehouse_id)
        rows = _paged(warehouse_id, State.DROPPED, "dropped_at", "expires_at")
        return starmap(DroppedTable, rows)

    @reaching_database()
    def occupants(
        self, warehouse_id: UUID, *, near: str | None = None, unreadable: Unreadable | None = None
    ) -> list[Occupant]:
        self.warehouse(warehouse_id)
        rows = Table.objects.filter(warehouse_id=warehouse_id)
        rows = rows.defer("metadata_text", "metadata_gzip")
        return [row.occupant for row in (rows.filter(overlapping(near)) if near else rows)]

    @reaching_database()
    def create_table(self, ref: TableRef, definition: Json) -> LoadedTable:
        return lifecycle.create(ref, self._check(ref).key_prefix, definition)

    @reaching_database()
    def stage_table(self, ref: TableRef, definition: Json) -> LoadedTable:
        staged = lifecycle.stage(ref, self._check(ref).key_prefix, definition)
        return replace(staged, metadata_location="")

    @reaching_database()
    def commit_staged(self, ref: TableRef, updates: Sequence[Json]) -> LoadedTable:
        self._check(ref)
        return lifecycle.commit_staged(ref, updates)

    @reaching_database()
    def register_table(self, ref: TableRef, metadata_location: str, location: str) -> LoadedTable:
        return registration.register(ref, self._check(ref).key_prefix, metadata_location, location)

    @reaching_database()
    def move_table(
        self, table: LoadedTable, ref: TableRef, metadata_location: str, location: str
    ) -> LoadedTable:
        self._require_admin(_("move a table"))
        key_prefix = self._check(ref).key_prefix
        return registration.move(table, ref, key_prefix, metadata_location, location)

    @reaching_database()
    def release_table(self, table: LoadedTable) -> None:
        self._require_admin(_("release a table"))
        registration.release(table)

    @reaching_database()
    def load_table(self, ref: TableRef) -> LoadedTable:
        return self._load(ref, using=ALIAS)

    def load_version(self, ref: TableRef, version: str | None) -> LoadedTable:
        if version is None:
            return self.load_table(ref)
        known, kept = metadata_cache.recall(ref)
        return kept if kept and known == version else self._load(ref, using=DEFAULT_DB_ALIAS)

    def commit(self, changes: Sequence[TableChange]) -> list[LoadedTable]:
        return commits.commit(changes, self.load_table)

    def commit_in_transaction(self, changes: Sequence[TableChange]) -> list[LoadedTable]:
        return commits.commit_in_transaction(changes, self.load_table)

    @reaching_database()
    def drop_table(
        self, ref: TableRef, *, purge: bool, until: datetime | None = None, keep_files: bool = False
    ) -> None:
        self._check(ref)
        named = Table.objects.named(ref)
        if purge:
            found = lifecycle.purge(named.exclude(state=State.DROPPED))
        else:
            now = timezone.now()
            until = until or now + RESTORABLE_FOR
            found = named.filter(state=State.LIVE).update(
                state=State.DROPPED, dropped_at=now, expires_at=until, keep_files=keep_files
            )
        if not found:
            raise NoSuchTable.named(ref)

    @reaching_database()
    def undrop_table(self, ref: TableRef, uuid: UUID) -> None:
        self._check(ref)
        registration.undrop(ref, uuid)

    @reaching_database()
    def purge_expired(self) -> int:
        visible = Table.objects.filter(warehouse__in=self._visible())
        return lifecycle.purge(visible.filter(expires_at__lte=timezone.now()))

    def _load(self, ref: TableRef, *, using: str) -> LoadedTable:
        names.check_ref(ref)
        if table := loads.load(ref, self._identity, using=using):
            return table
        self.warehouse(ref.warehouse_id)
        raise NoSuchTable.named(ref)

    def _check(self, ref: TableRef) -> Warehouse:
        """Refuses a malformed name, and a warehouse that this identity cannot see."""
        names.check_ref(ref)
        return self.warehouse(ref.warehouse_id)

    def _check_grant(self, warehouse_id: UUID, identity: str) -> None:
        self._require_admin(_("change grants"))
        names.check_name(identity, _("An identity"))
        self.warehouse(warehouse_id)

    def _visible(self) -> QuerySet[models.Warehouse]:
        if self._identity is None:
            return models.Warehouse.objects.all()
        return models.Warehouse.objects.filter(grants__identity=self._identity)


def _warehouse(row: models.Warehouse) -> Warehouse:
    return Warehouse(row.id, row.name, row.key_prefix)


def _paged(warehouse_id: UUID, state: State, *more: str) -> Iterator[tuple[Any, ...]]:
    """Reads a page at a time, so no cursor stays open and little metadata is in memory."""
    tables = Table.objects.filter(warehouse_id=warehouse_id, state=state).order_by("pk")
    columns = ("pk", "namespace", "name", "uuid", "location", "metadata_location", *more)
    after = 0
    while True:
        with reaching_database():
            page = list(tables.filter(pk__gt=after).values_list(*columns)[:PAGE_SIZE])
        for __, namespace, name, *rest in page:
            yield TableRef(warehouse_id, tuple(namespace), name), *rest
        if len(page) < PAGE_SIZE:
            return
        after = page[-1][0]
