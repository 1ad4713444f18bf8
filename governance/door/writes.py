"""Writes rows under the dataset's lock: to Iceberg for a native, and otherwise to PostgreSQL."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal
from uuid import UUID

from django.db import transaction
from django.db.models import F

from governance.datasets.commits import lock_live, sealed_commit, table_of
from governance.door import routing, routing_facts
from governance.door.mirror.column_mapping import native_shape, synced_shape
from governance.door.mirror.sync import request_sync
from governance.door.native_writes import NativeWriter, Source
from governance.door.reads import shape_of
from governance.estate import rows
from governance.estate.attach.ports import is_write_port
from governance.estate.changes import Changed, RowWriter, recording
from governance.models import Dataset, Principal, Substrate, WriteFlag, WriteMode
from governance.refusals import Invalid, PromotionRequired
from storage.catalog import Json
from storage.errors import BadRequest
from storage.messages import _
from storage.rows.key_set import key_shape
from storage.rows.shape import Shape


@dataclass(frozen=True)
class Written:
    transaction_id: UUID
    substrate: Substrate
    rows: int | None  # None: an earlier attempt wrote them.


@dataclass(frozen=True)
class WriteOperation:
    """A write's name, and how to make it on each substrate."""

    name: str
    in_iceberg: Callable[[NativeWriter], int]
    in_postgres: Callable[[RowWriter], Changed]


@transaction.atomic
def write(
    dataset_id: UUID,
    operation: WriteOperation,
    *,
    port: str | None = None,
    transaction_id: UUID,
    actor: Principal,
) -> Written:
    """Makes the write once: a transaction id that has committed already is not written again."""
    if port is not None and not is_write_port(port):
        routing_facts.find_port(port)
    dataset = lock_live(dataset_id)
    if dataset.transactions.filter(id=transaction_id).exists():
        count = None
        if dataset.native and operation.name == "evolve":
            _adopt_table_shape(dataset, table_of(dataset).shape)
    elif dataset.native:
        tagged = operation.name != "evolve"  # which adds no snapshot
        with sealed_commit(
            dataset, operation.name, transaction_id=transaction_id, tagged=tagged, actor=actor
        ) as commit:
            count = operation.in_iceberg(NativeWriter(dataset, commit))
            if tagged:
                _adopt_table_shape(dataset, commit.table.shape)
    else:
        count = _write_postgres(dataset, operation, port, transaction_id, actor)
    substrate = Substrate.ICEBERG if dataset.native else Substrate.POSTGRES
    return Written(transaction_id, substrate, count)


def _write_postgres(
    dataset: Dataset,
    operation: WriteOperation,
    port: str | None,
    transaction_id: UUID,
    actor: Principal,
) -> int:
    mode, where = routing.mode_of(routing_facts.flags(WriteFlag, dataset), dataset.id, port)
    if mode == WriteMode.NATIVE:
        raise PromotionRequired(
            _(
                "The write mode is native, {where}, but {dataset} lives in PostgreSQL. Propose a "
                "`promote` decision, or another mode."
            ).format(where=where, dataset=dataset)
        )
    about = {"operation": operation.name, "actor": actor.name}
    with recording(dataset, transaction_id, about) as metadata:
        changed = operation.in_postgres(RowWriter(dataset.id, transaction_id, shape_of(dataset)))
        if changed.recorded:
            metadata["changes"] = "recorded"
    # Only an append costs less than counting, and trusts the figure that it finds.
    adds = operation.name == "append" and dataset.row_count is not None
    row_count = F("row_count") + changed.rows if adds else dataset.rows.count()
    Dataset.objects.filter(id=dataset.id).update(row_count=row_count)
    if mode == WriteMode.MIRROR:
        request_sync(Dataset.objects.with_related().with_seal().get(id=dataset.id))
    return changed.rows


def with_rows(name: Literal["append", "upsert", "replace"], source: Source) -> WriteOperation:
    """Both writers have a method of this name."""
    return WriteOperation(
        name,
        lambda native: getattr(native, name)(source),
        lambda change: getattr(change, name)(source(change.shape)),
    )


def deleting_keys(keys: Source) -> WriteOperation:
    return WriteOperation(
        "delete",
        lambda native: native.delete_keys(keys),
        lambda change: change.delete_keys(keys(key_shape(change.shape))),
    )


def deleting(where: str) -> WriteOperation:
    return WriteOperation(
        "delete", lambda native: native.delete(where), lambda change: change.delete(where)
    )


def deleting_at(positions: Sequence[int]) -> WriteOperation:
    def in_iceberg(native: NativeWriter) -> int:
        why = _("Only rows in PostgreSQL have positions, and this is a native.")
        raise Invalid(why, field="positions")

    return WriteOperation("delete", in_iceberg, lambda change: change.delete_at([list(positions)]))


def evolving(columns: Sequence[Json]) -> WriteOperation:
    def in_iceberg(native: NativeWriter) -> int:
        held, shape = native.table.shape, _with_columns(native.shape, columns)
        native.shape.check_evolution(shape)
        native.table.evolve(shape if native.shape == held else synced_shape(shape, held))
        rows.set_shape(native.dataset.id, shape)
        return 0

    def in_postgres(change: RowWriter) -> Changed:
        changed = change.evolve(shape := _with_columns(change.shape, columns))
        rows.set_shape(change.dataset_id, shape)
        return changed

    return WriteOperation("evolve", in_iceberg, in_postgres)


def _with_columns(shape: Shape, given: Sequence[Json]) -> Shape:
    """A column that exists keeps whatever is not said of it."""
    names = [each.get("name") if isinstance(each, Mapping) else None for each in given]
    if not names or not all(isinstance(name, str) for name in names):
        raise Invalid(_("Give at least one column, and each its name."), field="columns")
    if len(set(names)) < len(names):
        raise Invalid(_("A column is given twice."), field="columns")
    columns = {column.name: column.to_json() for column in shape.columns}
    for each in given:
        if each["name"] in shape.identity and each.get("required") is False:
            why = _("Column {name!r} is a key, and stays required.")
            raise Invalid(why.format(name=each["name"]), field="columns")
        columns[each["name"]] = columns.get(each["name"], {}) | each
    return Shape.parse(list(columns.values()), shape.identity)


def _adopt_table_shape(native: Dataset, table: Shape) -> None:
    """Declares the table's columns if they are ahead, as after a crash between the two changes."""
    shape = native_shape(native, table)
    if native.shape != shape.declaration():
        with suppress(BadRequest):
            if native.shape:
                shape_of(native).check_evolution(shape)
            rows.set_shape(native.id, shape)
