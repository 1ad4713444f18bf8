"""Reads a metadata file that a caller named."""

from uuid import UUID

from storage.catalog import metadata, names
from storage.catalog.metadata.files import check_size, decode_file
from storage.catalog.metadata.json_input import refuse_nul
from storage.errors import BadRequest, NoSuchObject
from storage.messages import _
from storage.objects import ObjectStore, open_store


def read_metadata_file(location: str, store: ObjectStore | None = None) -> str:
    """Checks the file's size before reading it: whoever named it may have written any amount."""
    store = store or open_store()
    folder = store.list(location.rpartition("/")[0])
    size = next((each.size for each in folder if store.location(each.key) == location), None)
    if size is None:
        raise NoSuchObject(_("There is no metadata file at {location}").format(location=location))
    check_size(size)
    text = decode_file(store.get(location))
    refuse_nul(text.encode(), _("The metadata file"))
    return text


def read_table_file(
    file: str, location: str, key_prefix: str, store: ObjectStore
) -> tuple[str, UUID]:
    """Reads the metadata text and UUID of a table, which must lie wholly at `location`."""
    _check_place(file, location, key_prefix, store)  # Before the file is opened.
    text = read_metadata_file(file, store)
    return text, check_table_file(text, file, location, key_prefix, store)


def check_table_file(
    text: str, file: str, location: str, key_prefix: str, store: ObjectStore
) -> UUID:
    _check_place(file, location, key_prefix, store)
    return UUID(metadata.check_adopted(text, metadata_location=file, root=location)["table-uuid"])


def _check_place(file: str, location: str, key_prefix: str, store: ObjectStore) -> None:
    folder = store.location(key_prefix)
    if not location.startswith(folder):
        why = _("A table's location must lie below {folder}: {location}")
        raise BadRequest(why.format(folder=folder, location=location))
    names.check_prefix(f"{key_prefix}{location.removeprefix(folder)}/")
    if not file.startswith(f"{location}/"):
        why = _("The metadata file must lie inside the table's location {location}")
        raise BadRequest(why.format(location=location))
