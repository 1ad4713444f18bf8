"""Metadata files: their names, their bytes, and which of them a table still needs."""

import gzip
import io
import re
import zlib
from uuid import UUID

from storage.catalog.interface import Json
from storage.catalog.metadata import properties
from storage.catalog.metadata.documents import parse
from storage.errors import BadRequest
from storage.messages import _

MAX_FILE_BYTES = 256 << 20

_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_SUFFIX = ".gz.metadata.json"


def next_file(document: Json, previous: str | None, unique: UUID) -> str:
    """Where to write `document`, which follows the one at `previous`."""
    numbered = re.search(r"/([0-9]+)-[^/]*$", previous or "")
    number = int(numbered[1]) + 1 if numbered else 0
    settings = document["properties"]
    folder = settings.get(properties.METADATA_PATH) or f"{document['location']}/metadata"
    suffix = _GZIP_SUFFIX if properties.is_gzipped(settings) else ".metadata.json"
    return f"{folder.removesuffix('/')}/{number:05d}-{unique}{suffix}"


def encode_file(text: str, location: str) -> bytes:
    """Gzips the text if the file's name says so, since engines go by the name."""
    if location.endswith(_GZIP_SUFFIX):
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


def expired_files(previous_text: str, document: Json) -> list[str]:
    """The files that fell out of the log with this commit, if the table wants them deleted."""
    if document["properties"].get(properties.DELETE_AFTER_COMMIT, "").lower() != "true":
        return []
    kept = {entry["metadata-file"] for entry in document["metadata-log"]}
    before = (entry["metadata-file"] for entry in parse(previous_text)["metadata-log"])
    return [file for file in before if file not in kept]
