"""Applies updates to schemas, partition specs and sort orders. The catalog chooses their ids."""

from storage.catalog.interface import Json
from storage.catalog.metadata import layouts, schemas
from storage.catalog.metadata.documents import ORDERS, SCHEMAS, SPECS, Definitions, Draft, in_force
from storage.catalog.metadata.json_input import JsonObject
from storage.errors import BadRequest

LAST_ADDED = -1


def add_schema(draft: Draft, update: JsonObject) -> None:
    schema = schemas.read_schema(update.child("schema"))
    schemas.check_format_version(schema, draft.version)
    draft.put("last-column-id", max([draft.document["last-column-id"], *schemas.columns(schema)]))
    same = [known for known in draft.document["schemas"] if schemas.same_schema(known, schema)]
    _add(draft, SCHEMAS, schema, same, first_id=0)


def add_spec(draft: Draft, update: JsonObject) -> None:
    spec = update.child("spec")
    fields = layouts.read_partition_fields(spec.children("fields"))
    columns = _current_columns(draft)
    layouts.check_sources(fields, columns, "partition")
    layouts.check_partition_names(fields, columns)
    specs = draft.document["partition-specs"]
    same = [known for known in specs if layouts.same_partitioning(known["fields"], fields)]
    if not same:
        ids = [field["field-id"] for field in fields]
        first = layouts.FIRST_PARTITION_ID
        if draft.version == 1 and ids != list(range(first, first + len(ids))):
            raise BadRequest(f"Spec does not use sequential IDs that are required in v1: {ids}")
        draft.put("last-partition-id", max([draft.document["last-partition-id"], *ids]))
    _add(draft, SPECS, spec.json, same, first_id=0)


def add_sort_order(draft: Draft, update: JsonObject) -> None:
    order = update.child("sort-order")
    fields = layouts.read_sort_fields(order.children("fields"))
    layouts.check_sources(fields, _current_columns(draft), "sort")
    same = [known for known in draft.document["sort-orders"] if known["fields"] == fields]
    if fields or same:
        _add(draft, ORDERS, order.json, same, first_id=layouts.UNSORTED + 1)
    else:
        _append(draft, ORDERS, order.json, layouts.UNSORTED)


def choose(kind: Definitions, key: str, draft: Draft, update: JsonObject) -> None:
    """Puts in force the definition whose id is under `key` in the update."""
    items, id_key, pointer = kind
    wanted, name = update.integer(key), key.removesuffix("-id").replace("-", " ")
    chosen = draft.last_added.get(kind) if wanted == LAST_ADDED else wanted
    if chosen is None:
        raise BadRequest(f"Cannot set last added {name}: no {name} has been added")
    if all(known[id_key] != chosen for known in draft.document[items]):
        raise BadRequest(f"Cannot set current {name} to unknown {name}: {chosen}")
    draft.put(pointer, chosen)


def remove(kind: Definitions, name_in_force: str, draft: Draft, update: JsonObject) -> None:
    items, id_key, pointer = kind
    ids = set(update.integers(f"{id_key}s"))
    if draft.document[pointer] in ids:
        raise BadRequest(f"Cannot remove the {name_in_force}")
    draft.put(items, [known for known in draft.document[items] if known[id_key] not in ids])


def check_definitions_agree(draft: Draft) -> None:
    """Checks specs and orders against the schema. Until a commit ends, they may disagree."""
    columns = schemas.columns(in_force(draft.document, SCHEMAS))
    layouts.check_sources(in_force(draft.document, SPECS)["fields"], columns, "partition")
    layouts.check_sources(in_force(draft.document, ORDERS)["fields"], columns, "sort")
    # Java binds even retired specs to the current schema, and cannot load a table where that fails.
    for spec in draft.document["partition-specs"]:
        fields = [field for field in spec["fields"] if field["source-id"] in columns]
        layouts.check_sources(fields, columns, "partition")
        layouts.check_partition_names(fields, columns)


def _current_columns(draft: Draft) -> dict[int, schemas.SchemaField]:
    """DuckDB gives a new table its spec and order before it makes its schema the current one."""
    document = draft.document
    if document["current-schema-id"] == -1 and document["schemas"]:
        return schemas.columns(document["schemas"][-1])
    return schemas.columns(in_force(draft.document, SCHEMAS))


def _add(draft: Draft, kind: Definitions, new: Json, same: list[Json], *, first_id: int) -> None:
    items, id_key, _ = kind
    if same:
        # A definition that the table had before this commit does not count as added.
        known_id = same[0][id_key]
        draft.last_added[kind] = known_id if known_id in draft.added_ids.get(kind, ()) else None
    else:
        _append(draft, kind, new, max([first_id, *(d[id_key] + 1 for d in draft.document[items])]))


def _append(draft: Draft, kind: Definitions, new: Json, new_id: int) -> None:
    items, id_key, _ = kind
    draft.document[items].append({**new, id_key: new_id})
    draft.added_ids.setdefault(kind, set()).add(new_id)
    draft.last_added[kind] = new_id
    draft.changed = True
