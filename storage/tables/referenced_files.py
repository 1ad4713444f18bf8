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
    """Spells Hadoop's `s3a://` and `s3n://` as `s3://`."""
    return re.sub(r"^s3[an]?://", "s3://", location, flags=re.IGNORECASE)


def normalized(location: str) -> str:
    """The object that a client reads which, like Hadoop's, resolves `//`, `.` and `..`."""
    scheme, separator, path = location.partition("://")
    return f"{scheme}{separator}{posixpath.normpath(path)}" if path else location


def snapshots(metadata: Json) -> list[SnapshotFiles]:
    """Lists all that have not expired, which takes in every branch and tag."""
    main = (metadata.get("refs") or {}).get("main", {})
    current = main.get("snapshot-id", metadata.get("current-snapshot-id"))
    found = []
    for each in metadata.get("snapshots") or ():
        listing = canonical(each["manifest-list"]) if "manifest-list" in each else None
        manifests = list(map(canonical, each["manifests"])) if listing is None else []
        found.append(SnapshotFiles(each["snapshot-id"] == current, listing, manifests))
    return found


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
