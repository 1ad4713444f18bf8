"""Reads the JSON that a caller sends to either API, within the limits that both state."""

from typing import Any

import orjson

from governance.refusals import Invalid
from storage.messages import _

MAX_JSON_BYTES = 16 << 20
# The deepest Iceberg schema that Carbon takes needs three levels for each of its fifty.
MAX_JSON_DEPTH = 200


def read_json(body: bytes) -> Any:
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        if "depth" not in error.msg and "recursion" not in error.msg:
            raise Invalid(_("The body is not JSON: {error}.").format(error=error)) from None
    else:
        if body.count(b"[") + body.count(b"{") <= MAX_JSON_DEPTH or _is_shallow(document):
            return document
    why = _("JSON nests at most {limit} deep. Send something flatter.")
    raise Invalid(why.format(limit=MAX_JSON_DEPTH))


def _is_shallow(document: Any) -> bool:
    level: list[Any] = [[document]]
    for __ in range(MAX_JSON_DEPTH + 1):
        level = [
            member
            for each in level
            for member in (each.values() if isinstance(each, dict) else each)
            if type(member) is dict or type(member) is list
        ]
    return not level
