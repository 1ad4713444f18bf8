"""Iceberg row filters, applied to Arrow batches with SQL's rules for null."""

from decimal import Decimal
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg import expressions as ice
from pyiceberg.expressions.parser import parse
from pyiceberg.expressions.visitors import bind, rewrite_not
from pyiceberg.schema import Schema
from pyiceberg.types import IntegerType, LongType
from pyparsing import ParseBaseException

from storage.errors import BadRequest
from storage.rows.arrays import plain, ticks

_COMPARISONS = {
    ice.BoundEqualTo: pc.equal,
    ice.BoundNotEqualTo: pc.not_equal,
    ice.BoundLessThan: pc.less,
    ice.BoundLessThanOrEqual: pc.less_equal,
    ice.BoundGreaterThan: pc.greater,
    ice.BoundGreaterThanOrEqual: pc.greater_equal,
}


class RowFilter:
    def __init__(self, given: str | ice.BooleanExpression, schema: Schema) -> None:
        try:
            self.expression = rewrite_not(parse(given) if isinstance(given, str) else given)
            _refuse_rounding(self.expression, schema)
            self._bound = bind(schema, self.expression, case_sensitive=True)
        except (ParseBaseException, ValueError, TypeError, ArithmeticError) as error:
            raise BadRequest(f"Cannot filter by {given!s:.200}: {error!s:.200}") from None
        self._schema = schema
        self.columns = {self._path(term)[0] for term in _terms(self._bound)}

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.filter(self.mask(batch))

    def mask(self, batch: pa.RecordBatch) -> pa.Array:
        """True for the rows that pass, and never null."""
        return self._mask(self._bound, batch).fill_null(False)

    def _path(self, term: Any) -> list[str]:
        """The names from a column down through its structs to the field."""
        accessor, fields, path = term.ref().accessor, self._schema.fields, []
        while accessor:
            path.append((field := fields[accessor.position]).name)
            accessor, fields = accessor.inner, getattr(field.field_type, "fields", ())
        return path

    def _mask(self, node: Any, batch: pa.RecordBatch) -> pa.Array:
        if isinstance(node, ice.And | ice.Or):
            combine = pc.and_kleene if isinstance(node, ice.And) else pc.or_kleene
            return combine(self._mask(node.left, batch), self._mask(node.right, batch))
        if isinstance(node, ice.AlwaysTrue | ice.AlwaysFalse):
            return pa.repeat(isinstance(node, ice.AlwaysTrue), batch.num_rows)
        values = ticks(plain(reduce(_member, self._path(node.term), batch.to_struct_array())))
        if compare := _COMPARISONS.get(type(node)):
            return compare(values, _literals([node.literal], values.type)[0])
        if isinstance(node, ice.BoundIn | ice.BoundNotIn):
            listed = _literals(node.literals, values.type)
            if pa.types.is_floating(values.type):  # `is_in` compares bits, and -0.0 equals 0.0.
                zeros = listed.filter(pc.equal(listed, 0))
                listed = pa.concat_arrays([listed, pc.negate(zeros)])
            found = pc.is_in(values, listed)
            mask = pc.if_else(values.is_valid(), found, None)
        elif isinstance(node, ice.BoundStartsWith | ice.BoundNotStartsWith):
            mask = pc.starts_with(values, node.literal.value)
        elif isinstance(node, ice.BoundIsNaN | ice.BoundNotNaN):
            mask = pc.is_nan(values)
        else:
            mask = values.is_null()
        negated = ice.BoundNotIn | ice.BoundNotStartsWith | ice.BoundNotNaN | ice.BoundNotNull
        return pc.invert(mask) if isinstance(node, negated) else mask


def _refuse_rounding(node: Any, schema: Schema) -> None:
    """Binding would turn `id = 1.5` into `id = 2`."""
    if isinstance(node, ice.And | ice.Or):
        _refuse_rounding(node.left, schema)
        _refuse_rounding(node.right, schema)
    for literal in [node.literal] if hasattr(node, "literal") else getattr(node, "literals", ()):
        is_whole = isinstance(schema.find_type(node.term.name), IntegerType | LongType)
        if is_whole and Decimal(literal.value) % 1:
            raise ValueError(f"{node.term.name} holds whole numbers")


def _terms(node: Any) -> list[Any]:
    if isinstance(node, ice.And | ice.Or):
        return _terms(node.left) + _terms(node.right)
    return [node.term] if isinstance(node, ice.BoundPredicate) else []


def _member(struct: pa.Array, name: str) -> pa.Array:
    return pc.struct_field(struct, [struct.type.names.index(name)])


def _literals(literals: Any, kind: pa.DataType) -> pa.Array:
    return pa.array([literal.value for literal in literals], kind)
