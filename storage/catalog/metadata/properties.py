"""The table properties that the catalog itself acts on."""

import re
from collections.abc import Mapping

from storage.errors import BadRequest

CODEC = "write.metadata.compression-codec"
METADATA_PATH = "write.metadata.path"
PREVIOUS_VERSIONS_MAX = "write.metadata.previous-versions-max"
DELETE_AFTER_COMMIT = "write.metadata.delete-after-commit.enabled"

LOCATIONS = (
    METADATA_PATH,
    "write.data.path",
    "write.folder-storage.path",
    "write.object-storage.path",
)
# Engines show these as properties, but they are fields of the metadata.
RESERVED = {
    "format-version",
    "uuid",
    "snapshot-count",
    "current-snapshot-id",
    "current-snapshot-summary",
    "current-snapshot-timestamp-ms",
    "current-schema",
    "default-partition-spec",
    "default-sort-order",
}
# Java reads these before it commits, so with a bad one it could not even commit the repair.
COMMIT_RETRY = (
    "commit.retry.num-retries",
    "commit.retry.min-wait-ms",
    "commit.retry.max-wait-ms",
    "commit.retry.total-timeout-ms",
)


def integer(properties: Mapping[str, str], name: str, default: int) -> int:
    value = properties.get(name, str(default))
    if not re.fullmatch(r"[-+]?[0-9]{1,10}", value) or abs(int(value)) >= 1 << 31:
        raise BadRequest(f"Table property {name} must have integer value, not {value[:80]!r}")
    return int(value)


def is_gzipped(properties: Mapping[str, str], *, unstated: bool = False) -> bool:
    codec = properties.get(CODEC, "gzip" if unstated else "none")
    if codec.lower() not in ("none", "gzip"):
        raise BadRequest(f"Table property {CODEC} must be none or gzip, not {codec[:80]!r}")
    return codec.lower() == "gzip"


def previous_versions_max(properties: Mapping[str, str]) -> int:
    return max(1, integer(properties, PREVIOUS_VERSIONS_MAX, 100))


def collects_garbage(properties: Mapping[str, str]) -> bool:
    """Whether `gc.enabled` is on. A table that shares files says no. Java takes only "true"."""
    return properties.get("gc.enabled", "true").lower() == "true"


def deletes_after_commit(properties: Mapping[str, str]) -> bool:
    if DELETE_AFTER_COMMIT in properties:
        return properties[DELETE_AFTER_COMMIT].lower() == "true"
    return collects_garbage(properties)


def check(properties: Mapping[str, str]) -> None:
    is_gzipped(properties)
    previous_versions_max(properties)
    for name in COMMIT_RETRY:
        if integer(properties, name, 0) < 0:
            raise BadRequest(f"Table property {name} must have non negative integer value")
