"""Writes rows under the dataset's lock: to Iceberg if it lives there, else to PostgreSQL."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal
from uuid import UUID

from django.db import transaction

from governance.access.policies import bound_refusal
from governance.access.restrictions import restriction_on
from governance.datasets.commits import REDEFINE, lock_live, sealed_commit, table_of
from governance.datasets.hashed_values import admit_write
from governance.datasets.tracked_columns import follow_declaration
from governance.door import routing, routing_facts
from governance.door.mirror.column_mapping import native_shape, synced_shape
from governance.door.mirror.sync import request_sync
from governance.door.native_writes import NativeWriter, Source
from governance.door.reads import shape_of
from governance.estate import rows
from governance.estate.attach.ports import is_write_port
from governance.estate.changes import Changed, RowWriter, recording
from governance.estate.key_indexes import INDEXED_FROM_ROWS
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
class WriteRequest:
    """One write. A delete has one of `rows` (the keys), `where` and `positions`."""

    operation: Literal["append", "upsert", "replace", "delete", "evolve"]
    rows: Source | None = None
    where: str | None = None
    positions: Sequence[int] | None = None
    columns: Sequence[Json] = ()
    # For a replace, the columns that the table has afterwards.
    shape: Shape | None = None
    # These are the rows that the table is born with.
    is_birth: bool = False


@transaction.atomic
def write(
    dataset_id: UUID, request: WriteRequest, port: str | None, id_: UUID, *, actor: Principal
) -> Written:
    """Makes the write as the transaction `id_`, unless that has committed already."""
    if port is not None and not is_write_port(port):
        routing_facts.find_port(port)
    dataset, operation = lock_live(dataset_id), request.operation
    if not request.is_birth:
        _refuse_if_restricted(dataset, operation, actor)
    adds_rows = operation not in ("delete", "evolve") and not request.is_birth
    admit_write(dataset_id, adds_rows=adds_rows, actor=actor)
    if dataset.transactions.filter(id=id_).exists():
        count = None
        if dataset.native and operation == "evolve":
            _adopt_table_shape(dataset, table_of(dataset).shape)
    elif dataset.native:
        adds_snapshot = operation != "evolve"
        redefines = request.shape and request.shape != shape_of(dataset)
        with sealed_commit(
            dataset,
            REDEFINE if redefines else operation,
            transaction_id=id_,
            adds_snapshot=adds_snapshot,
            actor=actor,
        ) as commit:
            count = _change_table(NativeWriter(dataset, commit), request)
            if adds_snapshot and not redefines:
                _adopt_table_shape(dataset, commit.table.shape)
    else:
        count = _write_postgres(dataset, request, port, id_, actor)
    return Written(id_, Substrate.ICEBERG if dataset.native else Substrate.POSTGRES, count)


def _refuse_if_restricted(dataset: Dataset, operation: str, actor: Principal) -> None:
    """Lets a bound principal only append, and not where that would show a chosen value's hash."""
    restriction = restriction_on(dataset, actor)
    if restriction and operation != "append":
        raise bound_refusal(actor, dataset, restriction.policies, _("change rows or columns"))
    if restriction and any(rule.hashed for rule in restriction.rules):
        raise bound_refusal(actor, dataset, restriction.policies, _("write to a hashed column"))


def _change_table(writer: NativeWriter, request: WriteRequest) -> int:
    if request.positions is not None:
        why = _("Only rows in PostgreSQL have positions, and this is a native.")
        raise Invalid(why, field="positions")
    if request.where is not None:
        return writer.delete(request.where)
    if request.rows and request.operation == "delete":
        return writer.delete_keys(request.rows)
    if request.rows and request.shape:
        return writer.redefine(request.shape, request.rows)
    if request.rows:
        methods = {"append": writer.append, "upsert": writer.upsert, "replace": writer.replace}
        return methods[request.operation](request.rows)
    v3 = writer.table.metadata.format_version >= 3
    held, shape = writer.table.shape, _with_columns(writer.shape, request.columns, v3=v3)
    writer.shape.check_evolution(shape)
    writer.table.evolve(shape if writer.shape == held else synced_shape(shape, held))
    rows.set_shape(writer.dataset.id, shape)
    return 0


def _write_postgres(
    dataset: Dataset, request: WriteRequest, port: str | None, id_: UUID, actor: Principal
) -> int:
    mode, scope = routing.mode_of(routing_facts.flags(WriteFlag, dataset), dataset.id, port)
    if mode == WriteMode.NATIVE:
        why = _(
            "The write mode is native, {scope}, but {dataset} lives in PostgreSQL. Propose a "
            "`promote` decision, or another mode."
        )
        raise PromotionRequired(why.format(scope=scope, dataset=dataset))
    with recording(dataset, id_, {"operation": request.operation, "actor": actor.name}) as metadata:
        shape = _redeclare(dataset, request.shape) if request.shape else shape_of(dataset)
        changed = _change_rows(RowWriter(dataset.id, id_, shape), request)
        if changed.recorded:
            metadata["changes"] = "recorded"
    Dataset.objects.filter(id=dataset.id).update(row_count=_row_count(dataset, request, changed))
    if mode == WriteMode.MIRROR:
        request_sync(dataset)
    return changed.rows


def _redeclare(dataset: Dataset, shape: Shape) -> Shape:
    """Declares the columns of the rows that replace all others. A sync can only evolve them."""
    if shape != (held := shape_of(dataset)):
        if hasattr(dataset, "binding"):
            held.check_evolution(shape)
        rows.set_shape(dataset.id, shape)
        follow_declaration(dataset.id)
    return shape


def _row_count(dataset: Dataset, request: WriteRequest, changed: Changed) -> int:
    """Trusts the figure that it finds, wherever counting would cost more than the write."""
    if dataset.row_count is None or changed.growth is None:
        return dataset.rows.count()
    trusted = dataset.row_count + changed.growth
    if request.operation == "append" or trusted >= INDEXED_FROM_ROWS:
        return trusted
    return dataset.rows.count()


def _change_rows(writer: RowWriter, request: WriteRequest) -> Changed:
    if request.positions is not None:
        return writer.delete_at([list(request.positions)])
    if request.where is not None:
        return writer.delete(request.where)
    if request.rows and request.operation == "delete":
        return writer.delete_keys(request.rows(key_shape(writer.shape)))
    if request.rows:
        methods = {"append": writer.append, "upsert": writer.upsert, "replace": writer.replace}
        return methods[request.operation](request.rows(writer.shape))
    changed = writer.evolve(shape := _with_columns(writer.shape, request.columns))
    rows.set_shape(writer.dataset_id, shape)
    return changed


def _with_columns(shape: Shape, given: Sequence[Json], *, v3: bool = False) -> Shape:
    """Adds the given columns to the shape. One that exists keeps whatever is not said of it."""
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
    return Shape.parse(list(columns.values()), shape.identity, v3=v3)


def _adopt_table_shape(native: Dataset, table: Shape) -> None:
    """Declares the table's columns if they are ahead, as after a crash between the two changes."""
    shape = native_shape(native, table)
    if native.shape != shape.declaration():
        with suppress(BadRequest):
            if native.shape:
                shape_of(native).check_evolution(shape)
            rows.set_shape(native.id, shape)
