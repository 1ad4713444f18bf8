"""Finds the columns in which an erasure would miss a value, since a mask has changed it.

It goes by the stored values, since an engine or an export makes a copy without telling Carbon.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from governance.datasets.hashed_values import saved_columns
from governance.maintenance.erasure.rows import Traces
from governance.models import Policy
from storage.rows import masks
from storage.rows.arrays import plain
from storage.rows.shape import Column

SAMPLE = 10_000  # values of a column


def masked_columns(traces: Traces) -> Iterator[str]:
    """Names each column that holds masked values, and lacks one that the filter looks for."""
    policies = Policy.objects.filter(workspace=traces.dataset.workspace_id).exclude(mask="")
    in_use = set(policies.values_list("mask", flat=True))
    saved = {name: each for (__, name), each in saved_columns([traces.dataset]).items()}
    schema = traces.rows.shape.arrow
    for column in traces.rows.shape.columns:
        name = column.name
        if not (wanted := traces.rows.filter.values_of(name, schema.field(name).type)):
            continue
        if name in saved:  # The filter has each value's hash too, which an intact one would match.
            if not saved[name].is_intact and _absent(traces, name, wanted).equals(wanted):
                yield name
        elif in_use and (mask := _mask_of(traces, column, sorted(in_use))):
            absent = _absent(traces, name, wanted)
            if masks.count_masked(mask, absent) < len(absent):
                yield name


def _mask_of(traces: Traces, column: Column, in_use: Sequence[str]) -> str | None:
    """Finds the mask that at least half of its values look like, or `null` if all are null."""
    counts = {mask: 0 for mask in in_use if masks.fits(mask, column)}
    rows = values = 0
    for batch in _current_rows(traces):
        present = plain(batch[column.name]).drop_null()
        rows, values = rows + len(batch), values + len(present)
        counts = {mask: n + masks.count_masked(mask, present) for mask, n in counts.items()}
        if values >= SAMPLE:
            break
    if not values:
        return masks.NULL if rows else None
    return next((mask for mask, count in counts.items() if 2 * count >= values), None)


def _absent(traces: Traces, name: str, wanted: pa.Array) -> pa.Array:
    """Those of the values that no version of a row holds."""
    in_table = traces.table.candidates() if traces.table else ()
    for batch in chain(traces.postgres.candidates(), in_table):
        wanted = wanted.filter(pc.invert(pc.is_in(wanted, plain(batch[name]))))
    return wanted


def _current_rows(traces: Traces) -> Iterator[pa.RecordBatch]:
    if traces.table and traces.dataset.native:
        yield from traces.table.table.scan(columns=traces.rows.shape.names)
    else:
        yield from traces.postgres.current_versions()
