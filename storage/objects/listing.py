"""Reads the pages of a listing: ahead of their reader, and faster than botocore's parser."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import unquote_plus
from xml.etree import ElementTree

from botocore.exceptions import HTTPClientError

from storage.messages import _

OBJECTS = "StoredObjects"
MAX_PAGES_AHEAD = 8


@dataclass(slots=True, unsafe_hash=True)  # A frozen one takes three times as long to make.
class StoredObject:
    key: str
    size: int
    modified_at: datetime
    etag: str = field(default="", compare=False)


def read_ahead(pages: Iterator[Sequence[StoredObject]]) -> Iterator[Sequence[StoredObject]]:
    """Yields the pages while a thread fetches later ones, further ahead as more are read."""
    yield next(pages)
    thread = ThreadPoolExecutor(1)
    try:
        coming = deque([thread.submit(next, pages, None)])
        while (page := coming.popleft().result()) is not None:
            for __ in range(min(2, MAX_PAGES_AHEAD - len(coming))):
                coming.append(thread.submit(next, pages, None))
            yield page
    finally:
        thread.shutdown(cancel_futures=True)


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
