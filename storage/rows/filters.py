"""Parses a row filter, written as in SQL, and applies it to Arrow batches."""

import math
from collections.abc import Callable
from decimal import Decimal
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg import expressions as ice
from pyiceberg.expressions.literals import LongLiteral
from pyiceberg.expressions.visitors import bind, rewrite_not
from pyiceberg.schema import Schema
from pyiceberg.types import TimestampNanoType, TimestamptzNanoType
from sqlglot import Dialect, exp
from sqlglot.errors import SqlglotError

from storage.errors import BadRequest, BadValue
from storage.messages import _
from storage.rows.arrays import build, plain, stored_values
from storage.rows.shape import Shape, no_such_column
from storage.rows.types import opaque_type
from storage.rows.values import parser

MAX_FILTER_LENGTH = 8000

_Predicate = Callable[..., ice.BooleanExpression]
_OPERATORS: dict[type, _Predicate] = {
    exp.EQ: ice.EqualTo,
    exp.NEQ: ice.NotEqualTo,
    exp.LT: ice.LessThan,
    exp.LTE: ice.LessThanOrEqual,
    exp.GT: ice.GreaterThan,
    exp.GTE: ice.GreaterThanOrEqual,
}
_NAN_TESTS: dict[type, _Predicate] = {exp.EQ: ice.IsNaN, exp.NEQ: ice.NotNaN}
_IN: _Predicate = ice.In
_IS_NULL: _Predicate = ice.IsNull
_STARTS_WITH: _Predicate = ice.StartsWith
GRAMMAR = _(
    "Compare a column with a value by =, !=, <, <=, >, >=, IN, BETWEEN, IS NULL or "
    "starts_with(column, 'text'), and join the tests by AND, OR and NOT."
)

_COMPARISONS = {
    ice.BoundEqualTo: pc.equal,
    ice.BoundNotEqualTo: pc.not_equal,
    ice.BoundLessThan: pc.less,
    ice.BoundLessThanOrEqual: pc.less_equal,
    ice.BoundGreaterThan: pc.greater,
    ice.BoundGreaterThanOrEqual: pc.greater_equal,
}

# PyIceberg binds a number to a timestamp, but not yet to one in nanoseconds.
for _kind in (TimestampNanoType, TimestamptzNanoType):
    vars(LongLiteral)["to"].register(_kind, lambda literal, kind: literal)


def parse_filter(text: str, shape: Shape) -> ice.BooleanExpression:
    """Returns the filter as an Iceberg expression. Values are spelled as they are in rows."""
    if len(text) > MAX_FILTER_LENGTH:
        why = _("A filter has at most {most:,} characters.")
        raise BadRequest(why.format(most=MAX_FILTER_LENGTH))
    try:
        trees = Dialect().parse_into(exp.Condition, text)
        if len(trees) == 1 and trees[0]:
            return _condition(trees[0], shape)
    except (SqlglotError, ArithmeticError):
        pass
    except RecursionError:
        raise BadRequest(_("The filter is nested too deep.")) from None
    why = _("Cannot read the filter {text!r}. {grammar}")
    raise BadRequest(why.format(text=text[:200], grammar=GRAMMAR))


def _condition(node: Any, shape: Shape) -> ice.BooleanExpression:
    match node:
        case exp.Paren():
            return _condition(node.this, shape)
        case exp.Not():
            return ice.Not(_condition(node.this, shape))
        case exp.And() | exp.Or():
            join = ice.And if isinstance(node, exp.And) else ice.Or
            return join(*(_condition(part, shape) for part in node.flatten()))
        case exp.Boolean():
            return ice.AlwaysTrue() if node.this else ice.AlwaysFalse()
    test = _test(node, shape)
    return ice.Not(test) if node.args.get("negate") else test


def _test(node: Any, shape: Shape) -> ice.BooleanExpression:
    if compare := _OPERATORS.get(type(node)):
        column = _Column(node.this, shape)
        if type(node) in _NAN_TESTS and column.is_float and node.expression.name == "NaN":
            return _NAN_TESTS[type(node)](column.name)
        return compare(column.name, column.value(node.expression))
    match node:
        case exp.In() if node.expressions:
            column = _Column(node.this, shape)
            return _IN(column.name, [column.value(each) for each in node.expressions])
        case exp.Between() if not node.args.get("symmetric"):
            low = exp.GTE(this=node.this, expression=node.args["low"])
            high = exp.LTE(this=node.this, expression=node.args["high"])
            return ice.And(_test(low, shape), _test(high, shape))
        case exp.Is() if isinstance(node.expression, exp.Null):
            # A required member is null too, where the struct around it is.
            path = _Column(node.this, shape).path
            tests = [_IS_NULL(".".join(path[: end + 1])) for end in range(len(path))]
            return ice.Or(ice.AlwaysFalse(), *tests)
        case exp.StartsWith() if (column := _Column(node.this, shape)).type == pa.string():
            return _STARTS_WITH(column.name, column.value(node.expression))
    raise _unsupported(node)


def _unsupported(node: Any) -> BadRequest:
    why = _("Cannot filter by {sql:.200}. {grammar}")
    return BadRequest(why.format(sql=node.sql(), grammar=GRAMMAR))


class _Column:
    def __init__(self, node: Any, shape: Shape) -> None:
        if not isinstance(node, exp.Column | exp.Dot):
            raise _unsupported(node)
        self.path = [part.name for part in node.parts]
        self.name, self.type = ".".join(self.path), pa.struct(shape.arrow)
        for name in self.path:
            if not pa.types.is_struct(self.type) or name not in self.type.names:
                raise BadRequest(no_such_column(self.name, shape.names))
            self.opaque = opaque_type(field := self.type.field(name))
            self.type = field.type
        self.is_float = pa.types.is_floating(self.type)

    def value(self, node: Any) -> Any:
        """Parses a literal as Iceberg stores it. One that does not fit is refused, not rounded."""
        if pa.types.is_nested(self.type):
            why = _("Column {name!r} is nested, so it takes only IS NULL.")
            raise BadRequest(why.format(name=self.name))
        if self.opaque:
            why = _("Column {name!r} is a {kind}, so it takes only IS NULL.")
            raise BadRequest(why.format(name=self.name, kind=self.opaque))
        try:
            parsed = parser(pa.field("", self.type))(read_literal(node))
        except BadValue as error:
            why = _("Cannot filter on {name!r}: {problem}.")
            raise BadRequest(why.format(name=self.name, problem=error.problem)) from None
        if self.is_float and not math.isfinite(parsed):
            why = _("Compare {name!r} with a finite number, or by = 'NaN'.")
            raise BadRequest(why.format(name=self.name))
        return stored_values(build([parsed], self.type))[0].as_py()


def read_literal(node: Any) -> Any:
    if isinstance(node, exp.Boolean) or node.is_string:
        return node.this
    number = node.this if isinstance(node, exp.Neg) else node
    if isinstance(number, exp.Literal) and not number.is_string:
        return Decimal(number.this if number is node else f"-{number.this}")
    why = _("{sql:.200} is not a value. Put text in single quotes; use IS NULL.")
    raise BadRequest(why.format(sql=node.sql()))


class RowFilter:
    """Applies an Iceberg expression to Arrow batches, with SQL's rules for null."""

    def __init__(self, expression: ice.BooleanExpression, schema: Schema) -> None:
        self.expression, self._schema = rewrite_not(expression), schema
        try:
            self._bound = bind(schema, self.expression, case_sensitive=True)
        except (ValueError, TypeError, ArithmeticError) as error:
            why = _("Cannot filter by {expression!s:.200}: {error!s:.200}")
            raise BadRequest(why.format(expression=expression, error=error)) from None
        self.columns = {self._path(test.term)[0] for test in _tests(self._bound)}

    def mask(self, batch: pa.RecordBatch) -> pa.Array:
        """True for the rows that pass, and never null."""
        return self._mask(self._bound, batch).fill_null(False)

    def values_of(self, name: str, kind: pa.DataType) -> pa.Array:
        """The values with which =, != and IN compare a top-level column of this type."""
        literals: list[Any] = []
        for test in (each for each in _tests(self._bound) if self._path(each.term) == [name]):
            if isinstance(test, ice.BoundEqualTo | ice.BoundNotEqualTo):
                literals.append(test.literal)
            elif isinstance(test, ice.BoundIn | ice.BoundNotIn):
                literals += test.literals
        none = plain(pa.nulls(0, kind))
        return _literals(literals, stored_values(none).type).view(none.type) if literals else none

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
        values = stored_values(reduce(_member, self._path(node.term), batch.to_struct_array()))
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


def _tests(node: Any) -> list[Any]:
    if isinstance(node, ice.And | ice.Or):
        return _tests(node.left) + _tests(node.right)
    return [node] if isinstance(node, ice.BoundPredicate) else []


def _member(struct: pa.Array, name: str) -> pa.Array:
    return pc.struct_field(struct, [struct.type.names.index(name)])


def _literals(literals: Any, kind: pa.DataType) -> pa.Array:
    return pa.array([literal.value for literal in literals], kind)
