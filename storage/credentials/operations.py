"""Works out what an S3 request would do, and refuses it unless all of that is inside a scope."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.etree import ElementTree

from storage.credentials.values import Bucket, Scope, SignRequest
from storage.errors import BadRequest, NotPermitted
from storage.objects.locations import parse
from storage.objects.store import DELETE_BATCH

MAX_HEADERS = 100
MAX_URL_LENGTH = 8192
MAX_BODY_BYTES = 2 * 1024 * 1024

_URL = re.compile(r"(https?://[^/?#]+)(/[^?#]*)?(?:\?([^#]*))?")
_WELL_ENCODED = re.compile(r"(?:[!-$&-~]|%[0-9A-Fa-f]{2})*")

# Those that say how bytes travel and rest. Any other `x-amz-` header may grant access (ACLs,
# tags), outlast a delete (object locks) or have a meaning of a store's own (user metadata).
_SIGNED = re.compile(
    r"content-(md5|type)|x-amz-("
    r"checksum-[a-z0-9]+|sdk-checksum-algorithm|content-sha256|decoded-content-length|trailer|te"
    r"|copy-source(-range|-if-[a-z-]+)?|metadata-directive|mp-object-size|storage-class"
    r"|(copy-source-)?server-side-encryption[a-z0-9-]*|expected-bucket-owner|api-version"
    r")"
)
# The signer sets the first two, and a client may change the last on its way.
_LEFT_OUT = {"x-amz-date", "x-amz-security-token", "x-amz-user-agent"}
_VENDORS = ("x-amz-", "x-minio-", "cf-")


def signed_headers(headers: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Picks the headers to sign. The rest, such as `Range`, cannot widen what is reached."""
    if len(headers) > MAX_HEADERS:
        raise BadRequest(f"A request to sign has at most {MAX_HEADERS} headers")
    signed: dict[str, str] = {}
    for spelt, values in headers.items():
        name = spelt.strip().lower()
        if _SIGNED.fullmatch(name):
            if name in signed or len(values) != 1:
                raise NotPermitted(f"The header {name[:100]} must have exactly one value")
            if not (values[0].isascii() and values[0].isprintable()):
                raise BadRequest(f"The header {name[:100]} is not printable ASCII")
            signed[name] = values[0]
        elif name.startswith(_VENDORS) and name not in _LEFT_OUT:
            raise NotPermitted(f"A request with the header {name[:100]!r} is never signed")
    return signed


def read_url(url: str, bucket: Bucket) -> tuple[str, dict[str, str]]:
    """Returns the key, which is empty for the bucket itself, and the query's parameters."""
    if len(url) > MAX_URL_LENGTH:
        raise BadRequest(f"A URL to sign has at most {MAX_URL_LENGTH} characters")
    if not (match := _URL.fullmatch(url)) or not _WELL_ENCODED.fullmatch(url):
        raise BadRequest("The URL to sign is not a percent-encoded http or https URL")
    origin, path = _without_default_port(match[1]), (match[2] or "/")[1:]
    origins = _origins(bucket)
    if origin in origins:
        name, _, path = path.partition("/")
        if name != bucket.name:
            raise NotPermitted(f"The URL is not in the bucket {bucket.name}")
    elif origin not in (each.replace("://", f"://{bucket.name}.") for each in origins):
        raise NotPermitted(f"The URL is not on the object store, {bucket.url}")
    return decode(path), _parameters(match[3] or "")


def decode(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        raise BadRequest("A key in the request is not UTF-8") from None


def _origins(bucket: Bucket) -> list[str]:
    parts = urlsplit(bucket.url)
    own = _without_default_port(f"{parts.scheme}://{parts.netloc}")
    return [own] if bucket.endpoint else [own, "https://s3.amazonaws.com"]


def _without_default_port(origin: str) -> str:
    return origin.lower().removesuffix(":443" if origin.startswith("https") else ":80")


def _parameters(query: str) -> dict[str, str]:
    try:
        pairs = parse_qsl(query, keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise BadRequest("A parameter in the URL is not UTF-8") from None
    if len(parameters := dict(pairs)) < len(pairs):
        raise NotPermitted("The URL repeats a parameter, and stores differ on which one counts")
    return parameters


class Form(NamedTuple):
    name: str
    method: str
    needs: tuple[str, ...] = ()
    may_have: tuple[str, ...] = ()


_PAGING = ("prefix", "delimiter", "max-keys", "encoding-type")
_PAGING_V2 = (*_PAGING, "continuation-token", "start-after", "fetch-owner")

ON_OBJECT = (
    Form("GetObject", "GET", may_have=("partNumber",)),
    Form("HeadObject", "HEAD", may_have=("partNumber",)),
    Form("PutObject", "PUT"),
    Form("DeleteObject", "DELETE"),
    Form("CreateMultipartUpload", "POST", ("uploads",)),
    Form("UploadPart", "PUT", ("uploadId", "partNumber")),
    Form("CompleteMultipartUpload", "POST", ("uploadId",)),
    Form("AbortMultipartUpload", "DELETE", ("uploadId",)),
)
ON_BUCKET = (
    Form("ListObjectsV2", "GET", ("list-type",), _PAGING_V2),
    Form("ListObjects", "GET", may_have=(*_PAGING, "marker")),
    Form("DeleteObjects", "POST", ("delete",)),
)


@dataclass(frozen=True, slots=True)
class S3Operation:
    """A request that `check` has passed."""

    name: str
    scope: Scope
    method: str
    key: str
    query: dict[str, str]
    headers: dict[str, str]
    payload: str  # what the signature says of the body
    reaches: Sequence[str]  # keys, or the prefix of a listing

    @property
    def writes(self) -> bool:
        return self.method not in ("GET", "HEAD")


def check(request: SignRequest, scope: Scope, bucket: Bucket) -> S3Operation:
    if request.region != bucket.region:
        raise BadRequest(f"The bucket's region is {bucket.region}; sign for that one")
    key, query = read_url(request.uri, bucket)
    query.pop("x-id", None)  # Some SDKs name the operation here. Stores ignore it.
    form = _form(request.method, key, query)
    headers = signed_headers(request.headers)
    # A client that sends its checksum after the body leaves it to the signer to say so.
    unsigned = "STREAMING-UNSIGNED-PAYLOAD-TRAILER" if "x-amz-trailer" in headers else None
    payload = headers.pop("x-amz-content-sha256", unsigned or "UNSIGNED-PAYLOAD")
    if form.name == "DeleteObjects":
        body = (request.body or "").encode(errors="replace")
        # The hash keeps the signature from serving for a body other than the one checked.
        reaches, payload = _keys_to_delete(body), hashlib.sha256(body).hexdigest()
    else:
        reaches = [key or query.get("prefix", "")]
    if "x-amz-copy-source" in headers:
        reaches.append(_copy_source(headers["x-amz-copy-source"], bucket))
    operation = S3Operation(form.name, scope, form.method, key, query, headers, payload, reaches)
    if operation.writes and not scope.writable:
        raise NotPermitted(f"{form.name} writes, and this caller may only read {scope.location}")
    for each in reaches:
        if not each.startswith(scope.prefix):
            raise NotPermitted(f"{form.name} reaches {each[:200]!r}, outside {scope.location}")
        parse(f"s3://{bucket.name}/{each}")  # refuses dot segments and their like
    return operation


def _form(method: str, key: str, query: dict[str, str]) -> Form:
    for form in ON_OBJECT if key else ON_BUCKET:
        if form.method == method and {*form.needs} <= query.keys() <= {*form.needs, *form.may_have}:
            return form
    parameters = f" with the parameters {str(sorted(query))[:200]}" if query else ""
    target = "an object" if key else "the bucket"
    raise NotPermitted(f"{method[:10]!r} on {target}{parameters} is never signed")


def _copy_source(header: str, bucket: Bucket) -> str:
    name, _, key = decode(header).removeprefix("/").partition("/")
    if name != bucket.name:
        raise NotPermitted(f"The source of the copy is not in the bucket {bucket.name}")
    return key


def _keys_to_delete(body: bytes) -> list[str]:
    if not body:
        raise NotPermitted("A bulk delete is signed only with its body, which names its keys")
    if len(body) > MAX_BODY_BYTES:
        raise BadRequest(f"The body of a bulk delete has at most {MAX_BODY_BYTES} bytes")
    malformed = BadRequest(
        f"The body of a bulk delete must be plain XML: 1 to {DELETE_BATCH} objects, each one key"
    )
    # Parsers disagree on entities, comments and instructions; a NUL would hide them in UTF-16.
    if b"<!" in body or b"<?" in body[1:] or b"\0" in body:
        raise malformed
    try:
        root = ElementTree.fromstring(body)
    except (ElementTree.ParseError, LookupError, ValueError):
        raise malformed from None
    objects = [child for child in root if _name(child) != "Quiet"]
    if _name(root) != "Delete" or not 0 < len(objects) <= DELETE_BATCH:
        raise malformed
    if any([_name(part) for part in each.iter()] != ["Object", "Key"] for each in objects):
        raise malformed
    return [each[0].text or "" for each in objects]


def _name(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]
