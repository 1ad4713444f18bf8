"""Reads a metadata file that a caller named."""

from storage.catalog.metadata.files import MAX_FILE_BYTES, decode_file
from storage.catalog.metadata.shapes import refuse_nul
from storage.errors import BadRequest, NoSuchObject
from storage.objects import open_store


def read_metadata_file(location: str) -> str:
    """Looks at the size first: whoever named the file may have written it, at any size."""
    store = open_store()
    folder = store.list(location.rpartition("/")[0])
    size = next((each.size for each in folder if store.location(each.key) == location), None)
    if size is None:
        raise NoSuchObject(f"There is no metadata file at {location}")
    if size > MAX_FILE_BYTES:
        raise BadRequest(f"The metadata file holds more than {MAX_FILE_BYTES >> 20} MiB")
    text = decode_file(store.get(location))
    refuse_nul(text.encode(), "The metadata file")
    return text
