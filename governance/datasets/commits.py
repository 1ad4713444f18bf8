"""Every commit to a native is a sealed transaction in the index, whatever crashes in between."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from uuid import UUID, uuid4, uuid5

from django.db import DatabaseError, connection, transaction
from psycopg.types.json import Jsonb

from governance import locks
from governance.access import audit
from governance.datasets.columns import redeclared
from governance.datasets.moved_tables import refuse_files_left_behind
from governance.models import (
    SEAL,
    Binding,
    Clock,
    Dataset,
    PendingCommit,
    Phase,
    Principal,
    Restore,
    SyncLog,
    compiled,
)
from governance.refusals import Invalid, MirrorReadOnly, NotFound, SubstrateUnavailable
from storage import errors
from storage.catalog import (
    Json,
    LoadedTable,
    TableChange,
    TableRef,
    open_catalog,
    open_catalog_as_admin,
)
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


logger = logging.getLogger(__name__)

# The snapshot summary property by which a commit is recognised after a crash.
TRANSACTION = "carbon.transaction-id"
# The operation of a commit that changes more than data.
ALTER = "alter"

# Dated as `next_commit_time` says.
_SEAL = """
    INSERT INTO dataset_transactions (id, dataset_id, status, committed_at, metadata)
    VALUES (%(id)s, %(dataset)s, 'committed', greatest(clock_timestamp(), (
        SELECT max(committed_at) + interval '1 microsecond' FROM dataset_transactions
        WHERE dataset_id = %(dataset)s
    )), %(metadata)s)
    RETURNING (SELECT phase FROM governance_installation)
"""
_MEASURE = "UPDATE datasets SET row_count = %(rows)s, size_bytes = %(size)s WHERE id = %(id)s"


@dataclass(frozen=True)
class Commit:
    id: UUID
    table: IcebergTable

    @property
    def summary(self) -> dict[str, str]:
        return {TRANSACTION: str(self.id)}


def table_of(dataset: Dataset) -> IcebergTable:
    try:
        binding = dataset.binding
    except Binding.DoesNotExist:
        raise SubstrateUnavailable(f"{dataset} has no Iceberg table. Run a census.") from None
    return IcebergTable.open(open_catalog(), binding.ref)


def lock_for_write(dataset_id: UUID) -> Dataset:
    """Makes this transaction the dataset's only writer, and returns it as it then stands."""
    locks.lock_dataset(dataset_id)
    for abandoned in PendingCommit.objects.filter(dataset=dataset_id):
        _settle(abandoned)
    return Dataset.objects.with_related().with_seal().get(id=dataset_id)


@contextmanager
def sealed_commit(
    dataset: Dataset, operation: str, *, transaction_id: UUID, tagged: bool = True, actor: Principal
) -> Iterator[Commit]:
    """Yields the table for one commit. The caller holds `lock_for_write`.

    A commit that cannot put `Commit.summary` on a snapshot is not `tagged`, and is recognised
    by the pointer having moved.
    """
    table = table_of(dataset)
    intent = PendingCommit(
        id=transaction_id,
        dataset_id=dataset.id,
        actor_name=actor.name,
        operation=operation,
        base_location="" if tagged else table.loaded.metadata_location,
    )
    intent.save(using="journal", force_insert=True)
    try:
        with transaction.atomic():
            # First, so that an index which refuses the record stops the write.
            seal(dataset, operation, actor_name=actor.name, transaction_id=transaction_id)
            yield Commit(transaction_id, table)
            refresh_table_stats(
                dataset.id, table if tagged else table_of(dataset), columns=not tagged
            )
            PendingCommit.objects.filter(id=intent.id).delete()
    except CommitUnknown:
        raise
    except Exception:
        with suppress(DatabaseError, StorageError), transaction.atomic():  # The sweep tries again.
            _settle(intent)
        raise


def alter_table(dataset: Dataset | None, change: TableChange, *, actor: Principal) -> None:
    """Commits a change of Carbon's own that adds no snapshot. The caller holds `lock_for_write`."""
    with ExitStack() as sealed:
        if dataset and dataset.native:
            sealed.enter_context(
                sealed_commit(dataset, ALTER, transaction_id=uuid4(), tagged=False, actor=actor)
            )
        open_catalog_as_admin().commit([change])


def seal(dataset: Dataset, operation: str, *, actor_name: str, transaction_id: UUID) -> None:
    metadata = Jsonb({"sink": SEAL, "operation": operation, "actor": actor_name})
    row = fetch_row(_SEAL, {"id": transaction_id, "dataset": dataset.id, "metadata": metadata})
    assert row
    if not Phase(row[0]).reached(Phase.P4):
        fabricate_sync(dataset, transaction_id)


def fabricate_sync(dataset: Dataset, transaction_id: UUID) -> None:
    """Ports under flags still ask the oracle, and would serve PostgreSQL without this row."""
    SyncLog.objects.create(
        dataset=dataset,
        transaction_id=transaction_id,
        status=SyncLog.Status.SUCCEEDED,
        has_identity=True,
        finished_at=Clock(),
    )


def refresh_table_stats(dataset_id: UUID, table: IcebergTable, *, columns: bool) -> None:
    """Makes the index say what the table says of its size and, if asked, of its columns."""
    rows, size = _figure(lambda: table.row_count), _figure(lambda: table.size_bytes)
    fetch_row(_MEASURE, {"id": dataset_id, "rows": rows, "size": size})
    if columns:
        shape = redeclared(Dataset.objects.get(id=dataset_id), table.loaded.metadata)
        Dataset.objects.filter(id=dataset_id).update(shape=shape)


def sweep_commits() -> None:
    for dataset_id in set(PendingCommit.objects.values_list("dataset", flat=True)):
        try:
            with transaction.atomic():
                if locks.lock_dataset(dataset_id, wait=False):
                    lock_for_write(dataset_id)
        except StorageError as error:
            logger.warning("An abandoned commit to %s is not settled yet: %s", dataset_id, error)


def _settle(intent: PendingCommit) -> None:
    """Records the commit if it landed, and otherwise removes its files.

    After a restore they stay for an owner to purge: the write may have been acknowledged.
    """
    dataset = Dataset.objects.with_related().get(id=intent.dataset_id)
    with suppress(errors.NotFound):
        table = table_of(dataset)
        if _landed(intent, table):
            seal(dataset, intent.operation, actor_name=intent.actor_name, transaction_id=intent.id)
            refresh_table_stats(dataset.id, table, columns=intent.operation == ALTER)
            if intent.operation == ALTER:
                audit.record("altered", dataset, actor=Principal.system(), by=intent.actor_name)
            PendingCommit.objects.filter(id=intent.id).delete()
            return
        if not Restore.objects.may_hide_outcome(intent.started_at):
            table.discard_write(intent.id)
    # At once, not with this transaction: a retry under the same id may follow within it.
    PendingCommit.objects.using("journal").filter(id=intent.id).delete()


def _landed(intent: PendingCommit, table: IcebergTable) -> bool:
    if intent.base_location:
        return table.loaded.metadata_location != intent.base_location
    return table.find_snapshot(TRANSACTION, str(intent.id)) is not None


def _figure(read: Callable[[], int | None]) -> int | None:
    """An engine's summary may claim any number. One that no column can hold is unknown."""
    with suppress(ValueError):
        if (figure := read()) is not None and figure < 1 << 63:
            return figure
    return None


def lock_live(dataset_id: UUID) -> Dataset:
    dataset = lock_for_write(dataset_id)
    if dataset.status == Dataset.Status.DELETED:
        raise NotFound(f"{dataset} was just dropped.")
    return dataset
