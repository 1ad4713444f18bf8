"""The lossless reading of a value that another application stored.

JavaScript and its libraries write numbers as text, dates as instants, and nothing as "". Each
function here rewrites such a value in its type's own JSON form, or returns it as it is for the
strict parser to accept or refuse. A value with two possible readings has none.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from decimal import ROUND_HALF_UP, Context, Decimal
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

import pyarrow as pa

from storage.errors import BadValue
from storage.rows.canonical import is_bytes
from storage.rows.json_text import json_text, structure_in
from storage.rows.types import type_name
from storage.rows.values import DATE, NUMBER, Parser, parser

UTC_ZONE = "(?:Z|[+-]00(?::?00)?)"
MIDNIGHT = rf"[T ]00:00(?::00(?:\.0+)?)?{UTC_ZONE}?"

_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "1", "verdadero", "sí"), True),
    **dict.fromkeys(("false", "f", "no", "0", "falso"), False),
}
_DAY, _MIDNIGHT, _UTC = re.compile(DATE), re.compile(f"{MIDNIGHT}$"), re.compile(f"{UTC_ZONE}$")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}\.000")
_HEX = re.compile(r"\\x((?:[0-9a-fA-F]{2})*)")
_BARE_UUID = re.compile("(.{8})(.{4})(.{4})(.{4})(.{12})")
# What a Date's `toString` and `toUTCString` give.
_DATE_IN_WORDS = re.compile(
    r"([A-Z][a-z]{2},? (?:[A-Z][a-z]{2} [0-9]{2}|[0-9]{2} [A-Z][a-z]{2}) [1-9][0-9]{3} [0-9:]{8})"
    r" GMT([+-][0-9]{4})?(?: \(.*\))?"
)


def stored_parser(field: pa.Field) -> Parser:
    """Turns a stored JSON value into what Arrow stores for the field, or raises BadValue."""
    return parser(field, _respelling)


def _respelling(kind: pa.DataType) -> Parser:
    if pa.types.is_string(kind):
        return _text
    if is_bytes(kind):
        return partial(_bytes, pa.types.is_fixed_size_binary(kind))
    if pa.types.is_boolean(kind):
        return _boolean
    respell = structure_in if pa.types.is_nested(kind) else _FROM_TEXT.get(type_name(kind), str)
    return partial(_from_text, respell)


def _from_text(respell: Callable[[str], Any], value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip()
    return respell(text) if text else None


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return f"{value:f}" if isinstance(value, Decimal) else json_text(value)


def _boolean(value: Any) -> Any:
    if isinstance(value, str):
        return _from_text(lambda text: _BOOLEANS.get(text.lower(), text), value)
    return bool(value) if value in (0, 1) else value


def _integer(text: str) -> Any:
    if _THOUSANDS.fullmatch(text):
        raise BadValue(f"{text!r} may have a decimal point or a thousands separator")
    return Decimal(text) if NUMBER.fullmatch(text) else text


def _double(text: str) -> Any:
    """Only if the double, printed to as many digits, gives the same number back."""
    if not NUMBER.fullmatch(text):
        return text
    exact = Decimal(text)
    number = float(exact)
    digits = "".join(map(str, exact.as_tuple().digits))
    length = len(digits.rstrip("0")) or 1
    printed = Context(length, ROUND_HALF_UP).create_decimal(Decimal(number))
    if exact not in (printed, Decimal(repr(number))):
        raise BadValue(f"{text[:60]!r} would be rounded; use a decimal or string column")
    return number


def _instant(text: str) -> str:
    if match := _DATE_IN_WORDS.fullmatch(text):
        with suppress(ValueError):
            moment: datetime = parsedate_to_datetime(f"{match[1]} {match[2] or '+0000'}")
            return moment.isoformat()
    # To JavaScript a date alone is its midnight in UTC, on any machine.
    return f"{text}T00:00:00Z" if _DAY.fullmatch(text) else text


def _timestamp(text: str) -> str:
    """With another offset, the local time and the time in UTC would be two readings."""
    return _UTC.sub("", _instant(text))


def _date(text: str) -> str:
    day = _MIDNIGHT.sub("", _instant(text))
    return day if _DAY.fullmatch(day) else text


def _time(text: str) -> str:
    return f"0{text}" if text[1:2] == ":" else text


def _uuid(text: str) -> str:
    return "-".join(match.groups()) if (match := _BARE_UUID.fullmatch(text)) else text


def _bytes(fixed: bool, value: Any) -> Any:
    """A Buffer as JSON.stringify writes it, or a `bytea` as PostgreSQL prints it."""
    match value:
        case {"type": "Buffer", "data": list(data), **rest} if not rest:
            if all(type(byte) is int and 0 <= byte < 256 for byte in data):
                return bytes(data)
        case str() if digits := _HEX.fullmatch(value):
            return bytes.fromhex(digits[1])
        case "" if fixed:
            return None
    return value


_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "int": _integer,
    "long": _integer,
    "float": _double,
    "double": _double,
    "date": _date,
    "time": _time,
    "timestamp": _timestamp,
    "timestamptz": _instant,
    "uuid": _uuid,
}
