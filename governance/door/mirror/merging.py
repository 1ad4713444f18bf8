"""Picks the PostgreSQL rows of a native that a merge may add to its table."""

from governance.door.mirror.sides import ABSENT, Sides, compare_sides
from governance.models import Dataset
from storage.tables.table import IcebergTable


def rows_to_merge(native: Dataset, table: IcebergTable, sides: Sides) -> list[int]:
    """Their places in the order written. `sides` is from `compare_native`.

    That compares with the table as it was when it was stamped, or as it is once that snapshot has
    expired. Neither may double a key written since, or bring back a row deleted since.
    """
    absent = set(sides.strays.get(ABSENT, ()))
    stamp = native.stamps.order_by("-stamped_at").first()
    if absent and sides.snapshot_id != table.snapshot_id and table.shape.identity:
        now = compare_sides(native, table)
        absent &= set(now.strays.get(ABSENT, ())) if isinstance(now, Sides) else set()
    elif absent and stamp and stamp.snapshot_id not in (None, sides.snapshot_id):
        times = native.rows.order_by("position").values_list("transaction__committed_at", flat=True)
        absent -= {n for n, at in enumerate(times.iterator()) if at and at < stamp.stamped_at}
    return sorted(absent)
