"""An engine's commit to one or more natives: a sealed transaction on each, all or none."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from uuid import UUID, uuid5

from django.db import DatabaseError, connection, transaction

from governance import locks
from governance.access import audit
from governance.datasets.commits import ALTER, lock_for_write, refresh_table_stats, seal
from governance.datasets.moved_tables import refuse_files_left_behind
from governance.models import Dataset, PendingCommit, Principal, compiled
from governance.refusals import Invalid, MirrorReadOnly
from storage.catalog import Json, LoadedTable, TableChange, TableRef, open_catalog
from storage.errors import CommitUnknown, NoSuchTable, StorageError
from storage.prepared import fetch_row
from storage.tables.table import IcebergTable

MAX_TABLES = 100

# Apart from the lock, so that it sees what the writer before this one left.
_STATE = f"""
    SELECT b.warehouse_id, b.namespace, b.name,
           {compiled.native("d.id")},
           EXISTS (SELECT FROM governance_pendingcommit WHERE dataset_id = d.id),
           EXISTS (SELECT FROM dataset_transactions WHERE id = %(transaction)s)
    FROM datasets d JOIN governance_binding b ON b.dataset_id = d.id
    WHERE d.id = %(dataset)s AND d.status <> 'deleted'
"""
_INTEND = """
    INSERT INTO governance_pendingcommit (id, dataset_id, actor_name, operation, base_location)
    VALUES (%(id)s, %(dataset_id)s, %(actor_name)s, %(operation)s, %(base_location)s)
"""


@dataclass(frozen=True)
class EngineChange:
    """Of the dataset, only the id and the name are read."""

    dataset: Dataset
    requirements: Sequence[Json]
    updates: Sequence[Json]

    @property
    def alterations(self) -> list[str]:
        """Its updates, less those that only write data."""
        added = [u.get("snapshot") for u in self.updates if u.get("action") == "add-snapshot"]
        ids = [snapshot.get("snapshot-id") for snapshot in added if isinstance(snapshot, dict)]
        return [
            str(action)
            for update in self.updates
            if (action := update.get("action")) != "add-snapshot"
            and not (action == "set-snapshot-ref" and update.get("snapshot-id") in ids)
        ]


@transaction.atomic(savepoint=False)
def commit_changes(
    changes: Sequence[EngineChange], *, effect_id: UUID, actor: Principal
) -> list[LoadedTable]:
    """The caller has authorized the actor. An effect that has landed is not applied again."""
    by_id = {change.dataset.id: change for change in changes}
    if not 0 < len(by_id) == len(changes) <= MAX_TABLES:
        raise Invalid(f"A commit names 1 to {MAX_TABLES} tables, each once.")
    catalog = open_catalog()
    # Always in the same order, so that two commits cannot deadlock.
    locked = {
        each: _lock(by_id[each].dataset, uuid5(effect_id, str(each))) for each in sorted(by_id)
    }
    bases = [catalog.load_table(locked[each][0]) for each in by_id]
    if any(landed for _, landed in locked.values()):
        return bases
    for change, base in zip(changes, bases, strict=True):
        refuse_files_left_behind(base, change.updates)

    intents = [
        PendingCommit(
            id=uuid5(effect_id, str(change.dataset.id)),
            dataset_id=change.dataset.id,
            actor_name=actor.name,
            operation=ALTER if change.alterations else "write",
            base_location=base.metadata_location,
        )
        for change, base in zip(changes, bases, strict=True)
        if change.updates
    ]
    for intent in intents:
        fetch_row(_INTEND, vars(intent), using="journal")
        # First, so that an index which refuses the record stops the write.
        dataset = by_id[intent.dataset_id].dataset
        seal(dataset, intent.operation, actor_name=actor.name, transaction_id=intent.id)
    try:
        tables = catalog.commit(
            [
                TableChange(base.ref, change.requirements, change.updates, base)
                for change, base in zip(changes, bases, strict=True)
            ]
        )
    except CommitUnknown:
        raise
    except StorageError:
        with suppress(DatabaseError):  # The sweep finds that it did not land.
            _forget(intents, using="journal")
        raise

    for change, base, table in zip(changes, bases, tables, strict=True):
        if table.metadata_location != base.metadata_location:
            alterations = change.alterations
            refresh_table_stats(
                change.dataset.id, IcebergTable(catalog, table), columns=bool(alterations)
            )
            if alterations:
                file = table.metadata_location
                audit.record("altered", change.dataset, actor=actor, changes=alterations, file=file)
    _forget(intents, using=connection.alias)
    return tables


def _lock(dataset: Dataset, transaction_id: UUID) -> tuple[TableRef, bool]:
    """`lock_for_write` in two short queries. Gives the table, and whether this has landed."""
    ids = {"dataset": dataset.id, "transaction": transaction_id}
    locks.lock_dataset(dataset.id)
    state = fetch_row(_STATE, ids)
    if state is None:
        raise NoSuchTable(f"Table does not exist: {dataset} was just dropped")
    warehouse_id, namespace, name, native, abandoned, landed = state
    if not native:
        raise MirrorReadOnly(f"{dataset} lives in PostgreSQL, so engines may only read it.")
    if abandoned:
        landed = lock_for_write(dataset.id).transactions.filter(id=transaction_id).exists()
    return TableRef(warehouse_id, tuple(namespace), name), landed


def _forget(intents: Sequence[PendingCommit], *, using: str) -> None:
    statement = "DELETE FROM governance_pendingcommit WHERE id = ANY(%(ids)s)"
    fetch_row(statement, {"ids": [intent.id for intent in intents]}, using=using)
