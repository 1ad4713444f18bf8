"""Literals and casts, with the values that DuckDB gives them."""

import re
from collections.abc import Callable, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from uuid import UUID as Uuid

from sqlglot import exp

from governance.sql.portable import types as t
from governance.sql.portable.dialects import Dialect
from governance.sql.portable.types import Type, Untranslatable, Value, require
from storage.messages import _

_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,6})?"
# The spellings that every engine reads alike, and what checks each.
_TEXT_FORMS: dict[Type, tuple[str, Callable[[str], object]]] = {
    t.DATE: (_DAY, date.fromisoformat),
    t.TIME: (_CLOCK, time.fromisoformat),
    t.TIMESTAMP: (f"{_DAY}([ T]{_CLOCK})?", datetime.fromisoformat),
    t.TIMESTAMPTZ: (rf"{_DAY}([ T]{_CLOCK}(Z|[+-]\d\d(:\d\d)?)?)?", datetime.fromisoformat),
    t.UUID: (r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}", Uuid),
    t.BOOLEAN: ("true|false", str),
    **dict.fromkeys((t.INT, t.LONG), (r"-?\d{1,18}", str)),
    **dict.fromkeys(t.FLOATS, (r"-?\d{1,20}(\.\d{1,20})?|NaN|-?Infinity", str)),
}
_NAMED = {
    exp.DType.BOOLEAN: t.BOOLEAN,
    exp.DType.INT: t.INT,
    exp.DType.BIGINT: t.LONG,
    exp.DType.FLOAT: t.FLOAT,
    exp.DType.DOUBLE: t.DOUBLE,
    exp.DType.TEXT: t.TEXT,
    exp.DType.VARCHAR: t.TEXT,
    exp.DType.DATE: t.DATE,
    exp.DType.TIME: t.TIME,
    exp.DType.TIMESTAMP: t.TIMESTAMP,
    exp.DType.TIMESTAMPNTZ: t.TIMESTAMP,
    exp.DType.TIMESTAMPTZ: t.TIMESTAMPTZ,
    exp.DType.UUID: t.UUID,
}
# Up to this unscaled value and this scale, DuckDB gives the float nearest to a decimal.
_NEAREST = {t.FLOAT: (2**24, 10), t.DOUBLE: (2**53, 22)}


def literal(dialect: Dialect, node: exp.Literal) -> Value:
    text = node.name
    if node.is_string:
        return Value(dialect.cast(dialect.string(text), t.TEXT).sql, t.TEXT, text)
    if re.fullmatch(r"\d{1,38}", text, re.ASCII):
        kind = t.INT if int(text) < 2**31 else t.LONG if int(text) < 2**63 else t.HUGE
    elif parts := re.fullmatch(r"(\d*)\.(\d*)", text, re.ASCII):
        require(len(text) <= t.MAX_PRECISION)
        kind = t.decimal(len(parts[1]), len(parts[2]))
    else:
        require(re.fullmatch(r"\d*\.?\d*[eE][+-]?\d+", text, re.ASCII))
        kind = t.DOUBLE
    return dialect.cast(f"'{text}'", kind)


def named_type(node: exp.DataType) -> Type:
    sizes = [each.name for each in node.expressions]
    if node.this == exp.DType.DECIMAL and sizes and all(map(str.isdecimal, sizes)):
        precision, scale, *_ = *map(int, sizes), 0
        return t.decimal(precision - scale, scale)
    require(node.this in _NAMED and not sizes)
    return _NAMED[node.this]


def cast(dialect: Dialect, value: Value, to: Type) -> Value:
    kind = value.type
    if kind == to:
        return Value(value.sql, to)
    if value.text is not None:
        return _from_text(dialect, value.text, to)
    if kind.is_exact and to.is_exact and to.scale < kind.scale:
        return dialect.cast(f"ROUND({value}, {to.scale})", to)
    if kind in t.FLOATS and to in (t.INT, t.LONG):
        return dialect.cast(dialect.round_half_even.format(dialect.cast(value, t.DOUBLE)), to)
    if kind.kind in ("decimal", "hugeint") and to in t.FLOATS:
        return _nearest_float(dialect, value, to)
    require(
        kind == t.NULL
        or (kind.is_exact and to.is_number)
        or {kind, to} <= set(t.FLOATS)
        or {kind, to} <= set(t.MOMENTS)
        or (kind, to) == (t.BOOLEAN, t.INT)
        or (kind in (*t.INTEGERS, t.BOOLEAN, t.UUID) and to == t.TEXT)
    )
    return dialect.cast(value, to)


def unified(dialect: Dialect, values: Sequence[Value], *, comparing: bool = False) -> list[Value]:
    kind = t.common(values, comparing=comparing)
    return [cast(dialect, value, kind) for value in values]


def _from_text(dialect: Dialect, text: str, to: Type) -> Value:
    require(to in _TEXT_FORMS)
    form, read = _TEXT_FORMS[to]
    require(re.fullmatch(form, text, re.ASCII))
    try:
        return dialect.cast(f"'{read(text)}'", to)
    except ValueError:
        raise Untranslatable from None


def _nearest_float(dialect: Dialect, value: Value, to: Type) -> Value:
    largest, scale = _NEAREST[to]
    require(value.type.scale <= scale)
    result = dialect.cast(value, to)
    if 10**value.type.precision <= largest:
        return result
    beyond = f"ABS({value}) >= {Decimal(largest).scaleb(-value.type.scale):f}"
    return dialect.unless(beyond, _("a long decimal as a float"), value, result)
