"""Compares a mirror's or a native's PostgreSQL rows with Iceberg, and picks the rows to merge."""

from collections import defaultdict
from dataclasses import dataclass

from governance.door.mirror.column_mapping import TableMisfit, scan_as, shared_shape
from governance.estate import rows
from governance.models import Dataset
from storage.errors import BadValue
from storage.messages import _
from storage.rows.compare import Comparison, compare
from storage.rows.shape import Shape
from storage.tables.table import IcebergTable

ABSENT, DIFFERENT, BAD_KEY = "only_left", "different", "bad_key"


@dataclass(frozen=True)
class SideComparison:
    """PostgreSQL is the comparison's left side, and Iceberg its right."""

    comparison: Comparison
    snapshot_id: int | None
    # By verdict: where each PostgreSQL row that has no equal in Iceberg stands, counting from 0.
    strays: dict[str, list[int]]
    shape: Shape

    @property
    def stranded(self) -> int:
        return sum(map(len, self.strays.values()))

    @property
    def counts(self) -> dict[str, int]:
        """Counts only, which tell nothing of the rows, so anyone who may describe may see them."""
        return {
            "equal": self.comparison.equal,
            "different": self.comparison.different,
            "absent": self.comparison.only_left,
            "only_in_iceberg": self.comparison.only_right,
            "null_keys": self.comparison.null_keys,
            "repeated_keys": self.comparison.repeated_keys,
        }

    def __str__(self) -> str:
        says = _("{equal} equal, {different} different, {absent} absent from Iceberg")
        says = says.format(**self.counts)
        if self.comparison.null_keys or self.comparison.repeated_keys:
            keys = _("{null_keys} null and {repeated_keys} repeated keys")
            says += "; " + keys.format(**self.counts)
        return says


@dataclass(frozen=True)
class UnreadableValue:
    """A value does not convert to its column's type, so the sides cannot be compared."""

    row: int | None
    column: str | None
    in_iceberg: bool = False

    def __str__(self) -> str:
        if self.in_iceberg:
            text = _("A value in the Iceberg table does not fit the dataset's column {column}")
        elif self.column:
            text = _("PostgreSQL row {row} does not fit the dataset's columns at column {column}")
        else:
            text = _("PostgreSQL row {row} does not fit the dataset's columns")
        return text.format(row=self.row, column=self.column)


def compare_sides(
    dataset: Dataset, table: IcebergTable, *, snapshot_id: int | None = None, sample: int = 0
) -> SideComparison | UnreadableValue:
    snapshot_id = snapshot_id or table.snapshot_id
    strays: dict[str, list[int]] = defaultdict(list)
    shape = shared_shape(dataset, table.shape)
    try:
        with (
            scan_as(table, shape, snapshot_id) as iceberg,
            rows.reading(dataset.id, shape) as postgres,
        ):
            comparison = compare(
                postgres,
                iceberg,
                shape,
                sample=sample,
                on_left=lambda verdict, places: strays[verdict].extend(places),
            )
    except BadValue as error:
        # Without the value: that is row data.
        return UnreadableValue(error.row, error.column, isinstance(error, TableMisfit))
    return SideComparison(comparison, snapshot_id, dict(strays), shape)


def compare_native(
    dataset: Dataset, table: IcebergTable, *, sample: int = 0
) -> SideComparison | UnreadableValue:
    """Compares a native's leftover rows with the snapshot that they equalled at its stamp.

    Against the current one, later writes would make them look stranded.
    """
    stamp = dataset.stamps.order_by("-stamped_at").first()
    proven = stamp.snapshot_id if stamp else None
    kept = proven if proven and table.has_snapshot(proven) else None
    sides = compare_sides(dataset, table, snapshot_id=kept, sample=sample)
    if isinstance(sides, SideComparison) and not sides.stranded:
        return sides
    if stamp is None or stamp.postgres_rows != rows.fingerprint(dataset.id):
        return sides
    # The rows have not changed, so the proof stands. The table has since changed its columns, or
    # let that snapshot expire.
    equal = dataset.rows.count()
    comparison = Comparison(equal, 0, 0, stamp.only_in_iceberg, 0, 0, ())
    return SideComparison(comparison, proven, {}, shared_shape(dataset, table.shape))


def rows_to_merge(native: Dataset, table: IcebergTable, sides: SideComparison) -> list[int]:
    """Returns the places of the rows to merge, in order. `sides` is from `compare_native`.

    That compares with the table as it was when it was stamped, or as it is once that snapshot has
    expired. Neither may double a key written since, or bring back a row deleted since.
    """
    absent = set(sides.strays.get(ABSENT, ()))
    stamp = native.stamps.order_by("-stamped_at").first()
    if absent and sides.snapshot_id != table.snapshot_id and table.shape.identity:
        now = compare_sides(native, table)
        absent &= set(now.strays.get(ABSENT, ())) if isinstance(now, SideComparison) else set()
    elif absent and stamp and stamp.snapshot_id not in (None, sides.snapshot_id):
        times = native.rows.order_by("position").values_list("transaction__committed_at", flat=True)
        absent -= {n for n, at in enumerate(times.iterator()) if at and at < stamp.stamped_at}
    return sorted(absent)
