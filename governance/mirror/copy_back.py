"""Copies a native's table back into PostgreSQL, which makes it a caught-up mirror."""

from uuid import uuid4

from governance.estate import rows
from governance.gate.commits import table_of
from governance.mirror import sync
from governance.mirror.copying import Copied, Method, SyncStopped, has_identity
from governance.mirror.log import window
from governance.models import Dataset, DatasetTransaction, Principal
from governance.models.datasets import DEMOTE
from storage.tables.compare import Tally, digest


def copy_back(dataset: Dataset, *, actor: Principal) -> None:
    """The caller holds the write lock, and has seen that no PostgreSQL row is stranded."""
    table, transaction_id = table_of(dataset), uuid4()
    tally = Tally(table.shape)
    DatasetTransaction.objects.create(
        id=transaction_id,
        dataset=dataset,
        status=DatasetTransaction.Status.COMMITTED,
        committed_at=DatasetTransaction.objects.next_commit_time(dataset.id),
        metadata={"operation": DEMOTE, "actor": actor.name},
    )
    dataset.rows.all().delete()
    count = rows.append(dataset.id, transaction_id, tally.through(table.scan()))
    with rows.reading(dataset.id, table.shape) as written:
        if digest(written, table.shape) != tally.digest:
            raise SyncStopped("The rows read back from PostgreSQL differ from the table's.")
    Dataset.objects.filter(id=dataset.id).update(row_count=count)
    dataset.latest_transaction_id = transaction_id
    copied = Copied(Method.REPLACE, count, table.snapshot_id, has_identity(table))
    sync.record(dataset, [each.id for each in window(dataset)], copied)
