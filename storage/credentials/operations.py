"""Works out what an S3 request would do, and refuses it unless all of that is inside a scope."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree import ElementTree

from storage.credentials.addresses import decode, read_url
from storage.credentials.headers import signed_headers
from storage.credentials.values import Bucket, Scope, SignRequest
from storage.errors import BadRequest, NotPermitted
from storage.objects.locations import parse
from storage.objects.store import DELETE_BATCH

MAX_BODY_BYTES = 2 * 1024 * 1024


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
class Operation:
    """A request that `check` has passed."""

    name: str
    scope: Scope
    method: str
    key: str
    query: dict[str, str]
    headers: dict[str, str]
    payload: str  # what the signature says of the body
    reaches: tuple[str, ...]  # keys, or the prefix of a listing

    @property
    def writes(self) -> bool:
        return self.method not in ("GET", "HEAD")


def check(request: SignRequest, scope: Scope, bucket: Bucket) -> Operation:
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
    operation = Operation(form.name, scope, form.method, key, query, headers, payload, (*reaches,))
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
    raise NotPermitted(
        f"{method[:10]!r} on {'an object' if key else 'the bucket'}{parameters} is never signed"
    )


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
