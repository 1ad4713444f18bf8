"""The operators and the scalar, aggregate and window functions that are translated.

None has a side effect, looks anything up by name, or can make a value much larger.
"""

from collections.abc import Callable, Sequence
from functools import partial

from governance.sql.portable import types as t
from governance.sql.portable.casts import cast, unified
from governance.sql.portable.dialects import Dialect
from governance.sql.portable.types import Value, require
from storage.messages import _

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
    exact = t.HUGE if kind in t.INTEGERS else t.decimal(t.MAX_PRECISION, kind.scale)
    wide = t.DOUBLE if kind in t.FLOATS else exact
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


# What DuckDB's `trim` removes: Unicode's space separators.
SPACES = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
# Engines differ on the case of other letters, such as ß and the Greek sigma.
UPPER = "".join(map(chr, [*range(0x41, 0x5B), *range(0xC0, 0xD7), *range(0xD8, 0xDF)]))
OTHER_LETTER = r"[^\u0001-\u00b4\u00b6-\u00de\u00e0-\u00fe\u2000-\u20ff]"
TRUNCATIONS = ("year", "quarter", "month", "week", "day", "hour", "minute", "second")
# Each unit of an interval, in one that every engine has.
UNITS = {unit: (1, unit) for unit in ("year", "month", "day", "hour", "minute", "second")}
UNITS |= {"quarter": (3, "month"), "week": (7, "day")}


def arithmetic(dialect: Dialect, operator: str, left: Value, right: Value) -> Value:
    if t.DATE in (left.type, right.type):
        return _days(dialect, operator, left, right)
    require(left.type.is_number and right.type.is_number)
    kind = t.common([left, right], comparing=operator != "%")
    if operator == "/":
        kind = t.FLOAT if kind == t.FLOAT else t.DOUBLE
        return dialect.cast(f"{dialect.cast(left, kind)} / {dialect.cast(right, kind)}", kind)
    if kind.kind == "decimal":
        a, b = left.type, right.type
        product = a.digits + b.digits, a.scale + b.scale
        digits, scale = product if operator == "*" else (kind.digits + 1, kind.scale)
        return dialect.cast(f"{left} {operator} {right}", t.decimal(digits, scale))
    require(operator != "%" or kind.is_exact)
    left, right = cast(dialect, left, kind), cast(dialect, right, kind)
    return dialect.cast(f"{left} {operator} {right}", kind)


def _days(dialect: Dialect, operator: str, left: Value, right: Value) -> Value:
    if operator == "-" and left.type == right.type:
        return dialect.cast(dialect.days_between.format(left, right), t.LONG)
    require(operator in "+-" and right.type == t.INT)
    return Value(f"({left} {operator} {right})", t.DATE)


def shifted(dialect: Dialect, moment: Value, count: int, unit: str) -> Value:
    require(moment.type in t.MOMENTS and unit in UNITS)
    start = cast(dialect, moment, t.TIMESTAMP) if moment.type == t.DATE else moment
    times, unit = UNITS[unit]
    return Value(f"({start} + INTERVAL '{count * times}' {unit})", start.type)


def date_part(part: str, dialect: Dialect, moment: Value) -> Value:
    require(moment.type in t.MOMENTS and part in dialect.date_parts)
    template = dialect.date_parts[part]
    return dialect.cast(template.format(cast(dialect, moment, t.TIMESTAMP)), t.LONG)


def _date_trunc(dialect: Dialect, unit: Value, moment: Value) -> Value:
    require(moment.type in t.MOMENTS and (name := (unit.text or "").lower()) in TRUNCATIONS)
    kind = t.TIMESTAMP if moment.type == t.DATE else moment.type
    return dialect.cast(f"DATE_TRUNC('{name}', {cast(dialect, moment, kind)})", kind)


def _abs(dialect: Dialect, number: Value) -> Value:
    require(number.type.is_number)
    return Value(f"ABS({number})", number.type)


def _whole(name: str, dialect: Dialect, number: Value) -> Value:
    """Translates CEIL or FLOOR. Spark's own would make a double an integer."""
    require((kind := number.type).is_number)
    if kind.kind == "decimal":
        return dialect.cast(f"{name}({number})", t.decimal(kind.precision, 0))
    x = cast(dialect, number, t.DOUBLE)
    near = dialect.round_half_even.format(x)
    beyond, step = ("<", "+") if name == "CEIL" else (">", "-")
    whole = f"CASE WHEN {near} {beyond} {x} THEN {near} {step} 1 ELSE {near} END"
    return dialect.cast(whole, t.FLOAT if kind == t.FLOAT else t.DOUBLE)


def rounded(dialect: Dialect, number: Value, places: int = 0) -> Value:
    """Translates ROUND, in which halves go away from zero."""
    require((kind := number.type).is_number)
    if kind.is_exact:
        if places >= kind.scale:
            return number
        return cast(dialect, number, t.decimal(kind.precision - places, places))
    require(places <= 15)
    x, shift = cast(dialect, number, t.DOUBLE), dialect.cast(10**places, t.DOUBLE)
    scaled = f"({x} * {shift})"
    near = dialect.round_half_even.format(scaled)
    whole = f"CASE WHEN ABS({scaled} - {near}) = 0.5 THEN {scaled} + SIGN({x}) / 2 ELSE {near} END"
    # Above this the product could overflow, and every double is whole.
    return dialect.cast(f"CASE WHEN ABS({x}) > 1e290 THEN {x} ELSE {whole} / {shift} END", kind)


def _of_positive(name: str, outside: str, what: str, dialect: Dialect, number: Value) -> Value:
    require(number.type.is_number)
    x = cast(dialect, number, t.DOUBLE)
    result = Value(f"{name}({x})", t.DOUBLE)
    return dialect.unless(f"{x} {outside}", what, x, result)


def recased(old: str, new: str, dialect: Dialect, text: Value) -> Value:
    require(text.type == t.TEXT)
    result = Value(f"TRANSLATE({text}, '{old}', '{new}')", t.TEXT)
    unsure = dialect.matches.format(text, dialect.string(OTHER_LETTER))
    return dialect.unless(unsure, _("the case of letters outside Latin-1"), text, result)


lower = partial(recased, UPPER, UPPER.lower())


def like(dialect: Dialect, text: Value, pattern: Value) -> Value:
    """Translates LIKE. To DuckDB, a backslash in a pattern is an ordinary character."""
    require(text.type == pattern.type == t.TEXT)
    return Value(dialect.like.format(text, pattern), t.BOOLEAN)


def trimmed(side: str, dialect: Dialect, text: Value, characters: Value | None = None) -> Value:
    require(text.type == t.TEXT and (characters is None or characters.type == t.TEXT))
    return Value(f"TRIM({side} {characters or dialect.string(SPACES)} FROM {text})", t.TEXT)


def _length(dialect: Dialect, text: Value) -> Value:
    require(text.type == t.TEXT)
    return dialect.cast(f"LENGTH({text})", t.LONG)


def _substring(dialect: Dialect, text: Value, start: int, length: int | None = None) -> Value:
    """Translates SUBSTRING, but not with a start before 1, on which engines differ."""
    require(text.type == t.TEXT and start >= 1)
    rest = "" if length is None else f" FOR {length}"
    return Value(f"SUBSTRING({text} FROM {start}{rest})", t.TEXT)


def _end(name: str, dialect: Dialect, text: Value, count: int) -> Value:
    require(text.type == t.TEXT)
    return Value(f"{name}({text}, {count})", t.TEXT)


def _one_of(name: str, dialect: Dialect, *values: Value) -> Value:
    alike = unified(dialect, values)
    call = f"{name}({', '.join(map(str, alike))})"
    return alike[0] if len(alike) == 1 else Value(call, alike[0].type)


def _nullif(dialect: Dialect, value: Value, other: Value) -> Value:
    left, right = unified(dialect, [value, other], comparing=True)
    return Value(f"(CASE WHEN {left} = {right} THEN NULL ELSE {value} END)", value.type)


SCALARS: dict[str, Callable[..., Value]] = {
    "abs": _abs,
    "ceil": partial(_whole, "CEIL"),
    "ceiling": partial(_whole, "CEIL"),
    "floor": partial(_whole, "FLOOR"),
    "sqrt": partial(_of_positive, "SQRT", "< 0", _("sqrt of this number")),
    "ln": partial(_of_positive, "LN", "<= 0", _("ln of this number")),
    "lower": lower,
    "upper": partial(recased, UPPER.lower(), UPPER),
    "length": _length,
    "ltrim": partial(trimmed, "LEADING"),
    "rtrim": partial(trimmed, "TRAILING"),
    "coalesce": partial(_one_of, "COALESCE"),
    "ifnull": partial(_one_of, "COALESCE"),
    "greatest": partial(_one_of, "GREATEST"),
    "least": partial(_one_of, "LEAST"),
    "nullif": _nullif,
    "date_trunc": _date_trunc,
    "date_part": lambda dialect, part, at: date_part((part.text or "").lower(), dialect, at),
    **{part: partial(date_part, part) for part in TRUNCATIONS},
}
# After their first argument, these take only whole numbers that are written out, and not negative.
WITH_COUNTS: dict[str, Callable[..., Value]] = {
    "round": rounded,
    "substring": _substring,
    "substr": _substring,
    "left": partial(_end, "LEFT"),
    "right": partial(_end, "RIGHT"),
}
