"""Adds to each operation in the OpenAPI document what all of them share."""

from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter

from governance.api import idempotency, problems


class CarbonSchema(AutoSchema):
    def get_override_parameters(self) -> list[Any]:
        key = OpenApiParameter(
            idempotency.HEADER,
            location=OpenApiParameter.HEADER,
            description="The same request under the same key replays its answer for 24 hours.",
        )
        return [key] if self.method == "POST" else []

    def get_operation(self, *args: Any, **kwargs: Any) -> Any:
        if operation := super().get_operation(*args, **kwargs):
            schema = self.resolve_serializer(problems.ProblemSerializer(), "response").ref
            content = {problems.MEDIA_TYPE: {"schema": schema}}
            operation["responses"]["default"] = {"description": "A refusal.", "content": content}
        return operation


class BearerScheme(OpenApiAuthenticationExtension):
    target_class = "governance.api.base.BearerAuthentication"
    name = "token"

    def get_security_definition(self, auto_schema: AutoSchema) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}
