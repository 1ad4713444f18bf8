"""Groups and measures a stream of rows in DuckDB. The answer does not depend on their order.

Each batch is reduced to partial results, in tables that can spill to disk, and those are merged at
the end. DuckDB would round a sum of doubles and overflow on wide decimals, so it is given their
bits, which it adds as integers.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from storage.errors import BadRequest, OverLimit
from storage.messages import _
from storage.rows.arrays import empty_batch, plain, stored_values
from storage.rows.batches import MIB, read_at_most, rebatch
from storage.rows.compare import row_bytes
from storage.rows.shape import Shape
from storage.rows.temp_database import temp_database
from storage.rows.types import type_name

MAX_GROUPS = 10_000
MAX_MEASURES = 50
MAX_ANSWER_BYTES = 16 * MIB
ROWS_PER_QUERY = 2**20

_MEASURE = re.compile(r"(count|count_distinct|sum|min|max|avg)\((.+)\)", re.DOTALL)
_FRACTION_BITS, _SPECIAL_EXPONENT, _SMALLEST_POWER = 52, 2047, 1074  # of an IEEE 754 double


_TOO_LARGE = _("The answer is over {most} MiB. Ask for less, or stream the rows.")


class TooManyGroups(BadRequest):
    def __init__(self) -> None:
        why = _("There are more than {most:,} groups. Filter the rows, or stream them.")
        super().__init__(why.format(most=MAX_GROUPS))


class Aggregation:
    """A checked request for measures by group. `columns` are those that the rows must have."""

    def __init__(self, shape: Shape, measures: Sequence[str], group_by: Sequence[str] = ()) -> None:
        if not 0 < len(measures) <= MAX_MEASURES:
            raise BadRequest(_("Ask for 1 to {most} measures.").format(most=MAX_MEASURES))
        if clash := set(measures) & set(group_by):
            why = _("{name!r} would name both a group and a measure.")
            raise BadRequest(why.format(name=min(clash)))
        self._measures = [_parse_measure(text, shape) for text in dict.fromkeys(measures)]
        self._keys = list(shape.select(group_by).arrow) if group_by else []
        self._schema = shape.arrow
        measured = [measure.column.name for measure in self._measures if measure.column]
        self.columns = [*group_by, *measured] or [*(shape.identity or shape.names)[:1]]

    def over(self, batches: Iterable[pa.RecordBatch]) -> pa.Table:
        """Returns a row for each group, in the order of their keys."""
        keys = {f"key{i}": _GroupKey(field) for i, field in enumerate(self._keys)}
        # Measures that split the groups in the same way share one query.
        partials: dict[str, set[str]] = {"0": {"count(*)"}}
        for measure in self._measures:
            partials.setdefault(measure.split_by, {"count(*)"}).update(measure.partials)
        inputs = {name: (m, how) for m in self._measures for name, how in m.inputs.items()}
        with temp_database() as db:
            tables = _PartialResults(db, list(keys), partials)
            for batch in chain([empty_batch(self._schema)], rebatch(batches, ROWS_PER_QUERY)):
                columns = {name: how(batch[m.column.name]) for name, (m, how) in inputs.items()}
                columns |= {name: key.encode(batch[key.field.name]) for name, key in keys.items()}
                tables.add(pa.table(columns or {"row": pa.nulls(batch.num_rows)}))
            groups = _fetch(tables.select("0", *keys, "count(*)").limit(MAX_GROUPS + 1))
            if len(groups) > MAX_GROUPS:
                raise TooManyGroups
            answer = {k.field.name: k.decode(groups[n].combine_chunks()) for n, k in keys.items()}
            for measure in self._measures:
                answer[measure.name] = measure.result(
                    tables.select(measure.split_by, measure.total)
                )
                _check_size(*answer.values())
            return pa.table(answer)


def _fetch(relation: duckdb.DuckDBPyRelation) -> pa.Table:
    # A few rows at a time, since each may hold a long text.
    return read_at_most(relation.to_arrow_reader(64), MAX_ANSWER_BYTES, _TOO_LARGE)


def _check_size(*columns: pa.Array) -> None:
    if sum(column.nbytes for column in columns) > MAX_ANSWER_BYTES:
        raise OverLimit(_TOO_LARGE.format(most=MAX_ANSWER_BYTES // MIB))


class _PartialResults:
    """A table for each way to split the groups, with a column for each partial aggregate."""

    def __init__(
        self, db: duckdb.DuckDBPyConnection, keys: list[str], partials: dict[str, set[str]]
    ) -> None:
        self._db, self._keys, self._partials = db, keys, partials
        self._insert = 'CREATE TEMP TABLE "by {}" AS'

    def add(self, rows: pa.Table) -> None:
        self._db.register("batch", rows)
        for split_by, partials in self._partials.items():
            columns = [*self._keys, f"{split_by} AS split", *(f'{p} AS "{p}"' for p in partials)]
            query = f"SELECT {', '.join(columns)} FROM batch GROUP BY ALL"
            [(added,)] = self._db.execute(f"{self._insert.format(split_by)} {query}").fetchall()
            if split_by == "0" and added > MAX_GROUPS:
                raise TooManyGroups
        self._insert = 'INSERT INTO "by {}"'

    def select(self, split_by: str, *totals: str) -> duckdb.DuckDBPyRelation:
        """Merges the batches' results, and gives these totals for each group, in order."""
        merges = (
            f'{p[:3] if p.startswith(("min", "max")) else "sum"}("{p}") AS "{p}"'
            for p in self._partials[split_by]
        )
        keys, columns = ", ".join(self._keys), ", ".join([*self._keys, "split", *merges])
        return self._db.sql(f"""
            SELECT {", ".join(totals)} FROM (SELECT {columns} FROM "by {split_by}" GROUP BY ALL)
            {keys and f"GROUP BY {keys} ORDER BY {keys}"}
        """)


class _GroupKey:
    """Gives DuckDB one column to group by, and turns what it returns into the column's type."""

    def __init__(self, field: pa.Field) -> None:
        self.field = field
        # A nested value goes as bytes, so one example of each is kept to come back to.
        self._examples = pa.nulls(0, field.type)
        self._seen = _comparable(self._examples)

    def encode(self, values: pa.Array) -> pa.Array:
        encoded = _comparable(values)
        if pa.types.is_nested(values.type):
            new = pc.unique(encoded.filter(pc.invert(pc.is_in(encoded, self._seen))))
            self._seen = pa.concat_arrays([self._seen, new])
            if len(self._seen) > MAX_GROUPS:
                raise TooManyGroups
            examples = values.take(pc.index_in(new, encoded))
            self._examples = pa.concat_arrays([self._examples, examples])
            _check_size(self._examples)
        return encoded

    def decode(self, encoded: pa.Array) -> pa.Array:
        kind = self.field.type
        if pa.types.is_nested(kind):
            return self._examples.take(pc.index_in(encoded.cast(self._seen.type), self._seen))
        if pa.types.is_floating(kind):
            return _in_numeric_order(encoded).view(pa.float64()).cast(kind)
        return _as_type(encoded, kind)


@dataclass(frozen=True)
class _Measure:
    """One measure in SQL. A user's text is never part of that."""

    name: str
    function: str
    column: pa.Field
    # By its name in SQL, how to make each array that DuckDB is given from the column.
    inputs: dict[str, Callable[[pa.Array], pa.Array]]
    # The aggregates of one batch, and the aggregate of their merged results.
    partials: tuple[str, ...]
    total: str
    # Partial results are kept apart by this, within a group.
    split_by: str = "0"

    def result(self, totals: duckdb.DuckDBPyRelation) -> pa.Array:
        if self.function not in ("sum", "avg"):
            values = _fetch(totals)[0].combine_chunks()
            is_count = self.function.startswith("count")
            return values.fill_null(0) if is_count else _as_type(values, self.column.type)
        kind, rows = self.column.type, [total for (total,) in totals.fetchall()]
        if pa.types.is_floating(kind):
            return pa.array([self._of_doubles(each or []) for each in rows], pa.float64())
        scale = getattr(kind, "scale", 0)
        sums = [((high << 64) + low, count) if count else None for low, high, count in rows]
        if self.function == "avg":
            return pa.array([s and s[0] / (s[1] * 10**scale) for s in sums], pa.float64())
        kind = pa.decimal128(38, scale) if pa.types.is_decimal(kind) else pa.int64()
        fits = range(-(2**63), 2**63) if kind == pa.int64() else range(1 - 10**38, 10**38)
        if any(each and each[0] not in fits for each in sums):
            why = _("{name} is too large for a {kind}.")
            raise BadRequest(why.format(name=self.name, kind=type_name(kind)))
        return pa.array([each and Decimal(f"{each[0]}e-{scale}") for each in sums], kind)

    def _of_doubles(self, parts: list[tuple[int, int, int]]) -> float | None:
        """Rounds once. Each part is a sign and exponent, a sum of fractions, and their count."""
        total, special, divisor = 0, 0.0, 0
        for head, fractions, count in parts:
            sign, exponent = -1 if head < 0 else 1, head & _SPECIAL_EXPONENT
            divisor += count
            if exponent == _SPECIAL_EXPONENT:
                special += math.nan if fractions else sign * math.inf
            elif exponent:
                total += sign * (fractions + (count << _FRACTION_BITS)) << (exponent - 1)
            else:
                total += sign * fractions
        if not divisor:
            return None
        divisor = (divisor if self.function == "avg" else 1) << _SMALLEST_POWER
        try:
            return special or total / divisor
        except OverflowError:
            return math.inf if total > 0 else -math.inf


def _parse_measure(text: str, shape: Shape) -> _Measure:
    if text in ("count", "count(*)"):
        return _Measure(text, "count", None, {}, (), 'sum("count(*)")::BIGINT')
    if not (match := _MEASURE.fullmatch(text)):
        why = _(
            "Cannot measure {text!r}. Use count, or count, count_distinct, sum, min, max or "
            "avg with a column in brackets, as in sum(price)."
        )
        raise BadRequest(why.format(text=text[:200]))
    function, [column] = match[1], shape.select([match[2]]).arrow
    kind, n = column.type, shape.names.index(column.name)
    inputs: dict[str, Callable[[pa.Array], pa.Array]]
    partials: tuple[str, ...]
    split_by = "0"
    match function:
        case "count":
            inputs, partials = {f"valid{n}": pc.true_unless_null}, (f"count(valid{n})",)
            total = 'sum("{}")::BIGINT'
        case "count_distinct":
            inputs, partials, split_by = {f"distinct{n}": _comparable}, (), f"distinct{n}"
            total = "count(split)"
        case "min" | "max" if not pa.types.is_nested(kind):
            inputs, partials = {f"value{n}": _without_negative_zero}, (f"{function}(value{n})",)
            total = function + '("{}")'
        case "sum" | "avg" if pa.types.is_floating(kind):
            inputs, split_by = {f"bits{n}": _bits}, f"bits{n} >> {_FRACTION_BITS}"
            partials = (f"sum(bits{n} & {2**_FRACTION_BITS - 1})",)
            total = 'list((split, "{}", "count(*)")) FILTER (split IS NOT NULL)'
        case "sum" | "avg" if pa.types.is_decimal(kind):
            inputs = {f"low{n}": _low_half, f"high{n}": _high_half}
            partials = (f"sum(low{n})", f"sum(high{n})", f"count(low{n})")
            total = '(sum("{}"), sum("{}"), sum("{}"))'
        case "sum" | "avg" if pa.types.is_integer(kind):
            inputs, partials = {f"value{n}": plain}, (f"sum(value{n})", f"count(value{n})")
            total = '(sum("{}"), 0, sum("{}"))'
        case _:
            why = _("Cannot measure {text}: the column's type is {kind}.")
            raise BadRequest(why.format(text=text, kind=type_name(kind)))
    return _Measure(text, function, column, inputs, partials, total.format(*partials), split_by)


def _comparable(values: pa.Array) -> pa.Array:
    """Values that DuckDB finds equal exactly when `row_bytes` does, and sorts as documented."""
    if pa.types.is_nested(values.type):
        return pc.if_else(values.is_valid(), row_bytes(pa.record_batch([values], ["v"])), None)
    if pa.types.is_floating(values.type):
        return _in_numeric_order(_bits(pc.if_else(pc.is_nan(values), math.nan, values)))
    return stored_values(values)


def _in_numeric_order(bits: pa.Array) -> pa.Array:
    """Makes the bits of doubles sort as the doubles do. Done twice, it gives them back."""
    return pc.if_else(pc.less(bits, 0), pc.bit_wise_xor(bits, 2**63 - 1), bits)


def _bits(floats: pa.Array) -> pa.Array:
    return floats.cast(pa.float64()).view(pa.int64())


def _low_half(decimals: pa.Array) -> pa.Array:
    return pc.binary_slice(decimals.view(pa.binary(16)), 0, 8).view(pa.uint64())


def _high_half(decimals: pa.Array) -> pa.Array:
    return pc.binary_slice(decimals.view(pa.binary(16)), 8, 16).view(pa.int64())


def _without_negative_zero(values: pa.Array) -> pa.Array:
    """Makes -0.0 into 0.0. They are equal, so `min` and `max` would return the first seen."""
    is_float = pa.types.is_floating(values.type)
    return pc.add(values, pa.scalar(0, values.type)) if is_float else stored_values(values)


def _as_type(stored: pa.Array, kind: pa.DataType) -> pa.Array:
    return stored.cast(stored_values(pa.nulls(0, kind)).type).view(kind)
