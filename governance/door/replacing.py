"""Replaces all of a table's rows with those of a file or a query, whose columns may differ."""

from collections.abc import Iterable
from dataclasses import replace
from uuid import uuid4

import pyarrow as pa
from django.db import transaction

from governance.access import audit
from governance.access.policies import refuse_if_bound
from governance.access.privileges import require
from governance.door import writes
from governance.door.handle import handle_on
from governance.models import Dataset, Principal, Privilege
from storage.messages import _
from storage.rows.evolution import fits
from storage.rows.shape import Column, Shape


def replaceable_shape(dataset: Dataset, *, actor: Principal) -> Shape:
    """Returns the table's columns, if it has rows and the actor may replace them."""
    handle = handle_on(dataset, port=None, actor=actor)
    require(actor, Privilege.TABLE_WRITE_DATA, dataset)
    refuse_if_bound(actor, dataset, _("replace a table unless it drops it first"))
    return handle.schema()


def shape_after(held: Shape, columns: Iterable[Column]) -> Shape:
    """Gives the table these columns. One that it has stays as it is, if the new values fit it.

    The identity stays if all of its columns do.
    """
    before, after = {column.name: column for column in held.columns}, []
    for new in columns:
        old = before.get(new.name, new)
        after.append(old if fits(new.type, old.type) else replace(new, doc=old.doc))
    is_kept = all(before[name] in after for name in held.identity)
    return Shape(tuple(after), held.identity if is_kept else ())


@transaction.atomic
def replace_rows(
    dataset: Dataset, shape: Shape, reader: pa.RecordBatchReader, *, actor: Principal
) -> Dataset:
    """Changes the rows and the columns at once, or neither. The id, grants and history stay."""
    require(actor, Privilege.TABLE_WRITE_DATA, dataset)
    request = writes.WriteRequest("replace", lambda shape: reader, shape=shape)
    writes.write(dataset.id, request, None, uuid4(), actor=actor)
    audit.record("rows-replaced", dataset, actor=actor)
    return Dataset.objects.with_related().get(id=dataset.id)
