"""Iceberg view metadata as plain JSON: creating a view, and committing to one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from uuid import UUID

import orjson

from storage.catalog.interface import Json
from storage.catalog.metadata import properties, schemas
from storage.catalog.metadata.definition_updates import LAST_ADDED
from storage.catalog.metadata.json_input import JsonObject, copied, json_objects
from storage.catalog.metadata.registration import read_uuid
from storage.errors import BadRequest, CommitConflict
from storage.objects import contains

HISTORY_SIZE = "version.history.num-entries"
DROP_DIALECT = "replace.drop-dialect.allowed"

# Versions that agree on these behave alike, and share an id.
_MEANING = ("summary", "representations", "default-catalog", "default-namespace", "schema-id")


class InvalidVersion(BadRequest):
    """A view's version is invalid. Java's clients expect this error under a name of its own."""


def new_view(definition: Json, *, uuid: UUID, location: str, now_ms: int) -> Json:
    """Builds metadata from a `CreateViewRequest`. Its name and location are ignored."""
    request = JsonObject(copied(definition, "request"), "request")
    view: Json = {"view-uuid": str(uuid), "format-version": 1, "location": location}
    view |= {"current-version-id": -1, "schemas": [], "versions": [], "version-log": []}
    draft = _Draft(view | {"properties": {}}, now_ms)
    draft.add_schema(request.child("schema"))
    version = request.child("view-version")
    version.json["schema-id"] = LAST_ADDED
    draft.add_version(version)
    draft.set_current(LAST_ADDED)
    draft.set_properties(request.text_map("properties") if "properties" in request else {})
    return draft.finish()


def apply_view_commit(
    text: str, requirements: Sequence[Json], updates: Sequence[Json], *, now_ms: int
) -> Json:
    draft = _Draft(orjson.loads(text), now_ms)
    uuid, dialects = draft.document["view-uuid"], queries(draft.document).keys()
    for requirement in json_objects(requirements, "requirements"):
        requirement.choice("type", ("assert-view-uuid",))
        if (asserted := requirement.text("uuid")).lower() != uuid.lower():
            mismatch = f"view UUID does not match: expected {uuid} != {asserted}"
            raise CommitConflict(f"Requirement failed: {mismatch}")
    for update in json_objects(copied(updates, "updates"), "updates"):
        draft.apply(update)
    lost = dialects - queries(draft.document).keys()
    if lost and draft.document["properties"].get(DROP_DIALECT, "").lower() != "true":
        loss = f"({DROP_DIALECT}=false): {', '.join(sorted(lost))}"
        raise BadRequest(f"Cannot replace view due to loss of view dialects {loss}")
    return draft.finish()


def adopted_view(text: str, *, location: str) -> Json:
    """Checks a view that somebody else wrote, and gives it a location of the catalog's."""
    try:
        view = JsonObject(orjson.loads(text), "metadata")
    except orjson.JSONDecodeError as error:
        raise BadRequest(f"The view metadata is not JSON: {error}") from None
    read_uuid(view, "view-uuid")
    if view.integer("format-version") != 1:
        view.refuse("format-version", "1")
    schema_ids = {schema.integer("schema-id") for schema in view.children("schemas")}
    for schema in view.children("schemas"):
        schemas.columns(schemas.read_schema(schema))
    for version in view.children("versions"):
        if _read_version(version)["schema-id"] not in schema_ids:
            version.refuse("schema-id", "the id of one of the schemas")
    if view.integer("current-version-id") not in {v["version-id"] for v in view.json["versions"]}:
        view.refuse("current-version-id", "the id of one of the versions")
    for entry in view.children("version-log"):
        entry.integer("version-id")
        entry.long("timestamp-ms")
    draft = _Draft(view.json | {"location": location, "properties": {}}, now_ms=0)
    draft.set_properties(view.text_map("properties") if "properties" in view else {})
    return draft.finish()


def current_version(view: Json) -> Json:
    wanted = view["current-version-id"]
    version: Json = next(each for each in view["versions"] if each["version-id"] == wanted)
    return version


def view_schema(view: Json) -> Json:
    wanted = current_version(view)["schema-id"]
    schema: Json = next(each for each in view["schemas"] if each["schema-id"] == wanted)
    return schema


def queries(view: Json) -> dict[str, str]:
    """The current version's SQL, by dialect."""
    representations = current_version(view)["representations"]
    return {r["dialect"].lower(): r["sql"] for r in representations if r["type"] == "sql"}


@dataclass
class _Draft:
    document: Json
    now_ms: int
    last_schema: int | None = None
    last_version: int | None = None
    added_versions: set[int] = field(default_factory=set)
    log_entry: Json | None = None

    def apply(self, update: JsonObject) -> None:
        match update.text("action"):
            case "assign-uuid":
                if update.text("uuid").lower() != self.document["view-uuid"].lower():
                    raise BadRequest("Cannot reassign the UUID of a view")
            case "upgrade-format-version":
                if update.integer("format-version") != 1:
                    update.refuse("format-version", "1, the only version of views")
            case "set-location":
                update.text("location")  # The catalog assigns it, and engines write nothing there.
            case "set-properties":
                self.set_properties(update.text_map("updates"))
            case "remove-properties":
                for name in update.texts("removals"):
                    self.document["properties"].pop(name, None)
            case "add-schema":
                self.add_schema(update.child("schema"))
            case "add-view-version":
                self.add_version(update.child("view-version"))
            case "set-current-view-version":
                self.set_current(update.integer("view-version-id"))
            case _:
                update.refuse("action", "a view update of the Iceberg REST spec")

    def set_properties(self, changes: dict[str, str]) -> None:
        folder = changes.get(name := properties.METADATA_PATH)
        if folder is not None and not contains(self.document["location"], folder):
            raise BadRequest(f"{name} must lie inside the view's location: {folder}")
        self.document["properties"] |= changes

    def add_schema(self, given: JsonObject) -> None:
        schema, known = schemas.read_schema(given), self.document["schemas"]
        schemas.columns(schema)
        same = next((each for each in known if schemas.same_schema(each, schema)), None)
        if same is None:
            same = schema | {"schema-id": max((s["schema-id"] + 1 for s in known), default=0)}
            known.append(same)
        self.last_schema = same["schema-id"]

    def add_version(self, given: JsonObject) -> None:
        version, known = _read_version(given), self.document["versions"]
        if version["schema-id"] == LAST_ADDED:
            if self.last_schema is None:
                raise BadRequest("Cannot set last added schema: no schema has been added")
            version["schema-id"] = self.last_schema
        if all(each["schema-id"] != version["schema-id"] for each in self.document["schemas"]):
            raise BadRequest(f"Cannot add version with unknown schema: {version['schema-id']}")
        same = next((v for v in known if all(v.get(k) == version.get(k) for k in _MEANING)), None)
        if same is None:
            new_id = max([1, version["version-id"], *(each["version-id"] + 1 for each in known)])
            known.append(same := version | {"version-id": new_id})
            self.added_versions.add(new_id)
        self.last_version = same["version-id"]

    def set_current(self, wanted: int) -> None:
        chosen = self.last_version if wanted == LAST_ADDED else wanted
        if all(each["version-id"] != chosen for each in self.document["versions"]):
            raise BadRequest(f"Cannot set current version to unknown version: {wanted}")
        if chosen != self.document["current-version-id"]:
            self.document["current-version-id"] = chosen
            is_new = chosen in self.added_versions
            at = current_version(self.document)["timestamp-ms"] if is_new else self.now_ms
            self.log_entry = {"timestamp-ms": at, "version-id": chosen}

    def finish(self) -> Json:
        view = self.document
        properties.is_gzipped(view["properties"])
        size = properties.integer(view["properties"], HISTORY_SIZE, 10)
        if size < 1:
            raise BadRequest(f"{HISTORY_SIZE} must be positive but was {size}")
        log = view["version-log"]
        if self.log_entry:
            log.append(self.log_entry)
        kept = self.added_versions | {view["current-version-id"]}
        older = sorted({each["version-id"] for each in view["versions"]} - kept, reverse=True)
        kept |= set(older[: max(0, size - len(kept))])
        view["versions"] = [each for each in view["versions"] if each["version-id"] in kept]
        # With a gap, the entry before it would seem current for too long.
        gaps = [at for at, entry in enumerate(log) if entry["version-id"] not in kept]
        del log[: max(gaps, default=-1) + 1]
        return view


def _read_version(version: JsonObject) -> Json:
    version.integer("version-id")
    version.integer("schema-id")
    version.long("timestamp-ms")
    version.texts("default-namespace")
    version.json["summary"] = version.text_map("summary") if "summary" in version else {}
    if "default-catalog" in version:
        version.text("default-catalog")
    else:
        version.json.pop("default-catalog", None)
    dialects: set[str] = set()
    for representation in version.children("representations"):
        if representation.text("type") == "sql":
            representation.name("sql")
            if (dialect := representation.name("dialect").lower()) in dialects:
                problem = f"Cannot add multiple queries for dialect {dialect}"
                raise InvalidVersion(f"Invalid view version: {problem}")
            dialects.add(dialect)
    if not dialects:
        version.refuse("representations", "a list with at least one SQL query")
    return version.json
