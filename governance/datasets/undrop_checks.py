"""Whether the bytes of a dropped object are still there."""

from governance.models import Dataset
from storage.catalog import Json, Occupant, metadata
from storage.objects import contains, open_store
from storage.tables.manifests import read_manifest, read_manifest_list


def count_held(dataset: Dataset) -> int:
    """What an object that has no manifest holds: a volume's files, or rows in PostgreSQL."""
    if dataset.kind == Dataset.Kind.VOLUME and hasattr(dataset, "binding"):
        return sum(1 for _ in open_store().list(dataset.binding.location))
    return 0 if dataset.native else dataset.rows.count()


def missing_from(dataset: Dataset, table: Occupant | None, *, held: int) -> str | None:
    """What is gone, in words. A mirror needs only its rows: its table can be copied again."""
    if dataset.native:
        return _missing_file(table) if table else "the catalog no longer has its table"
    if (left := count_held(dataset)) < held:
        unit = "files" if dataset.kind == Dataset.Kind.VOLUME else "rows"
        return f"{left:,} of its {held:,} {unit} are left"
    return None


def _missing_file(table: Occupant) -> str | None:
    """Looks for all that the current snapshot needs."""
    store = open_store()
    present = {store.location(each.key) for each in store.list(table.location)}
    if table.metadata_location not in present:
        return f"{table.metadata_location} is missing"
    document = metadata.parse(metadata.decode_file(store.get(table.metadata_location)))
    absent = _first_absent(document, table.location, present)
    return absent and f"{absent} is missing"


def _first_absent(document: Json, root: str, present: set[str]) -> str | None:
    current = document["refs"].get("main", {}).get("snapshot-id")
    snapshot: Json = next((s for s in document["snapshots"] if s["snapshot-id"] == current), {})
    manifest_list: str | None = snapshot.get("manifest-list")
    if manifest_list is None:
        return next((path for path in snapshot.get("manifests", ()) if path not in present), None)
    if manifest_list not in present:
        return manifest_list
    for manifest in read_manifest_list(manifest_list).files:
        if manifest not in present:
            return manifest
        for path in read_manifest(manifest).files:
            if path not in present and contains(root, path):
                return path
    return None
