"""Which of a request's headers a signature vouches for."""

import re
from collections.abc import Mapping, Sequence

from storage.errors import BadRequest, NotPermitted

MAX_HEADERS = 100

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
    """The rest, such as `Range`, stay unsigned: they cannot widen what a request reaches."""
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
