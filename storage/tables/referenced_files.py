"""Lists the files that a table's metadata document refers to, in format versions 1 to 3."""

import posixpath
import re
from dataclasses import dataclass

from storage.catalog.interface import Json


@dataclass(frozen=True)
class SnapshotFiles:
    """Where one snapshot's manifests are listed."""

    current: bool
    manifest_list: str | None
    manifests: list[str]  # Version 1 may name them in place of a list.


def canonical(location: str) -> str:
    """Hadoop has two more names for the same scheme."""
    return re.sub(r"^s3[an]?://", "s3://", location, flags=re.IGNORECASE)


def normalized(location: str) -> str:
    """The object that a client reads which, like Hadoop's, resolves `//`, `.` and `..`."""
    scheme, separator, path = location.partition("://")
    return f"{scheme}{separator}{posixpath.normpath(path)}" if path else location


def snapshots(metadata: Json) -> list[SnapshotFiles]:
    """All that have not expired, which takes in every branch and tag."""
    main = (metadata.get("refs") or {}).get("main", {})
    current = main.get("snapshot-id", metadata.get("current-snapshot-id"))
    return [
        SnapshotFiles(each["snapshot-id"] == current, canonical(each["manifest-list"]), [])
        if "manifest-list" in each
        else SnapshotFiles(
            each["snapshot-id"] == current, None, list(map(canonical, each["manifests"]))
        )
        for each in metadata.get("snapshots") or ()
    ]


def statistics_files(metadata: Json) -> list[Json]:
    return [*(metadata.get("statistics") or ()), *(metadata.get("partition-statistics") or ())]


def auxiliary_files(metadata: Json) -> set[str]:
    """Files that belong to the table, though it can be read without them."""
    named = [
        *(entry["metadata-file"] for entry in metadata.get("metadata-log") or ()),
        *(entry["statistics-path"] for entry in statistics_files(metadata)),
        f"{metadata['location'].rstrip('/')}/metadata/version-hint.text",
    ]
    return set(map(canonical, named))
