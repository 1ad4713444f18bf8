"""Counts the rows that exist only in a mirror's table, which a copy from PostgreSQL would remove.

A native whose seal is not recognised looks like a mirror, and its table may be the only copy.
"""

from dataclasses import dataclass

from governance.door.mirror.columns import TableMisfit, scan_as, shared_shape
from governance.estate import rows
from governance.models import Dataset
from storage.errors import BadValue, StorageError, Unavailable
from storage.rows.compare import count_surplus
from storage.tables.table import IcebergTable

# The snapshot summary property of each commit that a sync makes.
SYNCED = "carbon.sync"


@dataclass(frozen=True)
class Loss:
    # Where the table cannot be read: all its rows, or None if it does not say how many.
    rows: int | None
    snapshot_id: int
    counted: bool = True

    def __str__(self) -> str:
        """What an owner approves. A sync goes ahead only while it is still so."""
        if self.counted:
            return f"{self.rows} rows of snapshot {self.snapshot_id}"
        if self.rows is None:
            return f"an unknown number of rows of the unreadable snapshot {self.snapshot_id}"
        return f"up to {self.rows} rows of the unreadable snapshot {self.snapshot_id}"


def loss_from_copy(dataset: Dataset, table: IcebergTable) -> Loss | None:
    """A row counts if PostgreSQL has no equal, so one that it holds differently does too.

    Rows that Carbon itself copied from PostgreSQL may go, since they were deleted or changed
    there. Once another writer has added a row that is not PostgreSQL's, that is no longer safe
    to assume, and they count as well. Raises BadValue for a PostgreSQL row with no reading.
    """
    verified = dataset.mirror.snapshot_id if hasattr(dataset, "mirror") else None
    copies = {verified, table.find_snapshot(SYNCED, "true")}
    if table.snapshot_id is None or table.snapshot_id in copies:
        return None
    shape = shared_shape(dataset, table.shape).relaxed()
    try:
        earlier = [scan_as(table, shape, at) for at in copies if at and table.has_snapshot(at)]
        with rows.reading(dataset.id, shape) as postgres:
            surplus = count_surplus(scan_as(table, shape), [postgres, *earlier], shape)
    except StorageError as error:
        if isinstance(error, Unavailable | BadValue) and not isinstance(error, TableMisfit):
            raise
        return Loss(table.row_count, table.snapshot_id, counted=False)
    return Loss(surplus[0], table.snapshot_id) if surplus[-1] else None
