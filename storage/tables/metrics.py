"""A data file's column metrics, in a form by which no engine skips or drops a wrong row."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import (
    MetricModeTypes,
    MetricsMode,
    compute_statistics_plan,
    data_file_statistics_from_parquet_metadata,
    parquet_path_to_id_mapping,
)
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.types import UUIDType

from storage.rows.arrays import plain
from storage.tables.projection import field_id


class FileMetrics:
    """Sees the rows as they are written, and then the footer.

    Parquet sorts UUIDs as unsigned and Java as signed, so Spark would skip the row groups that hold
    a wanted one. They get no statistics in the file, and only bounds that hold in both orders.
    """

    def __init__(self, metadata: TableMetadata) -> None:
        schema = metadata.schema()
        self._ids = parquet_path_to_id_mapping(schema)
        self._plan = compute_statistics_plan(schema, metadata.properties)
        uuids = {key: plan for key, plan in self._plan.items() if plan.iceberg_type == UUIDType()}
        self._plan |= {
            key: replace(plan, mode=MetricsMode(MetricModeTypes.NONE))
            for key, plan in uuids.items()
        }
        self._uuid_ends: dict[int | None, list[bytes]] = {
            key: [] for key, plan in uuids.items() if plan.mode.type == MetricModeTypes.FULL
        }
        self._nans: Counter[int | None] = Counter()
        self.parquet_statistics = [path for path, key in self._ids.items() if key not in uuids]

    def add(self, rows: pa.Table) -> None:
        for column, values in zip(rows.schema, rows.columns, strict=True):
            key = field_id(column)
            if pa.types.is_floating(column.type):
                self._nans[key] += pc.sum(pc.is_nan(values), min_count=0).as_py()
            elif key in self._uuid_ends:
                ends = pc.min_max(plain(values.combine_chunks())).as_py().values()
                self._uuid_ends[key] += filter(None, ends)

    def for_manifest(self, footer: pq.FileMetaData) -> dict[str, Any]:
        """As fields of a `DataFile`."""
        statistics = data_file_statistics_from_parquet_metadata(footer, self._plan, self._ids)
        for path in _unbounded_columns(footer):
            statistics.column_aggregates.pop(self._ids[path], None)
        for key, aggregate in list(statistics.column_aggregates.items()):
            try:
                aggregate.max_as_bytes()
            except UnicodeEncodeError:  # A bound cut at U+D7FF is rounded up to a surrogate.
                del statistics.column_aggregates[key]
        fields = statistics.to_serialized_dict()
        # Bounds leave NaN out. Without its count, an engine that deletes `x < 1` drops whole files.
        counted = statistics.value_counts.keys() & self._nans.keys()
        fields["nan_value_counts"] = {key: self._nans[key] for key in counted}
        for column, ends in self._uuid_ends.items():
            if ends and (bounds := _uuid_bounds(min(ends), max(ends))):
                fields["lower_bounds"][column], fields["upper_bounds"][column] = bounds
        return fields


def _uuid_bounds(least: bytes, greatest: bytes) -> tuple[bytes, bytes] | None:
    """Java compares each half as a signed long, so the first halves alone must decide."""
    lower, upper = int.from_bytes(least[:8]) - 1, int.from_bytes(greatest[:8]) + 1
    if lower >> 63 != upper >> 63:
        return None
    return (lower << 64).to_bytes(16), (upper << 64).to_bytes(16)


def _unbounded_columns(footer: pq.FileMetaData) -> Iterator[str]:
    """Parquet keeps no bounds beside a very long value, and the other groups' would mislead."""
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for column in map(group.column, range(footer.num_columns)):
            known = column.statistics
            if known is None or (known.num_values and not known.has_min_max):
                yield column.path_in_schema
