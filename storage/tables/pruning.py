"""Which manifests and files may hold a row that passes a filter.

The filter is held against the range of source values that each partition stands for. PyIceberg
instead projects it onto the partitions, which fails at the ends of a type's range.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pyiceberg import expressions as ice
from pyiceberg.expressions.visitors import bind
from pyiceberg.manifest import DataFile, DataFileContent, ManifestFile
from pyiceberg.partitioning import PartitionField
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import BucketTransform, IdentityTransform, TruncateTransform
from pyiceberg.types import FloatType, IcebergType, IntegerType

from storage.tables import bounds
from storage.tables.bounds import Bounds, comparable


class Pruner:
    """False means that no row can pass. `expression` has no `Not` in it."""

    def __init__(self, metadata: TableMetadata, expression: ice.BooleanExpression) -> None:
        self._specs = metadata.specs()
        self._tree = _compiled(bind(metadata.schema(), expression, case_sensitive=True))

    def manifest_may_match(self, manifest: ManifestFile) -> bool:
        summaries = manifest.partitions or ()

        def admits(test: _Test) -> bool:
            return all(
                test.admits_partition(
                    part, bounds.of_summary(summary, _partition_type(part, test.kind))
                )
                for part, summary in self._parts(test, manifest.partition_spec_id, summaries)
            )

        return self._tree(admits)

    def file_may_match(self, file: DataFile) -> bool:
        partition = [file.partition[position] for position in range(len(file.partition))]
        # A delete file's metrics describe its own rows, and not those that it deletes.
        has_rows = file.content == DataFileContent.DATA

        def admits(test: _Test) -> bool:
            return all(
                test.admits_partition(part, bounds.of_partition(value))
                for part, value in self._parts(test, file.spec_id, partition)
            ) and (not has_rows or test.admits(bounds.of_metrics(file, test.column)))

        return self._tree(admits)

    def _parts(
        self, test: "_Test", spec_id: int, beside: Iterable[Any]
    ) -> Iterator[tuple[PartitionField, Any]]:
        pairs = zip(self._specs[spec_id].fields, beside, strict=False)
        return (pair for pair in pairs if pair[0].source_id == test.column.field_id)


class _Test:
    """One predicate on one column."""

    def __init__(self, predicate: Any) -> None:
        self.column = predicate.term.ref().field
        self.kind: IcebergType = self.column.field_type
        self._predicate = predicate
        one = [predicate.literal] if hasattr(predicate, "literal") else []
        self._literals = [literal.value for literal in getattr(predicate, "literals", one)]
        if isinstance(self.kind, FloatType):
            self._literals = [struct.unpack("f", struct.pack("f", x))[0] for x in self._literals]
        self._values = list(map(comparable, self._literals))
        self._buckets: dict[int, set[int | None]] = {}

    def admits_partition(self, part: PartitionField, partition: Bounds) -> bool:
        transform = part.transform
        is_lookup = isinstance(self._predicate, ice.BoundEqualTo | ice.BoundIn)
        if is_lookup and isinstance(transform, BucketTransform):
            if (count := transform.num_buckets) not in self._buckets:
                self._buckets[count] = set(map(transform.transform(self.kind), self._literals))
            return partition.values and any(map(partition.covers, self._buckets[count]))
        return self.admits(bounds.of_source(partition, transform, self.kind))

    def admits(self, found: Bounds) -> bool:
        nans = found.nans and isinstance(self.kind, bounds.FLOATS)
        match self._predicate:
            case ice.BoundIsNull():
                return found.nulls
            case ice.BoundNotNull():
                return found.values or nans
            case ice.BoundIsNaN():
                return nans
            case ice.BoundNotEqualTo() | ice.BoundNotIn() if nans:
                return True
        return found.values and self._admits_a_value(found)

    def _admits_a_value(self, found: Bounds) -> bool:
        lower, upper, value = found.lower, found.upper, next(iter(self._values), None)
        match self._predicate:
            case ice.BoundEqualTo() | ice.BoundIn():
                return any(map(found.covers, self._values))
            case ice.BoundNotEqualTo() | ice.BoundNotIn():
                return lower != upper or lower not in self._values
            case ice.BoundLessThan():
                return lower is None or lower < value
            case ice.BoundLessThanOrEqual():
                return lower is None or lower <= value
            case ice.BoundGreaterThan():
                return upper is None or upper > value
            case ice.BoundGreaterThanOrEqual():
                return upper is None or upper >= value
            case ice.BoundStartsWith():
                return found.covers(value) or (lower is not None and lower.startswith(value))
            case ice.BoundNotStartsWith():
                return not all(end is not None and end.startswith(value) for end in (lower, upper))
        return True


def _compiled(node: Any) -> Callable[[Callable[[_Test], bool]], bool]:
    """The filter as a function of the verdict on each of its predicates."""
    if isinstance(node, ice.And | ice.Or):
        join = all if isinstance(node, ice.And) else any
        sides = _compiled(node.left), _compiled(node.right)
        return lambda admits: join(side(admits) for side in sides)
    if isinstance(node, ice.BoundPredicate):
        test = _Test(node)
        return lambda admits: admits(test)
    return lambda admits: not isinstance(node, ice.AlwaysFalse)


def _partition_type(part: PartitionField, source: IcebergType) -> IcebergType:
    keeps_type = isinstance(part.transform, IdentityTransform | TruncateTransform)
    return source if keeps_type else IntegerType()
