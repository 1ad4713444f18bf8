"""A field's defaults.

`initial-default` is its value in the files that were written before it was added, and
`write-default` in a new row that does not give it.
"""

from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import orjson
import pyarrow as pa

from storage.rows.arrays import build
from storage.rows.types import FIELD_ID, INITIAL_DEFAULT, WRITE_DEFAULT
from storage.tables.files import UnsupportedTable

_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)


def has_initial_default(field: pa.Field) -> bool:
    return INITIAL_DEFAULT in (field.metadata or {})


def initial_default(field: pa.Field) -> pa.Array:
    """An array of one value, which is null where the field has no default."""
    try:
        return _default(field, INITIAL_DEFAULT)
    except _MALFORMED:
        raise UnsupportedTable(
            f"The initial default of column {field.name!r} is not a value of its type."
        ) from None


def has_write_default(field: pa.Field) -> bool:
    return WRITE_DEFAULT in (field.metadata or {})


def write_default(field: pa.Field) -> pa.Array:
    """An array of one value, which is null where the field has no default."""
    try:
        return _default(field, WRITE_DEFAULT)
    except _MALFORMED:
        raise UnsupportedTable(
            f"The write default of column {field.name!r} is not a value of its type."
        ) from None


def _default(field: pa.Field, which: bytes) -> pa.Array:
    return build([_value(_declared(field, which), field.type, which)], field.type)


def _declared(field: pa.Field, which: bytes) -> Any:
    return orjson.loads((field.metadata or {}).get(which, b"null"))


def _value(given: Any, kind: pa.DataType, which: bytes) -> Any:
    """From the spec's JSON single-value serialization."""
    if given is None:
        return None
    if pa.types.is_struct(kind):
        return {
            f.name: _value(
                given.get(f.metadata[FIELD_ID].decode(), _declared(f, which)), f.type, which
            )
            for f in kind
        }
    if pa.types.is_map(kind):
        pairs = zip(given["keys"], given["values"], strict=True)
        return [
            (_value(key, kind.key_type, which), _value(item, kind.item_type, which))
            for key, item in pairs
        ]
    if pa.types.is_list(kind):
        return [_value(element, kind.value_type, which) for element in given]
    return _primitive(given, kind)


def _primitive(given: Any, kind: pa.DataType) -> Any:
    if kind == pa.uuid():
        return UUID(given).bytes
    for is_kind, parse in (
        (pa.types.is_floating, float),
        (pa.types.is_decimal, Decimal),
        (pa.types.is_date, date.fromisoformat),
        (pa.types.is_time, time.fromisoformat),
        (pa.types.is_timestamp, datetime.fromisoformat),
        (pa.types.is_binary, bytes.fromhex),
        (pa.types.is_fixed_size_binary, bytes.fromhex),
    ):
        if is_kind(kind):
            return parse(given)
    return given
