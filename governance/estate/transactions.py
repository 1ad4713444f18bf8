"""Records a write to a dataset's PostgreSQL rows in `dataset_transactions`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import UUID

from governance.models import Dataset, DatasetTransaction

Status = DatasetTransaction.Status


@contextmanager
def recording(
    dataset: Dataset, transaction_id: UUID, metadata: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Opens the transaction before the body runs, and commits it with the yielded metadata.

    An application's `dataset_rows` may have a foreign key to it. The caller is in `atomic`.
    """
    DatasetTransaction.objects.create(
        id=transaction_id, dataset=dataset, status=Status.OPEN, metadata=metadata
    )
    yield metadata
    DatasetTransaction.objects.filter(id=transaction_id).update(
        status=Status.COMMITTED,
        committed_at=DatasetTransaction.objects.next_commit_time(dataset.id),
        metadata=metadata,
    )
