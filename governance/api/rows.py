"""The door over REST."""

from dataclasses import asdict
from functools import partial
from typing import Any
from uuid import UUID

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.exceptions import UnsupportedMediaType
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from governance.api import bodies, idempotency
from governance.api.base import Input, Resource
from governance.door.handle import open_dataset
from governance.door.writes import Source
from governance.models import Dataset
from storage.tables.codec import from_records, to_records
from storage.tables.formats import MEDIA_TYPES, read_body

MOST_ROWS = 10_000


class PortQuery(Input):
    port = serializers.CharField(required=False, allow_blank=True)


class RowsQuery(PortQuery):
    limit = serializers.IntegerField(default=1000, min_value=1, max_value=MOST_ROWS)
    cursor = serializers.IntegerField(default=0, min_value=0, max_value=2**62)


class RowsInput(Input):
    rows = serializers.ListField()


class PageSerializer(serializers.Serializer[Any]):
    rows = serializers.ListField(child=serializers.DictField())
    next = serializers.URLField(allow_null=True)
    served_from = serializers.CharField()
    warning = serializers.CharField(allow_null=True)


class WrittenSerializer(serializers.Serializer[Any]):
    transaction_id = serializers.UUIDField()
    substrate = serializers.CharField()
    rows = serializers.IntegerField(allow_null=True, help_text="Null if an earlier try wrote them.")


class StepSerializer(serializers.Serializer[Any]):
    test = serializers.CharField()
    passed = serializers.BooleanField()
    says = serializers.CharField()


class RouteSerializer(serializers.Serializer[Any]):
    substrate = serializers.CharField()
    authority = serializers.CharField()
    steps = StepSerializer(many=True)
    exposed = serializers.BooleanField()
    latent = serializers.BooleanField()


class RowRoutes(Resource[Dataset]):
    @extend_schema(parameters=[RowsQuery], responses=PageSerializer)
    @action(detail=True)
    def rows(self, request: Request, id: UUID) -> Response:  # noqa: A002
        """A page of rows, and where they were served from."""
        query = RowsQuery.read(request.query_params)
        handle = open_dataset(id, port=query.get("port") or None, actor=self.actor)
        page = handle.read(limit=query["limit"], offset=query["cursor"])
        after = query["cursor"] + query["limit"]
        following = replace_query_param(request.build_absolute_uri(), "cursor", after)
        return Response(
            {
                "rows": to_records(page.rows),
                "next": following if page.more else None,
                "served_from": page.served_from,
                "warning": page.warning,
            }
        )

    @extend_schema(
        request={"application/json": RowsInput} | dict.fromkeys(MEDIA_TYPES, OpenApiTypes.BINARY),
        responses={201: WrittenSerializer},
    )
    @rows.mapping.post
    def append(self, request: Request, id: UUID) -> Response:  # noqa: A002
        """Appends all of the rows or none."""
        handle = open_dataset(id, actor=self.actor)
        transaction_id = idempotency.effect_id(request, self.actor)
        written = handle.append(_source(request), transaction_id=transaction_id)
        return Response(asdict(written), 201)

    @extend_schema(parameters=[PortQuery], responses=RouteSerializer)
    @action(detail=True)
    def route(self, request: Request, id: UUID) -> Response:  # noqa: A002
        """Where a read would be served from, and why."""
        port = PortQuery.read(request.query_params).get("port") or None
        return Response(RouteSerializer(open_dataset(id, port=port, actor=self.actor).route).data)


def _source(request: Request) -> Source:
    media_type = bodies.media_type(request)
    if media_type == "application/json":
        records = RowsInput.read(request.data)["rows"]
        return lambda shape: from_records(records, shape).to_reader()
    if media_type not in MEDIA_TYPES:
        choices = ", ".join(["application/json", *MEDIA_TYPES])
        raise UnsupportedMediaType(media_type, f"Set Content-Type to one of {choices}.")
    return partial(read_body, bodies.body_of(request), media_type)
