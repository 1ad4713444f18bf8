"""Stops the stock engines that would apply a table's equality deletes wrongly, and not say so."""

import re
from collections.abc import Iterator, Sequence

from pyiceberg.manifest import DataFileContent, ManifestContent
from pyiceberg.table.snapshots import Snapshot

from governance.iceberg_rest.lookup import ResolvedTable
from governance.refusals import Invalid
from storage.catalog import Json
from storage.catalog.metadata.json_input import JsonObject
from storage.tables.entries import ContentFile
from storage.tables.manifests import live_entries, manifests_of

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
    loaded = table.load()
    document = loaded.metadata
    specs = {each["spec-id"]: each["fields"] for each in document.get("partition-specs", ())}
    types = {f["id"]: f["type"] for each in document.get("schemas", ()) for f in each["fields"]}
    for snapshot in document.get("snapshots", ()) if any(specs.values()) else ():
        has_none = snapshot.get("summary", {}).get("total-equality-deletes") == "0"
        if has_none or snapshot["snapshot-id"] != document.get("current-snapshot-id"):
            continue
        for file in _deletes(snapshot, loaded.location):
            has_folders = "=" in file.file_path.removeprefix(loaded.location)
            if _misleads_duckdb(file, specs[file.spec_id], types, has_folders=has_folders):
                raise Invalid(
                    f"{table.name} has equality deletes that DuckDB would apply to the wrong rows. "
                    "Compact the table first, or read it through Carbon's SQL."
                )


def _misleads_duckdb(
    file: ContentFile, fields: Sequence[Json], types: dict[int, object], *, has_folders: bool
) -> bool:
    """DuckDB applies it to every partition, and takes a key's value from a `name=value` folder."""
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
