"""Commits to tables: writes new metadata files, then moves the pointers by compare-and-swap."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from uuid import uuid4

from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections, transaction

from storage.catalog import metadata
from storage.catalog.builtin import metadata_cache
from storage.catalog.builtin.database import ALIAS, reaching_database
from storage.catalog.builtin.models import Table, stored_text
from storage.catalog.interface import LoadedTable, TableChange, TableRef
from storage.catalog.metadata.commits import apply_change
from storage.errors import BadRequest, CommitConflict, CommitUnknown, StorageError, Unavailable
from storage.messages import _
from storage.objects import contains, open_store
from storage.objects.store import delete_quietly
from storage.prepared import fetch_row

_SWAP = f"""
    UPDATE catalog_table
    SET metadata_location = %(file)s, metadata_text = %(text)s, metadata_gzip = %(gzip)s
    WHERE location = %(location)s AND metadata_location = %(base)s AND state = 'live'
    RETURNING {metadata_cache.VERSION}, (extract(epoch FROM created_at) * 1000)::bigint
"""

Load = Callable[[TableRef], LoadedTable]


class _LostRace(CommitConflict):
    pass


@dataclass(frozen=True)
class _Move:
    old: LoadedTable
    new: LoadedTable
    gzipped: bytes = b""

    @property
    def stored(self) -> dict[str, object]:
        text = "" if self.gzipped else self.new.metadata_text
        return {"file": self.new.metadata_location, "text": text, "gzip": self.gzipped}

    def expired_files(self, since_ms: int) -> list[str]:
        if self.new is self.old:
            return []
        files = metadata.expired_files(self.old.metadata, self.new.metadata, since_ms=since_ms)
        return [file for file in files if contains(self.old.location, file)]


def commit(changes: Sequence[TableChange], load: Load) -> list[LoadedTable]:
    if len({change.ref for change in changes}) < len(changes):
        raise BadRequest(_("A commit may name each table only once"))
    try:
        return _Attempt(changes, load).run(queue=False)
    except _LostRace:
        # A second race could be lost too. Waiting for the rows lets every writer have its turn.
        return _Attempt(changes, load).run(queue=True)


def commit_in_transaction(changes: Sequence[TableChange], load: Load) -> list[LoadedTable]:
    assert connections[DEFAULT_DB_ALIAS].in_atomic_block
    return _Attempt(changes, load).run_in_transaction()


class _Attempt:
    def __init__(self, changes: Sequence[TableChange], load: Load) -> None:
        self.changes, self.load = changes, load
        self.moves: list[_Move] = []
        self.written: list[str] = []
        self.expired: list[str] = []
        self.commit_sent = False

    def run(self, *, queue: bool) -> list[LoadedTable]:
        try:
            with reaching_database():
                self._write_and_swap(queue=queue)
        except StorageError:
            if not (self.commit_sent and self._landed()):
                delete_quietly(self.written)
                raise
        delete_quietly(self.expired)
        return [move.new for move in self.moves]

    def run_in_transaction(self) -> list[LoadedTable]:
        try:
            self._write(self._bases())
            self._swap(using=DEFAULT_DB_ALIAS)
        except (StorageError, DatabaseError):  # The transaction will never commit.
            delete_quietly(self.written)
            raise
        transaction.on_commit(lambda: delete_quietly(self.expired))
        return [move.new for move in self.moves]

    def _bases(self) -> list[LoadedTable]:
        return [change.base or self.load(change.ref) for change in self.changes]

    def _write_and_swap(self, *, queue: bool) -> None:
        if not queue:
            self._write(self._bases())
            if not self.written and len(self.moves) < 2:
                return
        with transaction.atomic(using=ALIAS):
            if queue:
                _lock([self.load(change.ref) for change in self.changes])
                self._write([self.load(change.ref) for change in self.changes])
            elif len(self.moves) > 1:
                _lock([move.old for move in self.moves])
            self._swap(using=ALIAS)
            self.commit_sent = bool(self.written)

    def _write(self, tables: Sequence[LoadedTable]) -> None:
        # Every change is checked before the first file is written.
        self.moves = list(map(_plan, self.changes, tables))
        for move in self.moves:
            if move.new is not move.old:
                file = move.new.metadata_location
                self.written.append(file)  # a write that timed out may still have happened
                open_store().put(file, move.gzipped or move.new.metadata_text.encode())

    def _swap(self, *, using: str) -> None:
        # An unchanged table is swapped too: its requirements must hold at this moment.
        for move in self.moves:
            old = {"location": move.old.location, "base": move.old.metadata_location}
            swapped = fetch_row(_SWAP, old | move.stored, using=using)
            if not swapped:
                why = _("Table {name} changed during the commit")
                raise _LostRace(why.format(name=move.old.ref.name))
            version, created_ms = swapped
            metadata_cache.remember(version, move.new)
            self.expired += move.expired_files(created_ms)

    def _landed(self) -> bool:
        """Whether the pointers moved, after the answer to COMMIT was lost."""
        move = next(move for move in self.moves if move.new is not move.old)
        with suppress(Unavailable), reaching_database(), transaction.atomic(using=ALIAS):
            with connections[ALIAS].cursor() as cursor:
                cursor.execute("SET LOCAL lock_timeout = '5s'")
            # The lock waits for the lost transaction to end, one way or the other.
            row = Table.objects.select_for_update().filter(location=move.old.location).first()
            if row and (text := stored_text(row.metadata_text, row.metadata_gzip)):
                document = metadata.parse(text)
                history = metadata.file_history(document, row.metadata_location)
                if move.new.metadata_location in history:
                    return True
                if move.old.metadata_location in history:
                    return False
        why = _(
            "The catalog's database failed during the commit, which may have landed: load the "
            "table to find out"
        )
        raise CommitUnknown(why)


def _plan(change: TableChange, old: LoadedTable) -> _Move:
    document = apply_change(change, old)
    if document is None:
        return _Move(old, old)
    file = metadata.next_file(document, old.metadata_location, uuid4())
    is_gzipped = metadata.names_gzip(file)
    text, gzipped = metadata.pack(document) if is_gzipped else (metadata.dump(document), b"")
    new = replace(old, metadata_location=file, metadata_text=text)
    vars(new)["metadata"] = document  # fills the cache, so that nobody parses the text again
    return _Move(old, new, gzipped)


def _lock(tables: Sequence[LoadedTable]) -> None:
    # Always in the same order, so that two commits cannot deadlock.
    rows = Table.objects.filter(location__in=[table.location for table in tables])
    list(rows.order_by("pk").select_for_update().values_list("pk"))
