"""Parses and dumps table metadata of any format version, and holds a commit's draft of it."""

from dataclasses import dataclass, field
from functools import cached_property

import orjson

from storage.catalog.interface import Json
from storage.catalog.metadata.json_input import JsonObject, copied
from storage.catalog.metadata.layouts import FIRST_PARTITION_ID, UNSORTED, read_partition_fields
from storage.catalog.metadata.schemas import read_schema
from storage.errors import BadRequest
from storage.objects import locations

LATEST_VERSION = 3
MAIN = "main"

# Each list of definitions, the id of its items, and the field that says which is in force.
SCHEMAS = ("schemas", "schema-id", "current-schema-id")
SPECS = ("partition-specs", "spec-id", "default-spec-id")
ORDERS = ("sort-orders", "order-id", "default-sort-order-id")
Definitions = tuple[str, str, str]

_LISTS = ("snapshots", "statistics", "partition-statistics", "snapshot-log", "metadata-log")


def parse(text: str | bytes) -> Json:
    """Checks the outline and fills in what is optional. It does not visit each snapshot."""
    try:
        return _completed(orjson.loads(text))
    except orjson.JSONDecodeError as error:
        raise BadRequest(f"The table metadata is not JSON: {error}") from None


def editable(document: Json) -> Json:
    """As `parse`, but copies a document. The entries of its long lists are shared with the copy,
    since an update only ever adds or removes one."""
    lists = {key: list(document[key]) for key in _LISTS if isinstance(document.get(key), list)}
    return _completed(copied(document | dict.fromkeys(lists), "metadata") | lists)


def _completed(document: object) -> Json:
    metadata = JsonObject(document, "metadata")
    version = metadata.integer("format-version")
    check_version(version)
    if version == 1:
        _fill_version_1(metadata)
    else:
        metadata.text("table-uuid")
        metadata.long("last-sequence-number")
    if version >= 3:
        metadata.long("next-row-id")
    metadata.text("location")
    metadata.long("last-updated-ms")
    metadata.integer("last-column-id")
    for items, id_key, pointer in (SCHEMAS, SPECS, ORDERS):
        ids = [item.integer(id_key) for item in metadata.children(items)]
        if metadata.integer(pointer) not in ids:
            metadata.refuse(pointer, f"the id of one of the {items}")
    metadata.integer("last-partition-id")
    _fill_optional(metadata)
    return metadata.json


def dump(document: Json) -> str:
    return encode(document).decode()


def encode(value: object) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError as error:
        raise BadRequest(f"The table metadata cannot be written as JSON: {error}") from None


def check_version(version: int) -> None:
    if not 1 <= version <= LATEST_VERSION:
        supported = f"v1 to v{LATEST_VERSION}"
        raise BadRequest(f"Unsupported format version: v{version} (supported: {supported})")


def empty(version: int, uuid: str, location: str) -> Json:
    """Returns the blank document to which a new table's updates are applied."""
    check_version(version)
    return {
        "format-version": version,
        "table-uuid": uuid,
        "location": location,
        "last-updated-ms": 0,
        "last-column-id": 0,
        "last-partition-id": FIRST_PARTITION_ID - 1,
        **{pointer: -1 for _, _, pointer in (SCHEMAS, SPECS, ORDERS)},
        **{items: [] for items, _, _ in (SCHEMAS, SPECS, ORDERS)},
        "properties": {},
        "refs": {},
        **{key: [] for key in _LISTS},
    }


def in_force(document: Json, definitions: Definitions) -> Json:
    items, id_key, pointer = definitions
    found: Json | None = next((d for d in document[items] if d[id_key] == document[pointer]), None)
    if found is None:
        raise BadRequest(f"The table has no {pointer} yet")
    return found


def derive_fields(document: Json) -> None:
    """Writes the fields that repeat others, or that depend on the format version."""
    version = document["format-version"]
    main = document["refs"].get(MAIN)
    no_snapshot = None if version >= 3 else -1
    document["current-snapshot-id"] = main["snapshot-id"] if main else no_snapshot
    if version == 1:
        document["schema"] = in_force(document, SCHEMAS)
        document["partition-spec"] = in_force(document, SPECS)["fields"]
    else:
        document.pop("schema", None)
        document.pop("partition-spec", None)
        document.setdefault("last-sequence-number", 0)
    if version >= 3:
        document.setdefault("next-row-id", 0)


def _fill_version_1(metadata: JsonObject) -> None:
    document = metadata.json
    if "schemas" not in metadata:
        schema = {"schema-id": 0, **read_schema(metadata.child("schema"))}
        document.update({"schemas": [schema], "current-schema-id": schema["schema-id"]})
    if "partition-specs" not in metadata:
        spec = {"spec-id": 0, "fields": read_partition_fields(metadata.children("partition-spec"))}
        document.update({"partition-specs": [spec], "default-spec-id": 0})
    if "last-partition-id" not in metadata:
        specs = metadata.children("partition-specs")
        ids = [f["field-id"] for s in specs for f in read_partition_fields(s.children("fields"))]
        document["last-partition-id"] = max(ids, default=FIRST_PARTITION_ID - 1)
    if "sort-orders" not in metadata:
        order = {"order-id": UNSORTED, "fields": []}
        document.update({"sort-orders": [order], "default-sort-order-id": UNSORTED})


def _fill_optional(metadata: JsonObject) -> None:
    document = metadata.json
    for key in _LISTS:
        if key not in metadata:
            document[key] = []
        elif not isinstance(document[key], list):
            metadata.refuse(key, "a list")
    document["properties"] = metadata.text_map("properties") if "properties" in metadata else {}
    document["refs"] = metadata.child("refs").json if "refs" in metadata else {}
    current = metadata.long("current-snapshot-id") if "current-snapshot-id" in metadata else -1
    if current != -1:
        document["refs"].setdefault(MAIN, {"snapshot-id": current, "type": "branch"})


@dataclass
class Draft:
    document: Json
    root: str  # the location that the catalog assigned, which `set-location` does not move
    now_ms: int
    changed: bool = False
    added_ids: dict[Definitions, set[int]] = field(default_factory=dict)
    last_added: dict[Definitions, int | None] = field(default_factory=dict)
    added_snapshots: set[int] = field(default_factory=set)
    removed_snapshots: bool = False

    @property
    def version(self) -> int:
        return int(self.document["format-version"])

    @cached_property
    def snapshots(self) -> dict[int, Json]:
        """By id. The document's own list is written from this at the end."""
        return {snapshot["snapshot-id"]: snapshot for snapshot in self.document["snapshots"]}

    def put(self, key: str, value: object) -> None:
        if self.document.get(key) != value:
            self.document[key] = value
            self.changed = True

    def check_folder(self, location: str, what: str) -> None:
        if not locations.parse(self.root).holds(locations.parse(location)):
            raise BadRequest(f"{what} must lie inside the table's location {self.root}: {location}")

    def check_file(self, location: str, what: str) -> None:
        self.check_folder(location, what)
        # The object at the table's location itself is a sibling of the folder, not inside it.
        if location.endswith("/") or location == self.root:
            raise BadRequest(f"{what} must name a file, not a folder: {location}")
