"""Searches the bucket for Lakekeeper's soft-deleted tables and views, whose place it omits."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from uuid import UUID

import orjson

from storage.catalog.files import read_metadata_file
from storage.errors import BadRequest, NoSuchObject
from storage.objects import ObjectStore

Deletion = tuple[UUID, datetime]
Place = tuple[str, str]  # A table's location, and its newest metadata file.

_MALFORMED = (AttributeError, KeyError, TypeError, ValueError)


class DeletedLocations:
    """Remembers what it finds, since a deleted table stays where it is."""

    def __init__(self, store: Callable[[], ObjectStore]) -> None:
        self._store = store
        self._found: dict[str, dict[Deletion, Place]] = {}

    def find(self, key_prefix: str, deletions: set[Deletion]) -> dict[Deletion, Place]:
        """A table with no file left is given the place that Lakekeeper would choose for it."""
        known = self._found.get(key_prefix, {})
        places = {each: known[each] for each in deletions & known.keys()}
        if wanted := deletions - known.keys():
            seen = self._search(key_prefix, {uuid for uuid, _ in wanted})
            for uuid, at in wanted:
                usual = self._store().location(f"{key_prefix}{uuid}")
                places[uuid, at] = seen.get(uuid, (usual, f"{usual}/metadata/lost.metadata.json"))
        self._found[key_prefix] = places
        return places

    def _search(self, key_prefix: str, wanted: set[UUID]) -> dict[UUID, Place]:
        store, found = self._store(), {}
        # A folder is usually named after its table, so those files are opened first.
        names = tuple(map(str, wanted))
        files = sorted(self._newest(key_prefix), key=lambda place: not place[0].endswith(names))
        for __, file in files:
            with suppress(BadRequest, NoSuchObject, *_MALFORMED):
                document = orjson.loads(read_metadata_file(file, store))
                uuid = UUID(document.get("view-uuid") or document["table-uuid"])
                if uuid in wanted and uuid not in found:
                    found[uuid] = (document["location"].rstrip("/"), file)
            if len(found) == len(wanted):
                break
        return found

    def _newest(self, key_prefix: str) -> Iterator[Place]:
        """The last metadata file of each folder, and the latest written of those first."""
        store, last = self._store(), {}
        for stored in store.list(store.location(key_prefix)):
            if stored.key.endswith(".metadata.json"):  # In key order, which is that of versions.
                last[stored.key.rpartition("/")[0].removesuffix("/metadata")] = stored
        for folder in sorted(last, key=lambda each: last[each].modified_at, reverse=True):
            yield store.location(folder), store.location(last[folder].key)
