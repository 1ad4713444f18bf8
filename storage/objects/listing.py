"""Reads a page of a listing several times faster than botocore's general parser does."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import unquote_plus
from xml.etree import ElementTree

from botocore.exceptions import HTTPClientError

from storage.messages import _

OBJECTS = "StoredObjects"


@dataclass(frozen=True, slots=True)
class StoredObject:
    key: str
    size: int
    modified_at: datetime
    etag: str = field(default="", compare=False)


def take_objects(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **details: Any
) -> None:
    """Handles botocore's `before-parse` event: takes the objects, and leaves it the rest."""
    if response_dict["status_code"] != 200:
        return
    try:
        page = ElementTree.fromstring(response_dict["body"])
        namespace, root, __ = page.tag.partition("ListBucketResult")
        if not root:
            raise ValueError(page.tag)
        contents, key, size, modified, etag = (
            namespace + name for name in ("Contents", "Key", "Size", "LastModified", "ETag")
        )
        decode = unquote_plus if page.findtext(f"{namespace}EncodingType") == "url" else str
        customized_response_dict[OBJECTS] = [
            StoredObject(
                decode(entry.findtext(key, "")),
                int(entry.findtext(size, "")),
                datetime.fromisoformat(entry.findtext(modified, "")),
                entry.findtext(etag, ""),
            )
            for entry in page.findall(contents)
        ]
    except (ElementTree.ParseError, ValueError):
        raise HTTPClientError(error=_("the answer is not a listing")) from None
    page[:] = [each for each in page if each.tag != contents]
    response_dict["body"] = ElementTree.tostring(page)
