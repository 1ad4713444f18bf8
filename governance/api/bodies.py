"""Reads a request's body once, within limits, into a file that can be read again."""

from tempfile import SpooledTemporaryFile
from typing import IO, Any, BinaryIO, cast

from rest_framework.parsers import BaseParser
from rest_framework.request import Request

from governance.access.json_bodies import MAX_JSON_BYTES, read_json
from governance.refusals import Invalid, TooLarge
from storage.rows.arrow_messages import marks_its_end

MIB = 1024 * 1024
MAX_FILE_BYTES = 1024 * MIB
MAX_ONE_READ_BYTES = 128 * MIB

_MAX_EPILOGUE_BYTES = 4096
_ARROW = "application/vnd.apache.arrow."
_LINES = ("text/csv", "application/x-ndjson", "application/jsonl")


class SpooledRequest(Request):
    """A request whose parsers read the file that `spool` has put in `spooled`."""

    spooled: BinaryIO

    @property
    def stream(self) -> IO[bytes] | None:
        is_spooled = hasattr(self, "spooled") and self.META["CONTENT_LENGTH"] != "0"
        return self.spooled if is_spooled else None


def spool(request: Request, *, in_one_read: bool = False) -> None:
    """Copies the body to a temporary file.

    Refuses a body that did not arrive whole. One that has a `Content-Length` is checked by the
    WSGI application; `needs_one_read` says how one in chunks is.
    """
    limit = MAX_JSON_BYTES if media_type(request) == "application/json" else MAX_FILE_BYTES
    too_large = TooLarge(f"A body of this type is at most {limit // MIB} MiB. Send it in parts.")
    if in_one_read:
        limit, too_large = MAX_ONE_READ_BYTES, too_large_for_one_read()
    length = request.META.get("CONTENT_LENGTH")
    if int(length or 0) > limit:
        raise too_large
    if not length and media_type(request) and request.META.get("SERVER_PROTOCOL") == "HTTP/2":
        raise Invalid("Over HTTP/2 a body needs a Content-Length. Send one, or use HTTP/1.1.")
    # Django reads nothing of a chunked body, since it has no length; the server can.
    source = request.META["wsgi.input"] if _is_chunked(request) else request
    body = SpooledTemporaryFile(MAX_JSON_BYTES)  # noqa: SIM115
    while chunk := source.read() if in_one_read else source.read(MIB):
        if body.tell() + len(chunk) > limit:
            raise too_large
        body.write(chunk)
    if _is_chunked(request) and media_type(request) and not body.tell():
        raise Invalid(
            "The chunked body was cut short, or was empty, so nothing was done. "
            "Send it again; to send no body, set Content-Length to 0."
        )
    request.META["CONTENT_LENGTH"] = str(body.tell())
    if media_type(request) == "multipart/form-data":
        _check_closing_boundary(body, (request.content_params or {}).get("boundary", ""))
    is_chunked_arrow = _is_chunked(request) and media_type(request).startswith(_ARROW)
    if is_chunked_arrow and not marks_its_end(cast(BinaryIO, body)):
        raise Invalid(
            "The chunked Arrow stream lacks its end-of-stream mark. Send all of it again."
        )
    body.seek(0)
    cast(SpooledRequest, request).spooled = cast(BinaryIO, body)


def needs_one_read(request: Request) -> bool:
    """Whether the body can be known to be whole only by reading it into memory in one call.

    To `read(size)`, granian ends a chunked body that was cut just as it ends a whole one. To
    `read()` it gives nothing at all of a cut one. That call takes no size, so it is kept for
    formats that do not mark their own end, and for callers who may write.
    """
    return _is_chunked(request) and media_type(request) in _LINES


def too_large_for_one_read() -> TooLarge:
    return TooLarge(
        f"In chunks, a body of this type is at most {MAX_ONE_READ_BYTES // MIB} MiB. Send it with "
        "a Content-Length, or as Parquet or Arrow."
    )


def _is_chunked(request: Request) -> bool:
    return "chunked" in request.headers.get("Transfer-Encoding", "").lower()


def _check_closing_boundary(body: IO[bytes], boundary: str) -> None:
    """Django's parser takes the end of the stream for the end of the last part."""
    body.seek(max(0, body.tell() - _MAX_EPILOGUE_BYTES))
    if boundary and f"--{boundary}--".encode() not in body.read():
        raise Invalid("The multipart body ends before its closing boundary. Send all of it again.")


def body_of(request: Request) -> BinaryIO:
    """The spooled body. Whoever reads it rewinds it, or is the last to need it."""
    return cast(SpooledRequest, request).spooled


def media_type(request: Request) -> str:
    return (request.content_type or "").partition(";")[0].strip().lower()


class JsonParser(BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[bytes], media_type: Any = None, parser_context: Any = None) -> Any:
        return read_json(stream.read())
