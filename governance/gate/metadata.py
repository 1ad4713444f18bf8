"""Checks the JSON that a caller stores on a new dataset or its satellite."""

from collections.abc import Sequence
from typing import Any

import orjson

from governance.estate.attach.mapping import Mapping
from governance.refusals import Invalid
from storage.catalog import Json

MAX_METADATA_BYTES = 256 * 1024


def check_metadata(metadata: Json, field: str) -> None:
    """Refuses metadata that PostgreSQL cannot store, or that sets a key which the gate writes."""
    if not metadata:
        return
    text = orjson.dumps(metadata)
    if len(text) > MAX_METADATA_BYTES:
        raise Invalid(f"Metadata is at most {MAX_METADATA_BYTES // 1024} KiB of JSON.", field=field)
    if b"\\u0000" in text.replace(b"\\\\", b""):
        raise Invalid("Metadata cannot hold a NUL character.", field=field)
    for path in reserved_paths():
        if _occupies(metadata, path):
            raise Invalid(f"Only the gate writes {'.'.join(path)}. Leave it out.", field=field)


def reserved_paths() -> list[list[str]]:
    """Where the gate records provenance and, on an attached estate, the dataset's table."""
    mapping = Mapping.attached()
    return [
        path for path in (["provenance"], mapping.provenance.path, mapping.iceberg.path) if path
    ]


def without_paths(metadata: Any, paths: Sequence[Sequence[str]]) -> Json:
    """Returns the caller's part. Provenance names objects that a reader may not be able to see."""
    kept = {}
    for key, value in metadata.items() if isinstance(metadata, dict) else ():
        below = [path[1:] for path in paths if path[0] == key]
        if not below:
            kept[key] = value
        elif all(below) and (rest := without_paths(value, below)):
            kept[key] = rest
    return kept


def _occupies(document: Any, path: Sequence[str]) -> bool:
    """Whether the document has a value at the path, or one in the way of it."""
    if not path or not isinstance(document, dict):
        return True
    return path[0] in document and _occupies(document[path[0]], path[1:])
