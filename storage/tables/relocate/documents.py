"""The paths in a table's metadata document."""

import orjson

from storage.catalog import Json
from storage.catalog.metadata.properties import LOCATIONS
from storage.tables.relocate.paths import Paths


def statistics_files(document: Json) -> list[Json]:
    return [*(document.get("statistics") or ()), *(document.get("partition-statistics") or ())]


def moved_document(text: str, paths: Paths, *, history: set[str]) -> Json:
    """Only the fields that the spec says are paths change. Its log keeps the files in `history`."""
    document: Json = orjson.loads(text)
    document["location"] = paths.moved(document["location"])
    properties = document.get("properties") or {}
    for name in properties.keys() & LOCATIONS:
        properties[name] = paths.moved(properties[name])
    for snapshot in document.get("snapshots") or ():
        if snapshot.get("manifest-list"):
            snapshot["manifest-list"] = paths.moved(snapshot["manifest-list"])
        if snapshot.get("manifests"):
            snapshot["manifests"] = list(map(paths.moved, snapshot["manifests"]))
    for file in statistics_files(document):
        file["statistics-path"] = paths.moved(file["statistics-path"])
    if log := document.get("metadata-log"):
        document["metadata-log"] = [
            entry | {"metadata-file": paths.moved(entry["metadata-file"])}
            for entry in log
            if entry["metadata-file"] in history
        ]
    return document
