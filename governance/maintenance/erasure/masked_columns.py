"""Finds the columns of a copy that was made through a mask, where no real value can match.

It goes by the values, since an engine or an export makes such a copy without telling Carbon.
"""

from collections.abc import Iterator

import pyarrow as pa

from governance.datasets.hashed_values import saved_columns
from governance.maintenance.erasure.rows import Traces
from governance.models import Policy
from storage.rows import masks


def masked_columns(traces: Traces) -> list[str]:
    """Names the tested columns whose current values are all as one of the tenant's masks shows."""
    policies = Policy.objects.filter(workspace=traces.dataset.workspace_id).exclude(mask="")
    if not (in_use := set(policies.values_list("mask", flat=True))):
        return []
    # The filter finds values among these.
    saved = {name for (__, name), each in saved_columns([traces.dataset]).items() if each.is_intact}
    suspected = {
        (column.name, mask)
        for column in traces.rows.shape.columns
        for mask in (masks.NULL, *in_use)
        if column.name in traces.rows.filter.columns - saved and masks.fits(mask, column)
    }
    has_rows = False
    for batch in filter(len, _current_rows(traces)):
        has_rows = True
        suspected = {(name, mask) for name, mask in suspected if masks.shows(mask, batch[name])}
        if not suspected:
            break
    return sorted({name for name, __ in suspected}) if has_rows else []


def _current_rows(traces: Traces) -> Iterator[pa.RecordBatch]:
    if traces.table and traces.dataset.native:
        yield from traces.table.table.scan(columns=traces.rows.shape.names)
    else:
        yield from traces.postgres.current_versions()
