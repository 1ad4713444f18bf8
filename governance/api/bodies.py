"""Request bodies: read once, within limits, and kept off the heap when large."""

from tempfile import SpooledTemporaryFile
from typing import IO, Any, BinaryIO

from rest_framework.parsers import BaseParser
from rest_framework.request import Request

from governance.access.documents import LARGEST_JSON, read_json
from governance.refusals import TooLarge

MIB = 1024 * 1024
LARGEST_FILE = 1024 * MIB


def spool(request: Request) -> None:
    """Puts a file in place of the request's stream, so that the body can be read again."""
    raw: Any = request._request
    limit = LARGEST_JSON if media_type(request) == "application/json" else LARGEST_FILE
    too_large = TooLarge(f"A body of this type is at most {limit // MIB} MiB. Send it in parts.")
    if int(raw.META.get("CONTENT_LENGTH") or 0) > limit:
        raise too_large
    # Django reads nothing of a chunked body, since it has no length; the server can.
    chunked = "chunked" in raw.headers.get("Transfer-Encoding", "").lower()
    source = raw.META["wsgi.input"] if chunked else raw._stream
    raw._stream = body = SpooledTemporaryFile(LARGEST_JSON)  # noqa: SIM115
    while chunk := source.read(MIB):
        body.write(chunk)
        if body.tell() > limit:
            raise too_large
    raw.META["CONTENT_LENGTH"] = str(body.tell())
    body.seek(0)


def body_of(request: Request) -> BinaryIO:
    """Whoever reads it leaves it rewound, or is the last to need it."""
    return request._request._stream


def media_type(request: Request) -> str:
    return (request.content_type or "").partition(";")[0].strip().lower()


class JsonParser(BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[bytes], media_type: Any = None, parser_context: Any = None) -> Any:
        return read_json(stream.read())
