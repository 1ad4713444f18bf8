"""Request bodies: read once, within limits, and kept off the heap when large."""

from tempfile import SpooledTemporaryFile
from typing import IO, Any, BinaryIO

import orjson
from rest_framework.parsers import BaseParser
from rest_framework.request import Request

from governance.refusals import Invalid, TooLarge

MIB = 1024 * 1024
LARGEST_JSON = 16 * MIB
LARGEST_FILE = 1024 * MIB
DEEPEST_JSON = 100


def spooled(request: Request) -> BinaryIO:
    """The whole body, from its start. It is closed with the request."""
    django_request: Any = request._request
    if not hasattr(django_request, "spooled_body"):
        limit = LARGEST_JSON if media_type(request) == "application/json" else LARGEST_FILE
        too_large = TooLarge(
            f"A body of this type is at most {limit // MIB} MiB. Send it in parts."
        )
        if int(request.META.get("CONTENT_LENGTH") or 0) > limit:
            raise too_large
        # Django reads nothing of a chunked body, since it has no length; the server can.
        chunked = "chunked" in request.headers.get("Transfer-Encoding", "").lower()
        source = request.META["wsgi.input"] if chunked else django_request
        body = django_request.spooled_body = SpooledTemporaryFile(LARGEST_JSON)  # noqa: SIM115
        while chunk := source.read(MIB):
            body.write(chunk)
            if body.tell() > limit:
                raise too_large
        request.META["CONTENT_LENGTH"] = str(body.tell())
    django_request.spooled_body.seek(0)
    return django_request.spooled_body  # type: ignore[no-any-return]


def media_type(request: Request) -> str:
    return (request.content_type or "").partition(";")[0].strip().lower()


class JsonParser(BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[bytes], media_type: Any = None, parser_context: Any = None) -> Any:
        try:
            document = orjson.loads(spooled(parser_context["request"]).read())
        except orjson.JSONDecodeError as error:
            raise Invalid(f"The body is not JSON: {error}.") from None
        _check_storable(document)
        return document


def _check_storable(value: Any, depth: int = 0) -> None:
    if depth > DEEPEST_JSON:
        raise Invalid(f"The body is nested more than {DEEPEST_JSON} deep.")
    if isinstance(value, str) and "\x00" in value:
        raise Invalid("The body holds a NUL character, which PostgreSQL cannot store.")
    if isinstance(value, dict | list):
        for inner in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_storable(inner, depth + 1)
