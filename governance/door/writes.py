"""Writes go to the side on which the dataset lives, under its lock."""

from collections.abc import Callable
from dataclasses import dataclass
from uuid import UUID

import pyarrow as pa
from django.db import transaction
from django.db.models import F

from governance.estate import rows
from governance.gate.commits import lock_for_write, sealed_commit
from governance.models import Clock, Dataset, DatasetTransaction, Principal, Substrate
from storage.tables.shape import Shape

# Rows are read against the columns that the dataset has once it is locked.
Source = Callable[[Shape], pa.RecordBatchReader]


@dataclass(frozen=True)
class Written:
    transaction_id: UUID
    substrate: Substrate
    rows: int | None  # None: an earlier attempt wrote them.


@transaction.atomic
def append(dataset_id: UUID, source: Source, *, transaction_id: UUID, actor: Principal) -> Written:
    """A transaction id that has committed already is not written again."""
    dataset = lock_for_write(dataset_id)
    substrate = Substrate.ICEBERG if dataset.native else Substrate.POSTGRES
    if dataset.transactions.filter(id=transaction_id).exists():
        return Written(transaction_id, substrate, None)
    if dataset.native:
        with sealed_commit(dataset, "append", transaction_id=transaction_id, actor=actor) as commit:
            count = commit.table.append(
                source(commit.table.shape), commit.summary, write_id=commit.id
            )
    else:
        count = rows.append(dataset.id, transaction_id, source(Shape.from_json(dataset.shape)))
        DatasetTransaction.objects.create(
            id=transaction_id,
            dataset=dataset,
            status=DatasetTransaction.Status.COMMITTED,
            committed_at=Clock(),
            metadata={"operation": "append", "actor": actor.name},
        )
        Dataset.objects.filter(id=dataset.id).update(row_count=F("row_count") + count)
    return Written(transaction_id, substrate, count)
