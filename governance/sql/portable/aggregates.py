"""The aggregate and window functions that are translated."""

from collections.abc import Sequence

from governance.sql.portable import types as t
from governance.sql.portable.casts import cast
from governance.sql.portable.dialects import Dialect
from governance.sql.portable.types import Value, require

DEVIATIONS = {"stddev": "STDDEV_SAMP", "stddev_samp": "STDDEV_SAMP", "stddev_pop": "STDDEV_POP"}
AGGREGATES = {"count", "sum", "avg", "min", "max", *DEVIATIONS}
RANKS = {"row_number", "rank", "dense_rank"}
NEIGHBOURS = {"lag", "lead"}


def aggregate(dialect: Dialect, name: str, value: Value, *, distinct: bool, over: str) -> Value:
    def call(function: str, operand: Value) -> str:
        return f"({function}({'DISTINCT ' * distinct}{operand}){over})"

    kind = value.type
    require(kind not in (t.NESTED, t.NULL))
    if name == "count":
        return Value(call("COUNT", value), t.LONG)
    if name in ("min", "max"):
        return Value(call(name.upper(), value), kind)
    require(kind.is_number)
    if name in DEVIATIONS:
        return Value(call(DEVIATIONS[name], cast(dialect, value, t.DOUBLE)), t.DOUBLE)
    wide = (
        t.DOUBLE
        if kind in t.FLOATS
        else t.HUGE
        if kind in t.INTEGERS
        else t.decimal(t.MAX_PRECISION, kind.scale)
    )
    total = Value(call("SUM", cast(dialect, value, wide)), wide)
    if name == "sum":
        return total
    # The engines' own averages of exact numbers keep fewer digits than a double has.
    return Value(f"({dialect.cast(total, t.DOUBLE)} / NULLIF({call('COUNT', value)}, 0))", t.DOUBLE)


def rank(dialect: Dialect, name: str, over: str) -> Value:
    return dialect.cast(f"{name.upper()}(){over}", t.LONG)


def neighbour(name: str, value: Value, offsets: Sequence[int], over: str) -> Value:
    require(value.type not in (t.NESTED, t.NULL) and len(offsets) < 2)
    return Value(f"({name.upper()}({value}, {offsets[0] if offsets else 1}){over})", value.type)
