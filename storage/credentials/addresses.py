"""Reads the key and the parameters from a URL of the bucket, in either style of addressing."""

import re
from urllib.parse import parse_qsl, unquote, urlsplit

from storage.credentials.values import Bucket
from storage.errors import BadRequest, NotPermitted

MAX_URL_LENGTH = 8192

_URL = re.compile(r"(https?://[^/?#]+)(/[^?#]*)?(?:\?([^#]*))?")
_WELL_ENCODED = re.compile(r"(?:[!-$&-~]|%[0-9A-Fa-f]{2})*")


def read_url(url: str, bucket: Bucket) -> tuple[str, dict[str, str]]:
    """The key is empty where the request is to the bucket itself."""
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
