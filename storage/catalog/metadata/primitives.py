"""Checks Iceberg's primitive types: their names, their defaults and their transforms."""

import re
from collections.abc import Callable
from datetime import date, datetime, time
from typing import Any
from uuid import UUID

from storage.catalog.metadata.json_input import JsonObject, is_integer

TIMESTAMPS = {"timestamp", "timestamptz", "timestamp_ns", "timestamptz_ns"}
SINCE_V3 = {"timestamp_ns", "timestamptz_ns", "unknown", "variant", "geometry", "geography"}
NESTED = {"struct", "list", "map"}
MAX_PRECISION = 38

_PLAIN = re.compile(
    r"boolean|int|long|float|double|date|time|timestamp(tz)?(_ns)?|string|uuid|binary|unknown"
    r"|variant|fixed\[\s*\d{1,9}\s*\]",
    re.ASCII,
)
_DECIMAL = re.compile(r"decimal\(\s*(\d{1,2})\s*,\s*(\d{1,2})\s*\)", re.ASCII)
_SPATIAL = re.compile(
    r"geometry(\([^(),]+\))?"
    r"|geography(\([^(),]+(,\s*(spherical|vincenty|thomas|andoyer|karney))?\s*\))?"
)
_TRANSFORM = re.compile(
    r"identity|void|year|month|day|hour|(bucket|truncate)\[[1-9]\d{0,8}\]", re.ASCII
)

_TRUNCATABLE = {"int", "long", "decimal", "string", "binary"}
_BUCKETABLE = _TRUNCATABLE | TIMESTAMPS | {"date", "time", "uuid", "fixed"}
_SOURCES = {
    "identity": _BUCKETABLE | {"boolean", "float", "double", "unknown"},
    "bucket": _BUCKETABLE,
    "truncate": _TRUNCATABLE,
    **dict.fromkeys(("year", "month", "day"), TIMESTAMPS | {"date"}),
    "hour": TIMESTAMPS,
}


def family(name: str) -> str:
    """A type or transform without its parameters: `decimal` for `decimal(9, 2)`."""
    return name.partition("(")[0].partition("[")[0]


def read_primitive(holder: JsonObject, key: str) -> str:
    """Returns a type's name as Java spells it, so that equal types compare equal."""
    written = holder.text(key)
    name = written.lower()
    if _PLAIN.fullmatch(name):
        return "".join(name.split())
    if _SPATIAL.fullmatch(name):
        return family(name) + written[len(family(name)) :]
    if decimal := _DECIMAL.fullmatch(name):
        precision, scale = map(int, decimal.groups())
        if not 1 <= precision <= MAX_PRECISION:
            holder.refuse(key, f"a decimal of precision 1 to {MAX_PRECISION}")
        return f"decimal({precision}, {scale})"
    return holder.refuse(key, "an Iceberg type")


def read_transform(field: JsonObject) -> str:
    transform = field.text("transform").lower()
    if not _TRANSFORM.fullmatch(transform):
        known = "identity, bucket[N], truncate[N], year, month, day, hour or void"
        field.refuse("transform", known)
    return transform


def can_transform(transform: str, type_name: str) -> bool:
    return transform == "void" or family(type_name) in _SOURCES.get(family(transform), ())


def is_value_of(type_name: str, value: Any) -> bool:
    """Whether JSON can be a default of the type. Engines cannot load a schema with a bad one."""
    check = _VALUES.get(family(type_name))
    try:
        return check is not None and check(value, type_name)
    except (AttributeError, TypeError, ValueError):
        return False


def _is_timestamp(value: Any, type_name: str) -> bool:
    offset = datetime.fromisoformat(value).utcoffset()
    return "T" in value and not offset and (offset is not None) == ("tz" in type_name)


def _is_decimal(value: Any, type_name: str) -> bool:
    scale = int(type_name.partition(",")[2].rstrip(")"))
    number = re.fullmatch(r"[-+]?\d+(?:\.(\d+))?(?:[eE]([-+]?\d{1,3}))?", value, re.ASCII)
    return number is not None and len(number[1] or "") - int(number[2] or 0) == scale


_VALUES: dict[str, Callable[[Any, str], bool]] = {
    "boolean": lambda value, _: isinstance(value, bool),
    "int": lambda value, _: is_integer(value, 32),
    "long": lambda value, _: is_integer(value, 64),
    "float": lambda value, _: type(value) in (int, float),
    "double": lambda value, _: type(value) in (int, float),
    "decimal": _is_decimal,
    "string": lambda value, _: isinstance(value, str),
    "uuid": lambda value, _: str(UUID(value)) == value.lower(),
    "date": lambda value, _: date.fromisoformat(value).isoformat() == value,
    "time": lambda value, _: time.fromisoformat(value).tzinfo is None and ":" in value,
    "binary": lambda value, _: len(bytes.fromhex(value)) * 2 == len(value),
    "fixed": lambda value, name: name == f"fixed[{len(bytes.fromhex(value))}]",
    "struct": lambda value, _: isinstance(value, dict),
    "list": lambda value, _: isinstance(value, list),
    "map": lambda value, _: isinstance(value, dict),
    **dict.fromkeys(TIMESTAMPS, _is_timestamp),
}
