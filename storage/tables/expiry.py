"""Works out which snapshots and refs a table's retention policy expires. It changes nothing."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import inf

from storage.catalog.interface import Json
from storage.catalog.metadata import properties
from storage.errors import BadRequest
from storage.messages import _

SNAPSHOT_AGE = "history.expire.max-snapshot-age-ms"
SNAPSHOTS_KEPT = "history.expire.min-snapshots-to-keep"
REF_AGE = "history.expire.max-ref-age-ms"
REMOVED_ROW_AGE = "carbon.expire.max-removed-row-age-ms"
DAY_MS = 24 * 3600 * 1000
FIVE_DAYS_MS = 5 * DAY_MS  # Iceberg's default, for a policy that states only a count.


@dataclass(frozen=True)
class SnapshotExpiry:
    snapshot_ids: frozenset[int] = frozenset()
    refs: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.snapshot_ids or self.refs)

    def updates(self, metadata: Json) -> list[Json]:
        """Names the statistics too, or Lakekeeper would leave them in the metadata file."""
        return [
            *removing_statistics(metadata, self.snapshot_ids),
            *({"action": "remove-snapshot-ref", "ref-name": name} for name in sorted(self.refs)),
            {"action": "remove-snapshots", "snapshot-ids": sorted(self.snapshot_ids)},
        ]


def removing_statistics(metadata: Json, of: Collection[int] | None = None) -> list[Json]:
    """The updates that remove the statistics of these snapshots, or of all."""
    return [
        {"action": f"remove-{key}", "snapshot-id": file["snapshot-id"]}
        for key in ("statistics", "partition-statistics")
        for file in metadata.get(key) or ()
        if of is None or file["snapshot-id"] in of
    ]


def collects_garbage(metadata: Json) -> bool:
    return properties.collects_garbage(metadata.get("properties") or {})


def expire(metadata: Json, now_ms: int, *, pinned: Collection[int | None] = ()) -> SnapshotExpiry:
    """Applies a ref's own limits, or else the table's. Raises if a limit is no usable number.

    A snapshot's age counts from when it stopped being current, so the table can be read as it was
    at any time within the limit. A ref's age is that of the snapshot's making, as in the spec.

    Where a table states `REMOVED_ROW_AGE`, the count keeps no removed row for longer than that.
    """
    if not collects_garbage(metadata):
        return SnapshotExpiry()
    snapshot_age, count, removed_row_age = limits_of(metadata).values()
    ref_age = _limit(metadata, REF_AGE, inf, least=0)
    snapshots = {each["snapshot-id"]: each for each in metadata.get("snapshots") or ()}
    left_main = _left_main_at(metadata)
    ages = {each: now_ms - at for each, at in _replaced_at(snapshots, left_main).items()}

    kept, in_history, old_refs = set(pinned), set[int](), set[str]()
    for name, ref in refs_of(metadata).items():
        head = ref["snapshot-id"]
        made_at = snapshots[head]["timestamp-ms"] if head in snapshots else now_ms
        if name != "main" and now_ms - made_at > _own(ref, "max-ref-age-ms", ref_age):
            old_refs.add(name)
            continue
        kept.add(head)
        if ref["type"] == "branch":
            history = list(_ancestry(head, snapshots))
            in_history.update(history)
            oldest = _own(ref, "max-snapshot-age-ms", snapshot_age)
            if name == "main":  # After a rollback, its history is not all that has been current.
                kept.update(each for each, at in left_main.items() if now_ms - at <= oldest)
            for newer, each in enumerate(history):
                is_counted = newer < _own(ref, "min-snapshots-to-keep", count)
                if newer and _removes_rows(snapshots[history[newer - 1]]):
                    is_counted &= ages[each] <= removed_row_age
                if ages[each] > oldest and not is_counted:
                    break
                kept.add(each)
    # Those on no branch, such as a write that awaits its audit, go by the table's age alone.
    kept.update(each for each in ages.keys() - in_history if ages[each] <= snapshot_age)
    return SnapshotExpiry(frozenset(ages.keys() - kept), frozenset(old_refs))


def limits_of(metadata: Json) -> dict[str, float]:
    """The table's limits on snapshots, by property, as an expiry takes them."""
    return {
        SNAPSHOT_AGE: _limit(metadata, SNAPSHOT_AGE, FIVE_DAYS_MS, least=0),
        SNAPSHOTS_KEPT: _limit(metadata, SNAPSHOTS_KEPT, 1, least=1),
        REMOVED_ROW_AGE: _limit(metadata, REMOVED_ROW_AGE, inf, least=0),
    }


def refs_unmoved(metadata: Json) -> list[Json]:
    """The requirements under which an expiry worked out from this metadata is still right."""
    uuid = {"type": "assert-table-uuid", "uuid": metadata["table-uuid"]}
    return [uuid] + [
        {"type": "assert-ref-snapshot-id", "ref": name, "snapshot-id": ref["snapshot-id"]}
        for name, ref in refs_of(metadata).items()
    ]


def refs_of(metadata: Json) -> dict[str, Json]:
    """Returns the refs, with `main` even where an older writer gave only the current snapshot."""
    current = metadata.get("current-snapshot-id")
    main = {} if current in (None, -1) else {"main": {"snapshot-id": current, "type": "branch"}}
    return main | (metadata.get("refs") or {})


def _removes_rows(snapshot: Json) -> bool:
    """A compaction does, from the files, where it applies delete files."""
    summary = snapshot.get("summary") or {}
    return summary.get("operation") in ("delete", "overwrite") or "removed-delete-files" in summary


def _left_main_at(metadata: Json) -> dict[int, int]:
    """When each snapshot in the log last gave way to another."""
    log = metadata.get("snapshot-log") or ()
    return {entry["snapshot-id"]: following["timestamp-ms"] for entry, following in pairwise(log)}


def _replaced_at(snapshots: dict[int, Json], left_main: dict[int, int]) -> dict[int, int]:
    """When each snapshot stopped being current: by `main`'s log, or when its child was made."""
    times = {each: max(s["timestamp-ms"], left_main.get(each, 0)) for each, s in snapshots.items()}
    for child in snapshots.values():
        if (parent := child.get("parent-snapshot-id")) in times:
            times[parent] = max(times[parent], child["timestamp-ms"])
    return times


def _ancestry(head: int, snapshots: dict[int, Json]) -> Iterator[int]:
    seen, at = set(), head
    while at in snapshots and at not in seen:
        yield at
        seen.add(at)
        at = snapshots[at].get("parent-snapshot-id", -1)


def _own(ref: Json, name: str, default: float) -> float:
    return default if ref.get(name) is None else int(ref[name])


def _limit(metadata: Json, name: str, default: float, *, least: int) -> float:
    text = (metadata.get("properties") or {}).get(name)
    if text is None:
        return default
    if not re.fullmatch(r"\+?[0-9]{1,19}", text) or int(text) < least:
        why = _("{name} must be a whole number from {least} up, not {text!r:.40}")
        raise BadRequest(why.format(name=name, least=least, text=text))
    return int(text)
