"""The text in which a `string` column holds an application's `array` or `object`."""

import json
from contextlib import suppress
from decimal import Decimal
from typing import Any

import orjson

from storage.errors import BadValue
from storage.rows.values import load_json

# Beyond any double's exponent, a number is not written out in digits.
_MAX_EXPONENT = 400


def json_text(value: Any) -> str:
    """One text for each JSON value: no spaces, keys in order, and every digit of a number."""
    try:
        return _spelled(value)
    except RecursionError:
        raise BadValue("the JSON is nested too deep") from None
    except (TypeError, ValueError):
        raise BadValue("the value is not JSON") from None


def structure_in(text: str) -> Any:
    """The array or object that this text spells, or else the text."""
    if text.startswith(("[", "{")):
        with suppress(BadValue):
            return load_json(text)
    return text


def plain_json(text: str) -> str | None:
    """The `json_text` of the array or object that this spells, if JSONB can hold it."""
    with suppress(BadValue, orjson.JSONDecodeError):
        if not isinstance(value := structure_in(text), str):
            orjson.loads(plain := json_text(value))  # It refuses half a surrogate pair.
            return None if "\\u0000" in plain.replace("\\\\", "") else plain
    return None


def as_fragment(text: str) -> Any:
    """For orjson, which then writes the array or object itself."""
    return orjson.Fragment(plain) if (plain := plain_json(text)) else text


def as_python(text: str) -> Any:
    """A list or a dict, unless Python's numbers would round one of its own."""
    with suppress(BadValue):
        if (plain := plain_json(text)) and json_text(value := orjson.loads(plain)) == plain:
            return value
    return text


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        members = (f"{_spelled(str(key))}:{_spelled(value[key])}" for key in sorted(value))
        return f"{{{','.join(members)}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_spelled, value))}]"
    if isinstance(value, float):
        value = Decimal(json.dumps(value, allow_nan=False))
    if not isinstance(value, Decimal):
        return json.dumps(value, ensure_ascii=False)
    if abs(value.adjusted()) > _MAX_EXPONENT:
        return str(value)
    digits = f"{value:f}" if value else "0"
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits
