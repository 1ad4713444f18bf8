"""The door over REST: what a write's request may hold."""

import json
import re
from collections.abc import Callable
from dataclasses import asdict
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa
from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers
from rest_framework.exceptions import UnsupportedMediaType
from rest_framework.request import Request

from governance.api import bodies, idempotency
from governance.api.base import Input
from governance.door.v1 import Handle
from governance.refusals import Invalid
from storage.rows.formats import MEDIA_TYPES, read_body
from storage.rows.shape import Shape

JSON_LINES = ("application/x-ndjson", "application/jsonl")
_MAY_BE_ROUNDED = re.compile(rb"[:,\[]\s*-?(?:[0-9.]{17}|[0-9.]+[eE]-0*[0-9]{3})")


class PortQuery(Input):
    port = serializers.CharField(required=False, allow_blank=True)

    def to_internal_value(self, data: Any) -> Any:
        # Only the last would count, and half a filter is a wrong answer.
        for name, field in self.fields.items():
            if len(data.getlist(name)) > 1 and not isinstance(field, serializers.ListField):
                raise Invalid(f"Give {name} once.", field=name)
        return super().to_internal_value(data)


class WriteQuery(PortQuery):
    mode = serializers.ChoiceField(["append", "upsert", "delete", "replace"], default="append")


class RowsInput(Input):
    rows = serializers.ListField(required=False, help_text="To delete, their keys alone.")
    filter = serializers.CharField(required=False, help_text="To delete, in place of rows.")
    positions = serializers.ListField(
        child=serializers.IntegerField(min_value=-(2**63), max_value=2**63 - 1),
        required=False,
        help_text="To delete PostgreSQL rows that `stored-misfit` names, in place of rows.",
    )


class ColumnsInput(Input):
    columns = serializers.ListField(child=serializers.DictField())


class WrittenSerializer(serializers.Serializer[Any]):
    transaction_id = serializers.UUIDField()
    substrate = serializers.CharField()
    rows = serializers.IntegerField(allow_null=True, help_text="Null if an earlier try wrote them.")


BODIES = {"application/json": RowsInput} | dict.fromkeys(MEDIA_TYPES, OpenApiTypes.BINARY)


def write(handle: Handle, mode: str, request: Request) -> dict[str, Any]:
    transaction_id = idempotency.effect_id(request, handle.actor)
    body = _body(request)
    rows, where = body.get("rows"), body.get("filter")
    if mode == "delete":
        which = {"keys": rows, "where": where, "positions": body.get("positions")}
        return asdict(handle.delete(**which, transaction_id=transaction_id))
    if "positions" in body:
        raise Invalid("Only mode=delete takes positions.", field="positions")
    if where is not None:
        raise Invalid("Only mode=delete takes a filter.", field="filter")
    if rows is None:
        raise Invalid('Send {"rows": [...]}.', field="rows")
    if mode == "replace" and bodies.media_type(request) in JSON_LINES:
        rows = partial(_at_least_one_row, rows)
    operation = {"append": handle.append, "upsert": handle.upsert, "replace": handle.replace}[mode]
    return asdict(operation(rows, transaction_id=transaction_id))


def evolve(handle: Handle, request: Request) -> None:
    transaction_id = idempotency.effect_id(request, handle.actor)
    handle.evolve(ColumnsInput.read(request.data)["columns"], transaction_id=transaction_id)


def _at_least_one_row(read: Callable[[Shape], pa.RecordBatchReader], shape: Shape) -> Any:
    """Every other format needs a header to say "no rows"; a program that failed writes none."""
    batches = iter(read(shape))
    if (first := next(batches, None)) is None:
        raise Invalid(
            'The body is empty, so nothing was replaced. To remove every row, send {"rows": []}.',
            field="rows",
        )
    return pa.RecordBatchReader.from_batches(shape.arrow, chain([first], batches))


def _body(request: Request) -> dict[str, Any]:
    media_type = bodies.media_type(request)
    if media_type == "application/json":
        return _with_every_digit(RowsInput.read(request.data), bodies.body_of(request))
    if media_type not in MEDIA_TYPES:
        choices = ", ".join(["application/json", *MEDIA_TYPES])
        raise UnsupportedMediaType(media_type, f"Set Content-Type to one of {choices}.")
    return {"rows": partial(read_body, bodies.body_of(request), request.content_type)}


def _with_every_digit(body: dict[str, Any], file: BinaryIO) -> dict[str, Any]:
    """Reads the rows again, slowly, if the quick parser may have rounded a number to a double."""
    file.seek(0)
    if "rows" not in body or not _MAY_BE_ROUNDED.search(text := file.read()):
        return body
    try:
        return body | {"rows": json.loads(text, parse_float=_fraction)["rows"]}
    except (ValueError, ArithmeticError):
        raise Invalid("A number has too many digits.", field="rows") from None


def _fraction(text: str) -> float | Decimal:
    number, exact = float(text), Decimal(text)
    return number if Decimal(repr(number)) == exact else exact
