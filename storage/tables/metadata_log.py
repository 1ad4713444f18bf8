"""Asks an upstream catalog to delete the metadata files that leave a table's log."""

from storage.catalog.interface import Json
from storage.catalog.metadata import properties
from storage.tables.snapshots import WRITE_ID


def deleting_old_files(metadata: Json) -> list[Json]:
    """The update, for a table that says nothing and whose log holds only files of Carbon's time.

    An earlier file may be the one at which another catalog still points.
    """
    settings, log = metadata.get("properties") or {}, metadata.get("metadata-log")
    if not log or properties.DELETE_AFTER_COMMIT in settings:
        return []
    oldest = min(entry["timestamp-ms"] for entry in log)
    own = (each for each in metadata.get("snapshots") or () if WRITE_ID in each.get("summary", {}))
    if properties.collects_garbage(settings) and any(s["timestamp-ms"] < oldest for s in own):
        return [{"action": "set-properties", "updates": {properties.DELETE_AFTER_COMMIT: "true"}}]
    return []
