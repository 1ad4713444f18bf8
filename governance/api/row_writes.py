"""The door over REST: what a write's request may hold."""

from dataclasses import asdict
from functools import partial
from typing import Any

from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers
from rest_framework.exceptions import UnsupportedMediaType
from rest_framework.request import Request

from governance.api import bodies, idempotency
from governance.api.base import Input
from governance.door.v1 import Handle
from governance.refusals import Invalid
from storage.tables.formats import MEDIA_TYPES, read_body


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
        return asdict(handle.delete(keys=rows, where=where, transaction_id=transaction_id))
    if where is not None:
        raise Invalid("Only mode=delete takes a filter.", field="filter")
    if rows is None:
        raise Invalid('Send {"rows": [...]}.', field="rows")
    operation = {"append": handle.append, "upsert": handle.upsert, "replace": handle.replace}[mode]
    return asdict(operation(rows, transaction_id=transaction_id))


def evolve(handle: Handle, request: Request) -> None:
    transaction_id = idempotency.effect_id(request, handle.actor)
    handle.evolve(ColumnsInput.read(request.data)["columns"], transaction_id=transaction_id)


def _body(request: Request) -> dict[str, Any]:
    media_type = bodies.media_type(request)
    if media_type == "application/json":
        return RowsInput.read(request.data)
    if media_type not in MEDIA_TYPES:
        choices = ", ".join(["application/json", *MEDIA_TYPES])
        raise UnsupportedMediaType(media_type, f"Set Content-Type to one of {choices}.")
    return {"rows": partial(read_body, bodies.body_of(request), request.content_type)}
