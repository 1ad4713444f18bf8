"""Reads untrusted JSON. A value of the wrong shape is a BadRequest that gives its path."""

import re
from collections.abc import Collection
from typing import Any, NoReturn

import orjson

from storage.catalog.interface import Json
from storage.errors import BadRequest

_NUL = re.compile(rb"(?<!\\)(?:\\\\)*+\\u0000")


def holds_nul(json: bytes) -> bool:
    return rb"\u0000" in json and bool(_NUL.search(json))


def refuse_nul(json: bytes, what: str) -> None:
    """Refuses JSON with a NUL: names and properties go to PostgreSQL, which cannot hold one."""
    if holds_nul(json):
        raise BadRequest(f"{what} holds a NUL character")


def copied(value: object, path: str) -> Any:
    """A copy that is sure to be JSON, and that the metadata may keep and change."""
    try:
        return orjson.loads(orjson.dumps(value))
    except orjson.JSONEncodeError as error:
        raise BadRequest(f"{path} cannot be written as JSON: {error}") from None


def shown(value: object) -> str:
    text = orjson.dumps(value).decode()
    return text if len(text) <= 80 else f"{text[:77]}..."


def is_integer(value: object, bits: int) -> bool:
    return type(value) is int and -(1 << bits - 1) <= value < 1 << bits - 1


class JsonObject:
    """A JSON object, and where it stands in the request. A null counts as absent."""

    def __init__(self, value: object, path: str) -> None:
        if not isinstance(value, dict):
            raise BadRequest(f"{path} must be an object, not {shown(value)}")
        self.json: Json = value
        self.path = path

    def __contains__(self, key: str) -> bool:
        return self.json.get(key) is not None

    def refuse(self, key: str, expected: str) -> NoReturn:
        if key not in self:
            raise BadRequest(f"{self.path}.{key} is missing: it must be {expected}")
        raise BadRequest(f"{self.path}.{key} must be {expected}, not {shown(self.json[key])}")

    def text(self, key: str) -> str:
        value = self.json.get(key)
        return value if isinstance(value, str) else self.refuse(key, "a string")

    def name(self, key: str) -> str:
        return self.text(key) or self.refuse(key, "a name")

    def choice(self, key: str, choices: Collection[str]) -> str:
        value = self.json.get(key)
        if isinstance(value, str) and value.lower() in choices:
            return value.lower()
        return self.refuse(key, f"one of {', '.join(choices)}")

    def flag(self, key: str) -> bool:
        value = self.json.get(key)
        return value if isinstance(value, bool) else self.refuse(key, "true or false")

    def integer(self, key: str, *, bits: int = 32, least: int | None = None) -> int:
        if not is_integer(self.json.get(key), bits):
            self.refuse(key, f"a {bits}-bit integer")
        value: int = self.json[key]
        return value if least is None or value >= least else self.refuse(key, f"at least {least}")

    def long(self, key: str, *, least: int | None = None) -> int:
        return self.integer(key, bits=64, least=least)

    def integers(self, key: str, *, bits: int = 32) -> list[int]:
        value = self.json.get(key)
        if isinstance(value, list) and all(is_integer(item, bits) for item in value):
            return value
        return self.refuse(key, f"a list of {bits}-bit integers")

    def texts(self, key: str) -> list[str]:
        value = self.json.get(key)
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            return value
        return self.refuse(key, "a list of strings")

    def text_map(self, key: str) -> dict[str, str]:
        mapping = self.child(key)
        return {name: mapping.text(name) for name in mapping.json}

    def child(self, key: str) -> "JsonObject":
        if key not in self:
            self.refuse(key, "an object")
        return JsonObject(self.json[key], f"{self.path}.{key}")

    def children(self, key: str) -> list["JsonObject"]:
        if key not in self:
            self.refuse(key, "a list")
        return json_objects(self.json[key], f"{self.path}.{key}")


def json_objects(value: object, path: str) -> list[JsonObject]:
    if not isinstance(value, list):
        raise BadRequest(f"{path} must be a list, not {shown(value)}")
    return [JsonObject(item, f"{path}[{index}]") for index, item in enumerate(value)]
