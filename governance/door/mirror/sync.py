"""Queues and runs the syncs that keep an Iceberg copy up to date, and writes the sync log.

An entry succeeds only once the copy has been read back. Another application may write the log too.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from uuid import UUID, uuid5

from django.db import connection, transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from governance import jobs, locks
from governance.door.mirror.copy_to_iceberg import Copied, SyncStopped, copy
from governance.gate.new_tables import create_mirror_table
from governance.models import (
    Clock,
    Dataset,
    DatasetTransaction,
    DeletedKey,
    EstateMessage,
    Mirror,
    SyncLog,
    SyncRequest,
)
from governance.refusals import Refusal, is_outage
from storage.errors import BadRequest, CommitConflict, CommitUnknown, StorageError, Unavailable
from storage.messages import _

logger = logging.getLogger(__name__)

Status = SyncLog.Status
MAX_PAUSE = timedelta(minutes=5)


def request_sync(dataset: Dataset) -> None:
    """Queues a sync. Call it in the write's transaction, so that both commit or neither does."""
    _open_entry(dataset)
    SyncRequest.objects.bulk_create(
        [SyncRequest(dataset=dataset)],
        update_conflicts=True,
        unique_fields=["dataset"],
        update_fields=["requested_at", "failures"],
    )
    # It keeps its place in the line, and ends a pause.
    SyncRequest.objects.filter(dataset=dataset, not_before__gt=Clock()).update(not_before=Clock())
    jobs.enqueue_once("sync_mirrors", dataset.workspace_id)


def sync_now(dataset: Dataset, *, recopy: bool = False, approved: str | None = None) -> None:
    """Syncs at once, for a decision that must know how it ended. An outage is raised as it is."""
    with locks.session_lock(locks.Lock.SYNC, dataset.id, wait=True):
        try:
            sync(dataset.id, recopy=recopy, approved=approved)
        except (SyncStopped, Refusal, StorageError) as error:
            if is_outage(error):
                raise
            with transaction.atomic():
                _open_entry(dataset)
                _fail_entries(dataset.id, str(error))
            raise SyncStopped(str(error)) from None


def run_requested(dataset_id: UUID) -> bool:
    """Runs a queued sync, and returns whether it did. A write meanwhile renews the request."""
    requests = SyncRequest.objects.filter(dataset=dataset_id)
    with locks.session_lock(locks.Lock.SYNC, dataset_id) as ours:
        if not (ours and (request := requests.first())):
            return False
        # To the back of the line first, so that a sync that kills its worker holds up no other.
        requests.update(not_before=Clock())
        try:
            sync(dataset_id, recopy=request.recopy_asked_at is not None)
        except (Unavailable, CommitConflict, CommitUnknown) as error:
            logger.warning("The sync of %s will be tried again: %s", dataset_id, error)
            pause = min(timedelta(seconds=2 ** min(request.failures, 10)), MAX_PAUSE)
            requests.update(failures=request.failures + 1, not_before=timezone.now() + pause)
            return True
        except (SyncStopped, Refusal, StorageError) as error:
            _fail_entries(dataset_id, str(error))
        requests.filter(recopy_asked_at=request.recopy_asked_at).update(recopy_asked_at=None)
        requests.filter(requested_at=request.requested_at).delete()
    return True


def sync(dataset_id: UUID, *, recopy: bool = False, approved: str | None = None) -> None:
    """Copies what is new to the table, without holding writers up. The caller holds `Lock.SYNC`.

    `recopy` copies every row, whatever the log says has been copied. Rows that exist only in
    Iceberg stop it, unless they are the loss that an owner `approved`.
    """
    tables = Dataset.objects.tables().with_related().with_seal().filter(id=dataset_id)
    dataset = tables.first()
    if dataset is None or dataset.native:
        return
    if why := obstacle(dataset):
        raise SyncStopped(why)
    if not hasattr(dataset, "binding"):
        create_mirror_table(dataset)
    with _consistent_reads():
        dataset = tables.get()
        window = uncopied_transactions(dataset)
        try:
            copied = copy(dataset, window, everything=recopy, approved=approved)
        except BadRequest as error:
            why = _("The table cannot take the dataset's columns: {error}")
            raise SyncStopped(why.format(error=error)) from None
    if copied:
        record(dataset, [each.id for each in window], copied)


def obstacle(dataset: Dataset) -> str | None:
    # One query: between two, a write could add an entry that would pass for another writer's.
    pending = dataset.syncs.filter(status=Status.PENDING).values_list("id", "transaction")
    if any(id_ != entry_id(transaction_id) for id_, transaction_id in pending):
        return _("Another writer has a sync pending. If it is dead, propose close-sync.")
    return None


@transaction.atomic
def record(dataset: Dataset, transaction_ids: list[UUID], copied: Copied) -> None:
    """Logs a verified copy. The dataset was loaded, `with_seal`, when its rows were read."""
    latest = [dataset.latest_transaction_id] if dataset.latest_transaction_id else []
    _succeed_entries(dataset, {*transaction_ids, *latest}, has_identity=copied.has_identity)
    DeletedKey.objects.filter(dataset=dataset, transaction_id__in=transaction_ids).delete()
    Mirror.objects.update_or_create(
        dataset=dataset,
        defaults={
            "snapshot_id": copied.snapshot_id,
            "method": copied.method,
            "rows_copied": copied.rows,
            "synced_at": timezone.now(),
        },
    )


def withdraw_copy(dataset: Dataset, why: str) -> None:
    """Fails Carbon's entry for the latest transaction. Load the dataset `with_seal`."""
    if latest := dataset.latest_transaction_id:
        SyncLog.objects.filter(id=entry_id(latest)).update(status=Status.FAILED, error=why)
        EstateMessage.keep(why)


@contextmanager
def _consistent_reads() -> Iterator[None]:
    """Reads transactions and rows from one snapshot. A caller's transaction has the write lock."""
    nested = connection.in_atomic_block
    with transaction.atomic():
        if not nested:
            with connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        yield


def entry_id(transaction_id: UUID) -> UUID:
    """Derives the id of Carbon's entry, since the log has no column for who wrote one."""
    return uuid5(transaction_id, "carbon")


def uncopied_transactions(dataset: Dataset) -> list[DatasetTransaction]:
    """Lists the committed transactions that no sync has copied, however late they committed."""
    copied = SyncLog.objects.filter(transaction=OuterRef("pk"), status=Status.SUCCEEDED)
    committed = dataset.transactions.filter(status=DatasetTransaction.Status.COMMITTED)
    return list(committed.exclude(Exists(copied)).order_by("committed_at", "id"))


def _open_entry(dataset: Dataset) -> None:
    """Marks the latest transaction as pending, unless Carbon has copied it."""
    if latest := dataset.transactions.committed().values_list("id", flat=True).first():
        entry = SyncLog.objects.filter(id=entry_id(latest))
        entry.filter(status=Status.FAILED).delete()
        if not entry.exists():
            dataset.syncs.create(id=entry_id(latest), transaction_id=latest, status=Status.PENDING)


def _succeed_entries(dataset: Dataset, transactions: Iterable[UUID], *, has_identity: bool) -> None:
    outcome = {"status": Status.SUCCEEDED, "has_identity": has_identity, "finished_at": Clock()}
    wanted = {entry_id(each): each for each in transactions}
    # Not an upsert, which a view over an owner's table may not allow.
    present = SyncLog.objects.filter(id__in=wanted)
    present.update(error=None, **outcome)
    absent = wanted.keys() - set(present.values_list("id", flat=True))
    SyncLog.objects.bulk_create(
        SyncLog(id=each, dataset=dataset, transaction_id=wanted[each], **outcome) for each in absent
    )


def _fail_entries(dataset_id: UUID, error: str) -> None:
    pending = SyncLog.objects.filter(dataset=dataset_id, status=Status.PENDING)
    own = pending.filter(id__in=_carbon_entry_ids(pending))
    own.update(status=Status.FAILED, error=error, finished_at=Clock())
    EstateMessage.keep(error)


def _carbon_entry_ids(entries: QuerySet[SyncLog]) -> list[UUID]:
    return [entry_id(each) for each in entries.values_list("transaction", flat=True)]
