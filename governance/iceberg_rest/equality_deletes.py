"""Stops the stock engines that would apply a table's equality deletes wrongly, and not say so."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from operator import itemgetter

import orjson
from pyiceberg.manifest import DataFileContent, ManifestContent
from pyiceberg.table.snapshots import Snapshot

from governance.iceberg_rest.lookup import ResolvedTable
from governance.refusals import Invalid
from storage.catalog import Json
from storage.catalog.metadata.json_input import JsonObject
from storage.errors import StorageError
from storage.tables.entries import ContentFile
from storage.tables.manifests import live_entries, manifests_of

MAX_CHECKED = 32  # of a table's snapshots, beside the current one
TOTALS = ("total-equality-deletes", "total-delete-files")
# DuckDB's error quotes this name.
REASON = "duckdb-may-misapply-the-equality-deletes-of-this-snapshot--use-carbon-sql"

# In a folder's name, DuckDB misreads a space, and takes the rest for a null, a number or a date.
_MISREAD_TEXT = re.compile(
    r".* .*|null|__hive_default_partition__|-?(0|[1-9]\d*)|\d+-\d+-\d+.*|epoch|-?inf(inity)?",
    re.IGNORECASE | re.DOTALL,
)


def check_pyiceberg_rewrite(updates: Sequence[Json], table: ResolvedTable) -> None:
    """Refuses PyIceberg's rewrite of data files, on a branch that has equality deletes.

    PyIceberg 0.12 cannot apply them. It says so only if one's bounds match its filter, and
    otherwise copies the deleted rows into a newer file, where they are live again.
    """
    added = [
        JsonObject(update, "update").child("snapshot")
        for update in updates
        if update.get("action") == "add-snapshot"
    ]
    if not any(map(_overwrites, added)):
        return
    loaded, parents = table.load(), [each.json.get("parent-snapshot-id") for each in added]
    for snapshot in loaded.metadata.get("snapshots", ()):
        if snapshot["snapshot-id"] in parents and next(_deletes(snapshot, loaded.location), None):
            raise Invalid(
                f"{table.name} has equality deletes, which PyIceberg cannot apply, so this change "
                "could bring back deleted rows. Compact the table first."
            )


def check_duckdb_read(table: ResolvedTable) -> None:
    """Refuses DuckDB 1.5 a partitioned table whose current equality deletes it would get wrong."""
    document = table.load().metadata
    for snapshot in _suspects(document):
        is_current = snapshot["snapshot-id"] == document.get("current-snapshot-id")
        if is_current and _is_misread(snapshot, document):
            raise Invalid(
                f"{table.name} has equality deletes that DuckDB would apply to the wrong rows. "
                "Compact the table first, or read it through Carbon's SQL."
            )


def snapshots_for_duckdb(document: Json) -> list[Json]:
    """Points each other snapshot that DuckDB may misread at a file that does not exist.

    Leaving it out would not do: travelling to its time would read an earlier one.
    """
    others = [
        each
        for each in _suspects(document)
        if each["snapshot-id"] != document.get("current-snapshot-id")
    ]
    others.sort(key=itemgetter("timestamp-ms"), reverse=True)
    closed = [each for each in others[:MAX_CHECKED] if not _is_known_right(each, document)]
    if closed or any(map(_states_deletes, document.get("snapshots", ()))):
        closed += others[MAX_CHECKED:]
    ids = {each["snapshot-id"] for each in closed}
    missing = {"manifest-list": f"{document['location'].rstrip('/')}/metadata/{REASON}"}
    snapshots = document.get("snapshots", ())
    return [each | missing if each["snapshot-id"] in ids else each for each in snapshots]


def _suspects(document: Json) -> list[Json]:
    """Lists the snapshots of a partitioned table that may have equality deletes."""
    if not any(each["fields"] for each in document.get("partition-specs", ())):
        return []
    return [
        each
        for each in document.get("snapshots", ())
        if "0" not in map(each.get("summary", {}).get, TOTALS)
    ]


def _states_deletes(snapshot: Json) -> bool:
    summary = snapshot.get("summary", {})
    return any(summary.get(f"{each}-equality-deletes", "0") != "0" for each in ("total", "added"))


def _is_known_right(snapshot: Json, document: Json) -> bool:
    with suppress(StorageError):  # A fault in the history must not stop a load.
        return not _is_misread(snapshot, document)
    return False


def _is_misread(snapshot: Json, document: Json) -> bool:
    specs = [(each["spec-id"], each["fields"]) for each in document["partition-specs"]]
    types = [(f["id"], f["type"]) for each in document.get("schemas", ()) for f in each["fields"]]
    return _has_misread_file(orjson.dumps([snapshot, document["location"], specs, types]))


@lru_cache(maxsize=1024)
def _has_misread_file(facts: bytes) -> bool:
    """Takes JSON, so that the answer can be kept: manifests never change."""
    snapshot, root, specs, types = orjson.loads(facts)
    specs, types = dict(specs), dict(types)
    return any(_misleads_duckdb(f, root, specs[f.spec_id], types) for f in _deletes(snapshot, root))


def _misleads_duckdb(
    file: ContentFile, root: str, fields: Sequence[Json], types: dict[int, object]
) -> bool:
    """DuckDB applies it to every partition, and takes a key's value from a `name=value` folder."""
    has_folders = "=" in file.file_path.removeprefix(root)
    for position, field in enumerate(fields):
        if field["transform"] != "void" and field.get("source-id") not in (file.equality_ids or ()):
            return True
        if field["transform"] == "identity" and has_folders:
            kind, value = types.get(field["source-id"]), file.partition[position]
            is_plain_text = kind == "string" and not _MISREAD_TEXT.fullmatch(value or "")
            if not (is_plain_text or kind in ("long", "date")):
                return True
    return False


def _overwrites(snapshot: JsonObject) -> bool:
    return "summary" in snapshot and snapshot.child("summary").json.get("operation") == "overwrite"


def _deletes(snapshot: Json, root: str) -> Iterator[ContentFile]:
    return (
        entry.data_file
        for manifest in manifests_of(Snapshot.model_validate(snapshot), root)
        if manifest.content == ManifestContent.DELETES
        for entry in live_entries(manifest)
        if entry.data_file.content == DataFileContent.EQUALITY_DELETES
    )
