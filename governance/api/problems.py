"""Renders every error as `application/problem+json`."""

import logging
import re
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

import orjson
from django.core.exceptions import BadRequest, SuspiciousOperation
from django.http import Http404, HttpRequest, HttpResponse, UnreadablePostError
from django.views.decorators.csrf import csrf_exempt
from rest_framework import exceptions, serializers

from governance.refusals import (
    Invalid,
    NotFound,
    Refusal,
    as_refusal,
    is_database_lost,
)
from governance.tracing import request_id
from storage.errors import StorageError

logger = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"

_BY_NAME = re.compile(r"/api/v1/objects/(?![0-9a-f-]{36}(/|$))")


class ProblemSerializer(serializers.Serializer[Any]):
    type = serializers.CharField()
    title = serializers.CharField()
    status = serializers.IntegerField()
    code = serializers.CharField(help_text="Stable; branch on this.")
    detail = serializers.CharField(help_text="The cause, and the next step.")
    fields = serializers.DictField(child=serializers.ListField(child=serializers.CharField()))  # type: ignore[assignment]
    request_id = serializers.CharField(help_text="Finds the request in Carbon's logs.")


def problem(
    status: int, code: str, detail: str, fields: Any = None, **headers: str
) -> HttpResponse:
    body = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": code,
        "detail": detail.encode(errors="replace").decode(),
        "fields": fields or {},
        "request_id": request_id(),
    }
    headers |= {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else {}
    return HttpResponse(orjson.dumps(body), MEDIA_TYPE, status, headers=headers)


def render(error: Exception) -> HttpResponse:
    match error:
        case Refusal():
            return problem(error.status, error.code, error.detail, error.fields, **error.headers)
        case StorageError():
            return render(as_refusal(error))
        case exceptions.ValidationError():
            return render(Invalid.of(dict(_flatten(error.detail))))
        case exceptions.ParseError() | BadRequest() | SuspiciousOperation() | UnreadablePostError():
            return render(Invalid(str(error)))
        case Http404():
            return render(NotFound("There is nothing with this id that you may see."))
        case exceptions.APIException():
            return problem(error.status_code, error.default_code.replace("_", "-"), str(error))
    logger.error("The request failed.", exc_info=error)
    if is_database_lost(error):
        # It may have been lost between a commit and the answer to it.
        again = "The database did not answer. Repeat the request with the same Idempotency-Key."
        return problem(503, "index-unavailable", again)
    return problem(500, "internal", f"Carbon failed. Its log has the cause, under {request_id()}.")


@csrf_exempt
def no_route(request: HttpRequest) -> HttpResponse:
    hint = "See /api/v1/docs."
    if request.path.endswith("/"):
        hint = "Routes have no trailing slash."
    elif _BY_NAME.match(request.path_info):
        hint = "An object is addressed by its id, which /api/v1/objects?name= finds."
    return render(NotFound(f"There is no such route. {hint}"))


def _flatten(detail: Any, path: str = "") -> Iterator[tuple[str, list[str]]]:
    if isinstance(detail, list) and all(isinstance(each, str) for each in detail):
        if detail:
            yield path or "body", [str(each) for each in detail]
        return
    for key, value in detail.items() if isinstance(detail, dict) else enumerate(detail):
        inner = "" if key == "non_field_errors" else str(key)
        yield from _flatten(value, ".".join(filter(None, (path, inner))))
