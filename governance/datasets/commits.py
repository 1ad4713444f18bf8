"""Commits to a native's table, by the door, by Carbon itself or by an engine.

Each is recorded as a sealed transaction in the database, whatever crashes. Every commit follows one
protocol:

1. Lock the dataset, and settle whatever an earlier writer left unfinished.
2. Record an intent, a `PendingCommit`, on the `journal` connection, which commits at once.
3. Insert the sealed transaction, so that a database which refuses it stops the write.
4. Commit to the catalog.
5. Update the dataset's statistics and delete the intent, in the same transaction as step 3.

An intent whose dataset is not locked belongs to a writer that died. The next writer, or the sweep,
looks at the table to see whether its commit landed.

Engines enter by `commit_changes`. They need no intent with the built-in catalog, whose pointer
moves in the transaction of step 3. Carbon's own writes always do, to find their data files by.
They call `lock_for_write`, then `sealed_commit`.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from uuid import UUID, uuid4, uuid5

from django.conf import settings
from django.db import DatabaseError, transaction
from psycopg.types.json import Jsonb

from governance import locks
from governance.access import audit
from governance.datasets.columns import redeclared
from governance.datasets.descriptions import follow_comment
from governance.datasets.erased_tables import ERASED_LATELY, refuse_deleted_files
from governance.datasets.hashed_values import NEEDS_ADMITTING, admit_write
from governance.datasets.moved_tables import HAS_MOVED, refuse_files_left_behind
from governance.datasets.policies import track_tag_policies
from governance.datasets.tracked_columns import follow_table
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
    Catalog,
    Json,
    LoadedTable,
    TableChange,
    TableRef,
    open_catalog,
    open_catalog_as_admin,
)
from storage.catalog.builtin.loads import version_sql
from storage.catalog.metadata.commits import in_order
from storage.messages import _
from storage.prepared import fetch_row
from storage.tables.snapshots import WRITE_ID
from storage.tables.table import IcebergTable

logger = logging.getLogger(__name__)


MAX_TABLES = 100
# The snapshot summary property by which a commit is recognised after a crash.
TRANSACTION = "carbon.transaction-id"
# The operations of an engine's commit that changes only data, and of any that changes more.
WRITE, ALTER = "write", "alter"
REDEFINE = "redefine"  # The door replaces a table's rows and columns at once.
COMPACT = "compact"  # Carbon rewrites files, and changes no row.

# Every commit runs these, so they are prepared statements.
_STATE = f"""
    SELECT b.warehouse_id, b.namespace, b.name, {version_sql("b")}, {HAS_MOVED}, {ERASED_LATELY},
           {NEEDS_ADMITTING}, {compiled.native("d.id")},
           EXISTS (SELECT FROM governance_pendingcommit WHERE dataset_id = d.id),
           EXISTS (SELECT FROM dataset_transactions WHERE id = %(transaction)s)
    FROM datasets d JOIN governance_binding b ON b.dataset_id = d.id
    WHERE d.id = %(dataset)s AND d.status <> 'deleted'
"""
_INSERT_INTENT = """
    INSERT INTO governance_pendingcommit (id, dataset_id, actor_name, operation, base_location)
    VALUES (%(id)s, %(dataset)s, %(actor)s, %(operation)s, %(base_location)s)
"""
_DELETE_INTENTS = "DELETE FROM governance_pendingcommit WHERE id = ANY(%(ids)s)"
# Dated as `next_commit_time` says.
_SEAL = """
    INSERT INTO dataset_transactions (id, dataset_id, status, committed_at, metadata)
    VALUES (%(id)s, %(dataset)s, 'committed', greatest(clock_timestamp(), (
        SELECT max(committed_at) + interval '1 microsecond' FROM dataset_transactions
        WHERE dataset_id = %(dataset)s
    )), %(metadata)s)
    RETURNING (SELECT phase FROM governance_installation)
"""
_SET_STATS = "UPDATE datasets SET row_count = %(rows)s, size_bytes = %(size)s WHERE id = %(id)s"


@dataclass
class Commit:
    """One commit to one table. Its id is that of its intent and of its sealed transaction."""

    id: UUID
    dataset: Dataset
    operation: str
    table: IcebergTable
    # Empty if the commit puts `summary` on a snapshot. Otherwise the table's metadata file before
    # the commit, which has landed if the table has another.
    base_location: str

    @property
    def summary(self) -> dict[str, str]:
        return {TRANSACTION: str(self.id), WRITE_ID: str(self.id)}

    def has_landed(self) -> bool:
        if self.base_location:
            return self.table.loaded.metadata_location != self.base_location
        return self.table.find_snapshot(TRANSACTION, str(self.id)) is not None

    def refresh_stats(self) -> None:
        may_change_columns = bool(self.base_location) and self.operation != WRITE
        may_change_columns |= self.operation == REDEFINE
        refresh_table_stats(self.dataset.id, self.table, columns=may_change_columns)


@dataclass(frozen=True)
class EngineChange:
    """The spec's `CommitTableRequest`. Of the dataset, only the id and the name are read."""

    dataset: Dataset
    requirements: Sequence[Json]
    updates: Sequence[Json]


@dataclass(frozen=True)
class _Locked:
    """A native that this transaction alone may write, as it was when the lock was taken."""

    dataset: Dataset
    table: LoadedTable
    has_moved: bool
    erased_lately: bool
    needs_admitting: bool
    commit_id: UUID
    has_landed: bool


def table_of(dataset: Dataset) -> IcebergTable:
    try:
        binding = dataset.binding
    except Binding.DoesNotExist:
        why = _("{dataset} has no Iceberg table. Run a census.")
        raise SubstrateUnavailable(why.format(dataset=dataset)) from None
    return IcebergTable.open(open_catalog(), binding.ref)


# Built once, since building it takes longer than running it.
_WITH_SEAL = Dataset.objects.with_related().with_seal()


def lock_for_write(dataset_id: UUID) -> Dataset:
    """Makes this transaction the dataset's only writer (step 1), and returns it as it then is."""
    locks.lock_dataset(dataset_id)
    _settle_intents(dataset_id)
    return _WITH_SEAL.get(id=dataset_id)


def lock_live(dataset_id: UUID) -> Dataset:
    dataset = lock_for_write(dataset_id)
    if dataset.status == Dataset.Status.DELETED:
        raise NotFound(_("{dataset} was just dropped.").format(dataset=dataset))
    return dataset


@contextmanager
def _committing(
    commits: Sequence[Commit], actor: Principal, *, intents: bool = True
) -> Iterator[None]:
    """Runs steps 2 to 5. The block is step 4, and leaves each `Commit.table` up to date."""
    for commit in commits:
        if commit.operation in (ALTER, REDEFINE):
            track_tag_policies(commit.dataset.id)
        if intents:
            intent = vars(commit) | {"dataset": commit.dataset.id, "actor": actor.name}
            fetch_row(_INSERT_INTENT, intent, using="journal")
        seal(commit.dataset, commit.operation, actor_name=actor.name, transaction_id=commit.id)
    yield
    for commit in commits:
        commit.refresh_stats()
    if intents:
        _delete_intents([commit.id for commit in commits])


@contextmanager
def sealed_commit(
    dataset: Dataset,
    operation: str,
    *,
    transaction_id: UUID,
    adds_snapshot: bool = True,
    actor: Principal,
) -> Iterator[Commit]:
    """Yields the table for one commit of Carbon's own. The caller holds `lock_for_write`.

    One that adds a snapshot must put `Commit.summary` on it.
    """
    table = table_of(dataset)
    base_location = "" if adds_snapshot else table.loaded.metadata_location
    commit = Commit(transaction_id, dataset, operation, table, base_location)
    try:
        with transaction.atomic(), _committing([commit], actor):
            yield commit
            if not adds_snapshot:
                commit.table = table_of(dataset)
    except errors.CommitUnknown:
        raise
    except Exception:
        # The block may have failed before or after its commit. If this fails too, the sweep looks.
        with suppress(DatabaseError, errors.StorageError), transaction.atomic():
            _settle_intents(dataset.id)
        raise


def alter_table(dataset: Dataset | None, change: TableChange, *, actor: Principal) -> None:
    """Commits a change of Carbon's own that adds no snapshot. The caller holds `lock_for_write`."""
    with (
        sealed_commit(dataset, ALTER, transaction_id=uuid4(), adds_snapshot=False, actor=actor)
        if dataset and dataset.native
        else nullcontext()
    ):
        open_catalog_as_admin().commit([change])


@transaction.atomic(savepoint=False)
def commit_changes(
    changes: Sequence[EngineChange], *, effect_id: UUID, actor: Principal
) -> list[LoadedTable]:
    """Commits an engine's changes, all or none. Returns each table once, in their order.

    The caller has authorized the actor. What has landed under `effect_id` is not applied again.
    """
    if not 0 < len(changes) <= MAX_TABLES:
        raise Invalid(_("A commit holds 1 to {limit} changes.").format(limit=MAX_TABLES))
    catalog, datasets = open_catalog(), {change.dataset.id: change.dataset for change in changes}
    by_id = {
        id_: _lock_native(catalog, datasets[id_], effect_id, actor) for id_ in sorted(datasets)
    }
    natives = [by_id[each] for each in datasets]
    if any(native.has_landed for native in natives):
        return [native.table for native in natives]

    requests, commits = [_request(native, changes) for native in natives], {}
    for native, request in zip(natives, requests, strict=True):
        adds = (each.get("action") in ("add-snapshot", "add-schema") for each in request.updates)
        if native.needs_admitting and any(adds):
            admit_write(native.dataset.id, adds_rows=_adds_rows(request), actor=actor)
        if request.updates:
            operation, base = ALTER if _alterations(request) else WRITE, native.table
            table, file = IcebergTable(catalog, base), base.metadata_location
            commits[base.ref] = Commit(native.commit_id, native.dataset, operation, table, file)

    with _committing(list(commits.values()), actor, intents=not catalog.joins_transactions):
        tables = _send(catalog, requests, [native.commit_id for native in natives])
        for request, loaded in zip(requests, tables, strict=True):
            if commit := commits.get(request.ref):
                commit.table = IcebergTable(catalog, loaded)
                if commit.operation == ALTER and commit.has_landed():
                    actions, file = _alterations(request), loaded.metadata_location
                    audit.record("altered", commit.dataset, actor=actor, changes=actions, file=file)
    return tables


def _lock_native(catalog: Catalog, dataset: Dataset, effect_id: UUID, actor: Principal) -> _Locked:
    """Runs step 1 in two short queries."""
    locks.lock_dataset(dataset.id)
    commit_id = uuid5(effect_id, str(dataset.id))
    # A query of its own, so that it sees what the previous writer committed.
    asked = {"dataset": dataset.id, "transaction": commit_id, "identity": settings.CATALOG_IDENTITY}
    state = fetch_row(_STATE, asked | {"actor": actor.id})
    if state is None:
        why = _("Table does not exist: {dataset} was just dropped")
        raise errors.NoSuchTable(why.format(dataset=dataset))
    warehouse_id, namespace, name, version, has_moved, erased = state[:6]
    needs_admitting, native, has_intents, landed = state[6:]
    if not native:
        why = _("{dataset} lives in PostgreSQL, so engines may only read it.")
        raise MirrorReadOnly(why.format(dataset=dataset))
    if has_intents:
        _settle_intents(dataset.id)
        landed = dataset.transactions.filter(id=commit_id).exists()
    table = catalog.load_version(TableRef(warehouse_id, tuple(namespace), name), version)
    return _Locked(dataset, table, has_moved, erased, needs_admitting, commit_id, landed)


def _request(native: _Locked, changes: Sequence[EngineChange]) -> TableChange:
    """Joins those of the changes that name this native."""
    own = (each for each in changes if each.dataset.id == native.dataset.id)
    table = native.table
    request = in_order([TableChange(table.ref, c.requirements, c.updates) for c in own], table)
    if native.has_moved:
        refuse_files_left_behind(table, request.updates)
    if native.erased_lately:
        refuse_deleted_files(table, request.updates)
    return request


def _adds_rows(change: TableChange) -> bool:
    """Whether it adds a snapshot that does more than delete or compact."""
    for update in change.updates:
        match update:
            case {"snapshot": {"summary": {"operation": "delete" | "replace"}}}:
                continue
            case {"action": "add-snapshot"}:
                return True
    return False


def _alterations(change: TableChange) -> list[str]:
    """The actions of its updates, except those that only write data."""
    added = [u.get("snapshot") for u in change.updates if u.get("action") == "add-snapshot"]
    ids = [snapshot.get("snapshot-id") for snapshot in added if isinstance(snapshot, dict)]
    return [
        str(action)
        for update in change.updates
        if (action := update.get("action")) != "add-snapshot"
        and not (action == "set-snapshot-ref" and update.get("snapshot-id") in ids)
    ]


def _send(catalog: Catalog, requests: list[TableChange], ids: list[UUID]) -> list[LoadedTable]:
    """Runs step 4. If the catalog says that nothing landed, it deletes the intents at once."""
    if catalog.joins_transactions:
        return catalog.commit_in_transaction(requests)
    try:
        return catalog.commit(requests)
    except errors.CommitUnknown:
        raise
    except errors.StorageError:
        with suppress(DatabaseError):  # The sweep would find the same.
            _delete_intents(ids, using="journal")
        raise


def seal(dataset: Dataset, operation: str, *, actor_name: str, transaction_id: UUID) -> None:
    """Inserts a committed transaction with the seal, and before P4 its sync row."""
    metadata = Jsonb({"sink": SEAL, "operation": operation, "actor": actor_name})
    row = fetch_row(_SEAL, {"id": transaction_id, "dataset": dataset.id, "metadata": metadata})
    assert row
    if not Phase(row[0]).reached(Phase.P4):
        fabricate_sync(dataset, transaction_id)


def fabricate_sync(dataset: Dataset, transaction_id: UUID) -> None:
    """Writes a native's sync row. Without it, a port under flags would serve PostgreSQL."""
    SyncLog.objects.create(
        dataset=dataset,
        transaction_id=transaction_id,
        status=SyncLog.Status.SUCCEEDED,
        has_identity=True,
        finished_at=Clock(),
    )


def refresh_table_stats(dataset_id: UUID, table: IcebergTable, *, columns: bool) -> None:
    """Copies the table's row count and size to its dataset and, if asked, its columns."""
    rows, size = _as_bigint(lambda: table.row_count), _as_bigint(lambda: table.size_bytes)
    fetch_row(_SET_STATS, {"id": dataset_id, "rows": rows, "size": size})
    if columns:
        dataset, metadata = Dataset.objects.get(id=dataset_id), table.loaded.metadata
        follow_table(dataset, metadata)
        follow_comment(dataset, metadata)
        Dataset.objects.filter(id=dataset_id).update(shape=redeclared(dataset, metadata))


def _as_bigint(read: Callable[[], int | None]) -> int | None:
    """Reads a figure of an engine's summary, or None if no column could hold it."""
    with suppress(ValueError):
        if (number := read()) is not None and number < 1 << 63:
            return number
    return None


def sweep_commits() -> None:
    for dataset_id in set(PendingCommit.objects.values_list("dataset", flat=True)):
        try:
            with transaction.atomic():
                if locks.lock_dataset(dataset_id, wait=False):
                    _settle_intents(dataset_id)
        except errors.StorageError as error:
            logger.warning("An abandoned commit to %s is not settled yet: %s", dataset_id, error)


def _settle_intents(dataset_id: UUID) -> None:
    """Records each abandoned commit that landed, and deletes the files of each that did not.

    After a restore the files stay for an owner to purge: the write may have been acknowledged.
    """
    for intent in PendingCommit.objects.filter(dataset=dataset_id):
        dataset, actor_name = Dataset.objects.with_related().get(id=dataset_id), intent.actor_name
        with suppress(errors.NotFound):
            table = table_of(dataset)
            commit = Commit(intent.id, dataset, intent.operation, table, intent.base_location)
            if commit.has_landed():
                seal(dataset, commit.operation, actor_name=actor_name, transaction_id=commit.id)
                commit.refresh_stats()
                for writer in Principal.objects.filter(name=actor_name):
                    admit_write(dataset_id, adds_rows=False, actor=writer)
                if commit.operation == ALTER:
                    audit.record("altered", dataset, actor=Principal.system(), by=actor_name)
                _delete_intents([commit.id])
                continue
            if not Restore.objects.may_hide_outcome(intent.started_at):
                table.discard_write(commit.id)
        # At once, not with this transaction: a retry under the same id may follow within it.
        _delete_intents([intent.id], using="journal")


def _delete_intents(ids: list[UUID], *, using: str = "default") -> None:
    fetch_row(_DELETE_INTENTS, {"ids": ids}, using=using)
