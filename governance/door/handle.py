"""A dataset as one caller holds it, through one port."""

from dataclasses import dataclass
from functools import cached_property
from uuid import UUID, uuid4

import pyarrow as pa

from governance.access.privileges import require, visible_dataset
from governance.door import writes
from governance.door.facts import route_for
from governance.door.routing import Route
from governance.door.writes import Written
from governance.estate import rows
from governance.gate.commits import table_of
from governance.models import Dataset, Principal, Privilege, Substrate
from governance.refusals import NoRows, SubstrateUnavailable
from storage.errors import StorageError
from storage.tables.shape import Shape

WHY_NO_ROWS: dict[str, str] = {
    Dataset.Kind.VIEW: "is a view, and stores no rows. Read its sources.",
    Dataset.Kind.VOLUME: "is a volume, and holds files.",
    Substrate.SUPABASE_STORAGE: "lives in supabase_storage, which Carbon lists but never reads.",
}


@dataclass(frozen=True)
class Page:
    rows: pa.Table
    more: bool
    served_from: Substrate
    warning: str | None


def open_dataset(dataset_id: UUID, *, port: str | None = None, actor: Principal) -> "Handle":
    dataset = visible_dataset(actor, dataset_id)
    if why := WHY_NO_ROWS.get(dataset.kind) or WHY_NO_ROWS.get(dataset.storage_backend):
        raise NoRows(f"{dataset} {why}")
    return Handle(dataset, port, actor)


@dataclass(frozen=True)
class Handle:
    dataset: Dataset
    port: str | None
    actor: Principal

    @cached_property
    def route(self) -> Route:
        return route_for(self.dataset, self.port)

    def read(self, *, limit: int, offset: int = 0) -> Page:
        require(self.actor, Privilege.TABLE_READ_DATA, self.dataset)
        if self.route.substrate == Substrate.ICEBERG:
            try:
                found = _head(table_of(self.dataset).scan(offset=offset), limit + 1)
                return Page(found[:limit], len(found) > limit, Substrate.ICEBERG, None)
            except (StorageError, SubstrateUnavailable):
                if not self.route.falls_back:
                    raise
        shape = Shape.from_json(self.dataset.shape)
        with rows.reading(self.dataset.id, shape, offset=offset, limit=limit + 1) as reader:
            found = reader.read_all()
        warning = "exposed" if self.route.native else None
        return Page(found[:limit], len(found) > limit, Substrate.POSTGRES, warning)

    def append(self, source: writes.Source, *, transaction_id: UUID | None = None) -> Written:
        require(self.actor, Privilege.TABLE_WRITE_DATA, self.dataset)
        return writes.append(
            self.dataset.id, source, transaction_id=transaction_id or uuid4(), actor=self.actor
        )


def _head(reader: pa.RecordBatchReader, count: int) -> pa.Table:
    batches, seen = [], 0
    with reader:
        for batch in reader:
            batches.append(batch)
            if (seen := seen + batch.num_rows) >= count:
                break
    return pa.Table.from_batches(batches, reader.schema)[:count]
