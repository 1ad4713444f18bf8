"""Metadata files: their names, their bytes, and which of them a table still needs."""

import gzip
import io
import re
import zlib
from uuid import UUID

from storage.catalog.interface import Json
from storage.catalog.metadata import properties
from storage.errors import BadRequest
from storage.messages import _

MAX_FILE_BYTES = 256 << 20
# Unless the table states a codec, its files are gzipped once it has this many snapshots.
GZIP_FROM_SNAPSHOTS = 100

_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_SUFFIX = ".gz.metadata.json"


def next_file(document: Json, previous: str | None, unique: UUID) -> str:
    """Where to write `document`, which follows the one at `previous`."""
    numbered = re.search(r"/([0-9]+)-[^/]*$", previous or "")
    number = int(numbered[1]) + 1 if numbered else 0
    settings = document["properties"]
    folder = settings.get(properties.METADATA_PATH) or f"{document['location']}/metadata"
    is_long = len(document.get("snapshots", ())) >= GZIP_FROM_SNAPSHOTS
    suffix = _GZIP_SUFFIX if properties.is_gzipped(settings, unstated=is_long) else ".metadata.json"
    return f"{folder.removesuffix('/')}/{number:05d}-{unique}{suffix}"


def names_gzip(location: str) -> bool:
    """Whether the file must be gzipped: engines go by its name."""
    return location.endswith(_GZIP_SUFFIX)


def encode_file(text: str, location: str) -> bytes:
    if names_gzip(location):
        return gzip.compress(text.encode(), compresslevel=1, mtime=0)
    return text.encode()


def check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        why = _("The metadata file holds more than {most} MiB")
        raise BadRequest(why.format(most=MAX_FILE_BYTES >> 20))


def decode_file(data: bytes) -> str:
    """The text of a metadata file, gzipped or not, whatever its name says."""
    try:
        if data.startswith(_GZIP_MAGIC):
            with gzip.open(io.BytesIO(data)) as file:
                data = file.read(MAX_FILE_BYTES + 1)
        check_size(len(data))
        return data.decode()
    except (EOFError, OSError, UnicodeDecodeError, zlib.error) as error:
        raise BadRequest(f"The metadata file is damaged: {error}") from None


def file_history(document: Json, location: str) -> list[str]:
    """The files that the document at `location` remembers, oldest first, and then its own."""
    return [*(entry["metadata-file"] for entry in document.get("metadata-log", ())), location]


def expired_files(previous: Json, document: Json, *, since_ms: int = 0) -> list[str]:
    """The files that fell out of the log with this commit, unless the table keeps them.

    One from before the table came to this catalog, at `since_ms`, goes only if the table asks:
    another catalog may still point at it.
    """
    settings = document["properties"]
    if not properties.deletes_after_commit(settings):
        return []
    asked = properties.DELETE_AFTER_COMMIT in settings
    kept = {entry["metadata-file"] for entry in document["metadata-log"]}
    return [
        entry["metadata-file"]
        for entry in previous.get("metadata-log") or ()
        if entry["metadata-file"] not in kept and (asked or entry["timestamp-ms"] > since_ms)
    ]
