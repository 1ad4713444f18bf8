"""Each type's extreme and signed values, every filter on them, and what a filter should pass.

Values are in their JSON form. Nothing here uses Carbon's code, so that it can judge Carbon.
"""

import base64
import math
import operator
import struct
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from uuid import UUID

_MOMENTS = [
    *("0001-01-01T00:00:00", "1965-03-04T23:59:59.500000", "1965-03-05T00:00:00"),
    *("1968-12-31T23:59:59.999999", "1969-12-31T23:59:59.999999", "1970-01-01T00:00:00"),
    *("2024-02-29T13:00:00.000001", "9999-12-31T23:59:59.999999"),
]
_ODD_FLOATS = ["-Infinity", "-0.0", 0.0, "NaN", "Infinity"]


def _base64(*values):
    return [base64.b64encode(value).decode() for value in values]


VALUES = {
    "boolean": [False, True],
    "int": [-(2**31), -11, -10, -1, 0, 9, 2**31 - 1],
    "long": [-(2**63), -(2**53) - 1, -1, 0, 10, 2**31 - 1, 2**63 - 1],
    "float": [-3.4028235e38, -1.5, 1e-45, 0.1, *_ODD_FLOATS],
    "double": [-1.7976931348623157e308, 5e-324, 0.1, 1e300, *_ODD_FLOATS],
    "decimal(9,2)": ["-9999999.90", "-1.29", "-1.28", "-0.01", "0.00", "1.28", "9999999.99"],
    "decimal(38,10)": [
        *(f"-{'9' * 28}.9999999990", "-0.0000000001", "0.0000000000"),
        *("922337203.6854775808", f"{'9' * 28}.9999999999"),
    ],
    "date": ["0001-01-01", "1968-12-31", "1969-01-01", "1969-12-31", "1970-01-01", "9999-12-31"],
    "time": ["00:00:00", "00:00:00.000001", "12:00:00", "23:59:59.999999"],
    "timestamp": _MOMENTS,
    "timestamptz": [f"{moment}+00:00" for moment in _MOMENTS],
    # Bounds are cut at 16 characters, and the upper one is then rounded up.
    "string": ["", "a", "añ'", "añ" * 10, "\ud7ff" * 17, "\uffff", "😀b", "\U0010ffff" * 17],
    "uuid": [str(UUID(int=n)) for n in (0, 2**63, 2**127 - 1, 2**127, 2**128 - 1)],
    "binary": _base64(b"", b"\0", b"\x7f\xff\x01", b"\x80", b"a" + b"\xff" * 17, b"\xff" * 17),
    "fixed[2]": _base64(b"\0\0", b"\x7f\xff", b"\x80\0", b"\xff\xff"),
}
PROMOTIONS = {"int": "long", "float": "double", "decimal(9,2)": "decimal(20,2)"}
WIDER_VALUES = {
    "long": [-(2**63), -(2**31) - 1, 2**31],
    "double": [0.1, -1e300],
    "decimal(20,2)": [f"-{'9' * 18}.90", "10000000.00"],
}
_COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
ORDERINGS = ("<", "<=", ">", ">=", "BETWEEN")


def family(kind):
    return kind.partition("(")[0].partition("[")[0]


def is_float(kind):
    return kind in ("float", "double")


def transforms(kind):
    """All that the spec allows."""
    allowed = {
        "bucket[3]": not is_float(kind) and kind != "boolean",
        "truncate[10]": family(kind) in ("int", "long", "decimal"),
        "truncate[2]": kind in ("string", "binary"),
        **dict.fromkeys(("year", "month", "day"), kind == "date" or kind.startswith("timestamp")),
        "hour": kind.startswith("timestamp"),
    }
    return ["identity", "void", *(name for name in allowed if allowed[name])]


def parsed(value, kind):
    """As a Python value that sorts as the type does."""
    parse = {
        "float": lambda given: struct.unpack("f", struct.pack("f", float(given)))[0],
        "double": float,
        "decimal": Decimal,
        "date": date.fromisoformat,
        "time": time.fromisoformat,
        "timestamp": datetime.fromisoformat,
        "timestamptz": datetime.fromisoformat,
        "binary": base64.b64decode,
        "fixed": base64.b64decode,
    }.get(family(kind))
    return value if value is None or parse is None else parse(value)


def promoted(value, kind):
    """What a value of this type reads as, once its column is wider."""
    return parsed(value, kind) if kind == "float" and isinstance(value, float) else value


def quoted(value):
    return "'" + value.replace("'", "''") + "'"


@dataclass(frozen=True)
class Filter:
    kind: str
    operator: str
    values: tuple = ()
    negated: bool = False

    def passes(self, value):
        """Null passes only IS NULL. NaN is unequal to every number, and in no order with any."""
        if self.operator == "IS NULL":
            return (value is None) != self.negated
        if value is None or (value == "NaN" and is_float(self.kind) and self.operator in ORDERINGS):
            return False
        value, given = parsed(value, self.kind), [parsed(v, self.kind) for v in self.values]
        match self.operator:
            case "= 'NaN'":
                verdict = math.isnan(value)
            case "IN":
                verdict = value in given
            case "BETWEEN":
                verdict = given[0] <= value <= given[1]
            case "starts_with":
                verdict = value.startswith(given[0])
            case comparison:
                verdict = _COMPARISONS[comparison](value, given[0])
        return verdict != self.negated

    def for_door(self, column):
        return self._text(column, lambda v, _: quoted(v) if isinstance(v, str) else str(v))

    def for_engine(self, column, literal, starts_with="starts_with"):
        """In SQL, NaN is above every number. The door's rule is spelled out instead."""
        text = self._text(column, literal, starts_with)
        has_order = is_float(self.kind) and self.operator in ORDERINGS
        return f"{text} AND NOT isnan({column})" if has_order else text

    def _text(self, column, literal, starts_with="starts_with"):
        values = [literal(value, self.kind) for value in self.values]
        text = {
            "IN": f"{column} IN ({', '.join(values)})",
            "BETWEEN": f"{column} BETWEEN {' AND '.join(values)}",
            "starts_with": f"{starts_with}({column}, {''.join(values)})",
        }.get(self.operator, " ".join([column, self.operator, *values]))
        return f"NOT ({text})" if self.negated else text


def filters(kind, values, random):
    """Every operator and its negation, with each of the values that a filter takes."""
    values = [v for v in values if not (is_float(kind) and v in ("NaN", "Infinity", "-Infinity"))]
    tests = [("IS NULL", ()), *([("= 'NaN'", ())] if is_float(kind) else [])]
    for value in values:
        pair = sorted([value, random.choice(values)], key=lambda each: parsed(each, kind))
        tests += [(comparison, (value,)) for comparison in _COMPARISONS]
        tests += [("IN", tuple(pair)), ("BETWEEN", tuple(pair))]
        if kind == "string":
            tests += [("starts_with", (value[:length],)) for length in (1, 2, 3, 17)]
    return [Filter(kind, *test, negated) for test in tests for negated in (False, True)]


def one_of_each(every, random):
    """One filter for each operator."""
    return list({each.operator: each for each in random.sample(every, len(every))}.values())
