"""Grouping and measuring a stream of rows. The answer does not depend on their order."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from storage.errors import BadRequest
from storage.rows.arrays import plain, rebatch, ticks
from storage.rows.compare import row_bytes
from storage.rows.shape import Shape
from storage.rows.temp_database import temp_database
from storage.rows.types import type_name

MAX_GROUPS = 10_000
MAX_MEASURES = 50

_MEASURE = re.compile(r"(count|count_distinct|sum|min|max|avg)\((.+)\)", re.DOTALL)
# Each number as whole multiples of powers of two, which add up exactly. `v` has a double's bits.
_WHOLE_TERMS = "SELECT g, 0 AS power, v AS times, 1 AS n FROM batch"
_DECIMAL_TERMS = """
    SELECT g, 0 AS power, v::HUGEINT % (1::HUGEINT << 64) AS times, 1 AS n FROM batch
    UNION ALL SELECT g, 64, v::HUGEINT // (1::HUGEINT << 64), 0 FROM batch
"""
_DOUBLE_TERMS = """
    SELECT g, greatest(exponent, 1) - 1075 AS power, 1 AS n,
        if(v < 0, -1, 1) * (fraction + if(exponent > 0, 1::BIGINT << 52, 0)) AS times
    FROM (SELECT *, (v >> 52) & 2047 exponent, v & ((1::BIGINT << 52) - 1) fraction FROM batch)
"""


class TooManyGroups(BadRequest):
    pass


@dataclass(frozen=True)
class _Measure:
    name: str
    function: str
    column: pa.Field | None

    @classmethod
    def parse(cls, text: str, shape: Shape) -> "_Measure":
        if text in ("count", "count(*)"):
            return cls(text, "count", None)
        if not (match := _MEASURE.fullmatch(text)):
            raise BadRequest(
                f"Cannot measure {text[:200]!r}. Use count, or count, count_distinct, sum, min, "
                "max or avg with a column in brackets, as in sum(price)."
            )
        function, [column] = match[1], shape.select([match[2]]).arrow
        kind, types = column.type, pa.types
        is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)
        if (function in ("sum", "avg") and not is_number) or (
            function in ("min", "max") and types.is_nested(kind)
        ):
            raise BadRequest(f"Cannot measure {text}: the column's type is {type_name(kind)}.")
        return cls(text, function, column)


class Aggregation:
    """`columns` are those that the rows must have."""

    def __init__(self, shape: Shape, measures: Sequence[str], group_by: Sequence[str] = ()) -> None:
        if not 0 < len(measures) <= MAX_MEASURES:
            raise BadRequest(f"Ask for 1 to {MAX_MEASURES} measures.")
        if clash := set(measures) & set(group_by):
            raise BadRequest(f"{min(clash)!r} would name both a group and a measure.")
        self._measures = [_Measure.parse(text, shape) for text in dict.fromkeys(measures)]
        self._keys = shape.select(group_by).arrow if group_by else pa.schema([])
        measured = [measure.column.name for measure in self._measures if measure.column]
        self.columns = [*group_by, *measured] or [*(shape.identity or shape.names)[:1]]

    def over(self, batches: Iterable[pa.RecordBatch]) -> pa.Table:
        """A row for each group, in the order of their keys."""
        groups = _Groups(self._keys)
        with temp_database() as db:
            totals = [_Total(db, f"total{i}", each) for i, each in enumerate(self._measures)]
            for batch in rebatch(batches):
                numbers = groups.numbers(batch)
                for total in totals:
                    total.add(numbers, batch)
            results = {total.measure.name: total.result(groups.count) for total in totals}
        if not self._keys:
            return pa.table(results)
        keys = groups.keys()
        return pa.table({name: keys[name] for name in keys.schema.names} | results).take(
            _order(keys)
        )


class _Groups:
    def __init__(self, keys: pa.Schema) -> None:
        self._schema = keys
        self._numbers: dict[bytes, int] = {}
        self._keys: list[pa.RecordBatch] = []

    @property
    def count(self) -> int:
        return len(self._numbers) if self._schema else 1

    def numbers(self, batch: pa.RecordBatch) -> pa.Array:
        """Each row's group, counting from 0 in order of first sight."""
        if not self._schema:
            return pa.repeat(pa.scalar(0, pa.int32()), batch.num_rows)
        keys = batch.select(self._schema.names)
        spelled = row_bytes(keys)
        seen, known = spelled.dictionary_encode(), len(self._numbers)
        numbers = [
            self._numbers.setdefault(key, len(self._numbers)) for key in seen.dictionary.to_pylist()
        ]
        if len(self._numbers) > MAX_GROUPS:
            raise TooManyGroups(
                f"There are more than {MAX_GROUPS:,} groups. Filter the rows, or stream them."
            )
        by_row = pa.array(numbers, pa.int32()).take(seen.indices)
        if len(self._numbers) > known:
            new = pa.arange(known, len(self._numbers)).cast(pa.int32())
            self._keys.append(keys.take(pc.index_in(new, by_row)))
        return by_row

    def keys(self) -> pa.RecordBatch:
        if self._keys:
            return pa.concat_batches(self._keys)
        return pa.RecordBatch.from_struct_array(pa.nulls(0, pa.struct(self._schema)))


def _order(keys: pa.RecordBatch) -> pa.Array:
    columns = [
        _spelled(column) if pa.types.is_nested(column.type) else ticks(plain(column))
        for column in keys.columns
    ]
    table = pa.table({str(i): column for i, column in enumerate([*columns, row_bytes(keys)])})
    return pc.sort_indices(table, [(name, "ascending") for name in table.column_names])


def _spelled(values: pa.Array) -> pa.Array:
    return pc.if_else(values.is_valid(), row_bytes(pa.record_batch([values], ["v"])), None)


class _Total:
    """One measure's partial results, a set for each batch, in a table that may spill to disk."""

    def __init__(self, db: duckdb.DuckDBPyConnection, table: str, measure: _Measure) -> None:
        self._db, self._table, self.measure = db, table, measure
        self._type = measure.column.type if measure.column else pa.int32()
        self._is_float = pa.types.is_floating(self._type)
        # By group, the sum of its infinities and NaNs, which have no exact value.
        self._unbounded: dict[int, float] = {}
        self._run(f"CREATE TEMP TABLE {table} AS", pa.nulls(0, pa.int32()), pa.nulls(0, self._type))

    def add(self, groups: pa.Array, batch: pa.RecordBatch) -> None:
        values = batch[self.measure.column.name] if self.measure.column else groups
        if values.null_count:
            groups, values = groups.filter(values.is_valid()), values.drop_null()
        self._run(f"INSERT INTO {self._table}", groups, values)

    def _run(self, statement: str, groups: pa.Array, values: pa.Array) -> None:
        match function := self.measure.function:
            case "count":
                values, query = groups, "SELECT g, count(*) AS v FROM batch GROUP BY g"
            case "count_distinct":
                values, query = _spelled(values), "SELECT DISTINCT g, v FROM batch"
            case "min" | "max":
                # Adding zero makes 0.0 of -0.0, or whichever came first would win.
                zero = pa.scalar(0, self._type) if self._is_float else None
                values = ticks(plain(values)) if zero is None else pc.add(values, zero)
                query = f"SELECT g, {function}(v) AS v FROM batch GROUP BY g"
            case _:
                values, terms = self._terms(groups, values)
                query = f"SELECT g, power, sum(times) times, sum(n) n FROM ({terms}) GROUP BY ALL"
        self._db.register("batch", pa.table({"g": groups, "v": values}))
        self._db.execute(f"{statement} {query}")

    def _terms(self, groups: pa.Array, values: pa.Array) -> tuple[pa.Array, str]:
        if pa.types.is_decimal(self._type):
            return values.view(pa.decimal128(38, 0)), _DECIMAL_TERMS
        if not self._is_float:
            return values, _WHOLE_TERMS
        odd = pc.invert(pc.is_finite(values))
        pairs = zip(groups.filter(odd).to_pylist(), values.filter(odd).to_pylist(), strict=True)
        for group, value in pairs:
            self._unbounded[group] = self._unbounded.get(group, 0.0) + value
        return values.cast(pa.float64()).view(pa.int64()), _DOUBLE_TERMS

    def result(self, groups: int) -> pa.Array:
        function = self.measure.function
        if function in ("sum", "avg"):
            return self._sums(groups)
        final = {"count": "sum(v)::BIGINT", "count_distinct": "count(DISTINCT v)"}
        values = self._db.sql(f"""
            SELECT {final.get(function, f"{function}(v)")} FROM range({groups:d})
            LEFT JOIN {self._table} ON g = range GROUP BY range ORDER BY range
        """).to_arrow_table()[0]
        if function in final:
            return values.combine_chunks().fill_null(0)
        stored = ticks(plain(pa.nulls(0, self._type))).type
        return values.combine_chunks().cast(stored).view(self._type)

    def _sums(self, groups: int) -> pa.Array:
        sums, counts = [Fraction()] * groups, [0] * groups
        terms = f"SELECT g, power, sum(times), sum(n) FROM {self._table} GROUP BY ALL"
        for group, power, times, count in self._db.execute(terms).fetchall():
            sums[group] += times * Fraction(2) ** power
            counts[group] += count
        scale, averaged = getattr(self._type, "scale", 0), self.measure.function == "avg"
        if averaged or self._is_float:
            kind = pa.float64()
        else:
            kind = pa.decimal128(38, scale) if pa.types.is_decimal(self._type) else pa.int64()

        def value(group: int, total: Fraction, count: int) -> Any:
            if kind == pa.float64():
                exact = total / 10**scale / (count if averaged else 1)
                return self._unbounded.get(group, _nearest_double(exact))
            if kind == pa.int64() and -(2**63) <= total < 2**63:
                return int(total)
            if kind != pa.int64() and abs(total) < 10**38:
                return Decimal(f"{total}e-{scale}")
            raise BadRequest(f"{self.measure.name} is too large for a {type_name(kind)}.")

        rows = enumerate(zip(sums, counts, strict=True))
        return pa.array([value(g, total, n) if n else None for g, (total, n) in rows], kind)


def _nearest_double(exact: Fraction) -> float:
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
