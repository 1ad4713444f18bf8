"""What a manifest tells of a column's values, from file metrics and from partition values.

Values are in the forms that `comparable` gives, so that each type sorts as its filters compare it.
"""

import math
import struct
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from typing import Any
from uuid import UUID

from pyiceberg import transforms, types
from pyiceberg.manifest import DataFile, PartitionFieldSummary
from pyiceberg.utils.decimal import decimal_to_unscaled

HOUR = 3600 * 10**6
DAY = 24 * HOUR

FLOATS = types.FloatType | types.DoubleType
_BYTES = types.StringType | types.BinaryType | types.FixedType | types.UUIDType
_EPOCH = date(1970, 1, 1)

Transform = transforms.Transform[Any, Any]


@dataclass(frozen=True)
class Bounds:
    """What some rows may hold. The default is anything; an end that is None is open."""

    lower: Any = None
    upper: Any = None
    nulls: bool = True
    nans: bool = True
    # Whether there may be a value that is neither null nor NaN.
    values: bool = True

    def covers(self, value: Any) -> bool:
        return (self.lower is None or self.lower <= value) and (
            self.upper is None or value <= self.upper
        )


def comparable(value: Any) -> Any:
    """Text and UUIDs as bytes, and a decimal without its scale. Times are integers already."""
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, Decimal):
        return decimal_to_unscaled(value)
    return value.bytes if isinstance(value, UUID) else value


def of_metrics(file: DataFile, column: types.NestedField) -> Bounds:
    key, kind = column.field_id, column.field_type
    counts = file.value_counts, file.null_value_counts, file.nan_value_counts
    count, nulls, nans = (each.get(key) if each else None for each in counts)
    ends = file.lower_bounds, file.upper_bounds
    lower, upper = (each.get(key) if each else None for each in ends)
    if isinstance(kind, types.UUIDType) and len(file.split_offsets or ()) != 1:
        lower = upper = None  # Java compares UUIDs as signed when it joins row groups' bounds.
    return Bounds(
        *_decoded(lower, upper, kind),
        nulls=nulls != 0,
        nans=nans != 0 and (not count or count != nulls),
        values=not count or count > (nulls or 0) + (nans or 0),
    )


def of_partition(value: Any) -> Bounds:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return Bounds(nulls=value is None, nans=value is not None, values=False)
    return Bounds(comparable(value), comparable(value), nulls=False, nans=False)


def of_summary(summary: PartitionFieldSummary, kind: types.IcebergType) -> Bounds:
    """The partition values of all of a manifest's files. `kind` is the partition field's."""
    ends = summary.lower_bound, summary.upper_bound
    # Writers differ on the order of UUIDs.
    lower, upper = (None, None) if isinstance(kind, types.UUIDType) else _decoded(*ends, kind)
    return Bounds(
        lower,
        upper,
        nulls=summary.contains_null,
        nans=summary.contains_nan is not False,
        values=ends != (None, None) or not (summary.contains_null or summary.contains_nan),
    )


def of_source(partition: Bounds, transform: Transform, kind: types.IcebergType) -> Bounds:
    """The values of a source column of type `kind` that give these partition values."""
    lower, upper = partition.lower, partition.upper
    match transform:
        case transforms.IdentityTransform() if isinstance(kind, FLOATS):
            # PyIceberg rounds a double when it rewrites a manifest. The file's metrics are exact.
            lower = upper = None
        case transforms.IdentityTransform():
            pass
        case transforms.BucketTransform():
            lower = upper = None
        case transforms.TruncateTransform() | transforms.TimeTransform() if None in (lower, upper):
            lower = upper = None
        case transforms.TruncateTransform():
            lower, upper = _untruncated(lower, upper, transform.width)
        case transforms.TimeTransform():
            # Before 1970, writers have put rows one partition too late: Java up to 0.10, and
            # pyiceberg-core in the last second of a day.
            lower = _start(lower - 1 if lower <= 0 else lower, transform, kind)
            following = _start(upper + 1, transform, kind)
            upper = None if following is None else following - 1
        case _:
            return Bounds()
    return replace(partition, lower=lower, upper=upper)


def _decoded(lower: bytes | None, upper: bytes | None, kind: types.IcebergType) -> tuple[Any, Any]:
    ends = tuple(None if data is None else _value(data, kind) for data in (lower, upper))
    # Old writers let NaN into bounds, which then say nothing.
    return (None, None) if any(end != end for end in ends) else (ends[0], ends[1])


def _value(data: bytes, kind: types.IcebergType) -> Any:
    """The length tells which type the column had, if it has been promoted since."""
    if isinstance(kind, _BYTES):
        return data
    if isinstance(kind, FLOATS):
        return struct.unpack("<f" if len(data) == 4 else "<d", data)[0]
    if isinstance(kind, types.DecimalType):
        return int.from_bytes(data, "big", signed=True)
    number = int.from_bytes(data, "little", signed=True)
    if isinstance(kind, types.BooleanType):
        return bool(number)
    return number * DAY if isinstance(kind, types.TimestampType) and len(data) == 4 else number


def _untruncated(lower: Any, upper: Any, width: int) -> tuple[Any, Any]:
    if isinstance(upper, bytes):
        stem = upper.rstrip(b"\xff")
        return lower, stem[:-1] + bytes([stem[-1] + 1]) if stem else None
    # Truncating one of the least ints or longs overflows, and gives one of the greatest.
    wrapped = [-limit for limit in (2**31, 2**63) if lower < limit and upper > limit - width]
    return min([lower, *wrapped]), upper + width - 1


def _start(ordinal: int, transform: Transform, kind: types.IcebergType) -> int | None:
    """The first value in a year, month, day or hour. None beyond the calendar's ends."""
    if isinstance(transform, transforms.HourTransform):
        return ordinal * HOUR
    day = 1 if isinstance(kind, types.DateType) else DAY
    if isinstance(transform, transforms.DayTransform):
        return ordinal * day
    months = ordinal * 12 if isinstance(transform, transforms.YearTransform) else ordinal
    with suppress(ValueError, OverflowError):
        return (date(1970 + months // 12, months % 12 + 1, 1) - _EPOCH).days * day
    return None
