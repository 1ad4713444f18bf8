"""Requests as the REST spec writes them, and a table that lives in memory alone."""

from uuid import UUID

import orjson
from pyiceberg.table.metadata import TableMetadataUtil

from storage.catalog import metadata
from storage.objects import open_store

ROOT = "s3://lake/w/t"
TABLE_UUID = UUID(int=0xABC)
NOW = 1_800_000_000_000


def column(field_id, name, kind="long", *, required=False, **more):
    return {"id": field_id, "name": name, "type": kind, "required": required, **dashed(more)}


def struct(*fields, **more):
    return {"type": "struct", "fields": list(fields), **dashed(more)}


def definition(*, schema=None, properties=None, **more):
    return {"schema": schema or struct(*COLUMNS), "properties": properties, **dashed(more)}


def dashed(fields):
    return {name.replace("_", "-"): value for name, value in fields.items()}


COLUMNS = (column(1, "id", required=True), column(2, "city", "string"))


def update(action, **fields):
    return {"action": action, **dashed(fields)}


def require(kind, **fields):
    return {"type": f"assert-{kind}", **dashed(fields)}


def set_properties(properties):
    return update("set-properties", updates=properties)


def partition(source, transform="identity", name="part", **more):
    return {"source-id": source, "transform": transform, "name": name, **dashed(more)}


def sort(source, transform="identity"):
    return dashed(
        {
            "source_id": source,
            "transform": transform,
            "direction": "asc",
            "null_order": "nulls-last",
        }
    )


def add_snapshot(number, root=ROOT, **more):
    snapshot = {
        "snapshot-id": number,
        "sequence-number": number,
        "timestamp-ms": NOW + number,
        "manifest-list": f"{root}/metadata/snap-{number}.avro",
        "summary": {"operation": "append"},
    }
    return update("add-snapshot", snapshot=snapshot | dashed(more))


def set_ref(snapshot_id, name="main", kind="branch", **more):
    return update("set-snapshot-ref", ref_name=name, type=kind, snapshot_id=snapshot_id, **more)


def statistics(snapshot_id, path=f"{ROOT}/metadata/stats.puffin"):
    blob = {"type": "apache-datasketches-theta-v1", "snapshot-id": 1, "sequence-number": 1}
    return {
        "snapshot-id": snapshot_id,
        "statistics-path": path,
        "file-size-in-bytes": 9,
        "file-footer-size-in-bytes": 4,
        "blob-metadata": [blob | {"fields": [1]}],
    }


def files(location=None):
    store = open_store()
    return {store.location(stored.key) for stored in store.list(location or store.location(""))}


def read_by_pyiceberg(text):
    document = orjson.loads(text)
    for file in document.get("statistics", ()):
        file["blob-metadata"] = []  # the spec allows any type of blob, and PyIceberg only two
    return TableMetadataUtil.parse_raw(orjson.dumps(document))


class Table:
    """PyIceberg reads every document that is made here, as a second opinion."""

    def __init__(self, request=None, *, version=2, document=None):
        request = request or definition(properties={"format-version": str(version)})
        self.file = None
        self._keep(
            document or metadata.new_table(request, uuid=TABLE_UUID, location=ROOT, now_ms=NOW)
        )

    def __getitem__(self, key):
        return self.document[key]

    def apply(self, updates, requirements=()):
        place = {"metadata_location": self.file, "root": ROOT, "now_ms": NOW}
        try:
            return metadata.apply_commit(self.document, requirements, updates, **place)
        finally:
            assert metadata.dump(self.document) == self.text, "Other loads share the document."

    def commit(self, *updates):
        """Returns whether anything changed."""
        document = self.apply(updates)
        if document is not None:
            self._keep(document)
        return document is not None

    def append(self, *numbers):
        for number in numbers:
            self.commit(add_snapshot(number), set_ref(number))
        return self

    def history(self):
        return [entry["snapshot-id"] for entry in self["snapshot-log"]]

    def _keep(self, document):
        self.document, self.text = document, metadata.dump(document)
        self.file = metadata.next_file(document, self.file, TABLE_UUID)
        self.read = read_by_pyiceberg(self.text)
