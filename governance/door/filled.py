"""A table that is born with its rows."""

from contextlib import suppress
from dataclasses import replace
from uuid import uuid4

import pyarrow as pa
from django.db import DatabaseError, transaction

from governance.door import writes
from governance.gate.births import NewObject, create_object
from governance.gate.new_tables import sweep_new_tables
from governance.models import Dataset, Principal
from governance.refusals import Invalid
from storage.rows.arrow_shapes import shape_for


def create_filled(new: NewObject, reader: pa.RecordBatchReader, *, actor: Principal) -> Dataset:
    """Nobody sees the table before its last row is in, and a failure leaves nothing.

    With no `shape` the columns are the reader's. CREATE is enough: the rows are part of the birth.
    """
    if new.kind != Dataset.Kind.TABLE:
        raise Invalid("Only a table is born with rows.", field="kind")
    new = replace(new, shape=new.shape or shape_for(reader.schema))
    dataset = None
    try:
        with transaction.atomic():
            dataset = create_object(new, actor=actor)
            writes.append(dataset.id, lambda shape: reader, transaction_id=uuid4(), actor=actor)
            return Dataset.objects.with_related().get(id=dataset.id)
    except Exception:
        if dataset:
            with suppress(DatabaseError):  # The sweep tries again.
                sweep_new_tables(of=dataset.id)
        raise
