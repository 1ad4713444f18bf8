"""Reads the JSON that a caller sends to either API, within the limits that both state."""

from typing import Any

import orjson

from governance.refusals import Invalid

LARGEST_JSON = 16 << 20
# The deepest Iceberg schema that Carbon takes needs three levels for each of its fifty.
DEEPEST_JSON = 200


def read_json(body: bytes) -> Any:
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        if "depth" not in error.msg and "recursion" not in error.msg:
            raise Invalid(f"The body is not JSON: {error}.") from None
    else:
        if body.count(b"[") + body.count(b"{") <= DEEPEST_JSON or _is_shallow(document):
            return document
    raise Invalid(f"JSON nests at most {DEEPEST_JSON} deep. Send something flatter.")


def _is_shallow(document: Any) -> bool:
    level: list[Any] = [[document]]
    for _ in range(DEEPEST_JSON + 1):
        level = [
            member
            for each in level
            for member in (each.values() if isinstance(each, dict) else each)
            if type(member) is dict or type(member) is list
        ]
    return not level
