"""Adds to each operation in the OpenAPI document what all of them share."""

from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter
from rest_framework.serializers import ChoiceField, ModelSerializer

from governance.api import idempotency, problems


class CarbonSchema(AutoSchema):
    def get_override_parameters(self) -> list[Any]:
        key = OpenApiParameter(
            idempotency.HEADER,
            location=OpenApiParameter.HEADER,
            description="The same request under the same key replays its answer for 24 hours.",
        )
        return [key] if self.method == "POST" else []

    def _get_response_bodies(self, direction: Any = "response") -> Any:
        schema = self.resolve_serializer(problems.ProblemSerializer(), direction).ref
        refusal = {
            "description": "A refusal.",
            "content": {problems.MEDIA_TYPE: {"schema": schema}},
        }
        return super()._get_response_bodies(direction) | {"default": refusal}

    def _map_serializer_field(self, field: Any, *args: Any, **kwargs: Any) -> Any:
        # A read-only choice has forgotten that its column may be blank.
        if isinstance(field, ChoiceField) and isinstance(field.parent, ModelSerializer):
            model: Any = field.parent.Meta.model
            column = model._meta.get_field(field.source)
            field.allow_blank = column.blank and not column.null
        return super()._map_serializer_field(field, *args, **kwargs)


class BearerScheme(OpenApiAuthenticationExtension):
    target_class = "governance.api.base.BearerToken"
    name = "token"

    def get_security_definition(self, auto_schema: AutoSchema) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}
