"""Checks a commit's requirements. Failures are worded as Java's: clients match on the text."""

from storage.catalog.interface import Json
from storage.catalog.metadata.json_input import JsonObject
from storage.errors import CommitConflict

# By the requirement's field, which also names its type: the metadata's field, and Java's word.
_IDS = {
    "last-assigned-field-id": ("last-column-id", "last assigned field id"),
    "current-schema-id": ("current-schema-id", "current schema"),
    "last-assigned-partition-id": ("last-partition-id", "last assigned partition id"),
    "default-spec-id": ("default-spec-id", "default partition spec"),
    "default-sort-order-id": ("default-sort-order-id", "default sort order"),
}
TYPES = tuple(f"assert-{name}" for name in ("create", "table-uuid", "ref-snapshot-id", *_IDS))


def check_requirements(document: Json, requirements: list[JsonObject]) -> None:
    # All are read first, so that a client is never told to retry a malformed request.
    failures = [_failure(document, requirement) for requirement in requirements]
    if failure := next(filter(None, failures), None):
        raise CommitConflict(f"Requirement failed: {failure}")


def _failure(document: Json, requirement: JsonObject) -> str | None:
    match requirement.choice("type", TYPES):
        case "assert-create":
            return "table already exists"
        case "assert-table-uuid":
            actual, asserted = document.get("table-uuid") or "", requirement.text("uuid")
            if actual.lower() != asserted.lower():
                return f"UUID does not match: expected {actual} != {asserted}"
        case "assert-ref-snapshot-id":
            return _ref_failure(document, requirement)
        case kind:
            held, name = _IDS[asked := kind.removeprefix("assert-")]
            if (expected := requirement.integer(asked)) != document[held]:
                return f"{name} changed: expected id {expected} != {document[held]}"
    return None


def _ref_failure(document: Json, requirement: JsonObject) -> str | None:
    name = requirement.text("ref")
    expected = requirement.long("snapshot-id") if "snapshot-id" in requirement else None
    ref = document["refs"].get(name)
    if ref is None:
        return None if expected is None else f"branch or tag {name} is missing, expected {expected}"
    if expected is None:
        return f"{ref['type']} {name} was created concurrently"
    if expected != ref["snapshot-id"]:
        return f"{ref['type']} {name} has changed: expected id {expected} != {ref['snapshot-id']}"
    return None
