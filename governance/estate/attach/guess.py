"""Guesses a first mapping for a database, from its names, types and sample values."""

import json
import re
from collections import Counter
from typing import Any

from governance.estate.attach.expected import EVENTS, FLAGS, TABLES, Column, Table
from governance.estate.attach.fit import TIMES, accepts
from governance.estate.attach.introspection import Database, LiveTable, Session
from governance.estate.attach.mapping import PORT
from governance.estate.attach.seal_marks import likely_seal, walk
from governance.estate.attach.translation import TYPES
from governance.estate.raw_sql import identifier
from governance.models import SEAL

Json = dict[str, Any]

_SYNONYMS = {
    "postgres": "pg postgresql jsonb db database",
    "iceberg": "lakehouse lake",
    "s3": "r2",
    "supabase_storage": "supabase",
    "table": "dataset tabular",
    "folder": "dir directory",
    "active": "live ready",
    "deleted": "removed trashed dropped",
    "open": "pending started abierta pendiente",
    "committed": "done complete completed succeeded confirmada completada",
    "aborted": "failed rolled_back cancelled anulada abortada cancelada fallida",
    "pending": "running queued in_progress pendiente en_curso",
    "succeeded": "ok success done synced completed completada completado",
    "failed": "error errored fallida fallido",
    "off": "disabled",
    "mirror": "dual dual_write both",
    "append": "insert add",
    "replace": "snapshot overwrite",
    "update": "upsert merge",
}
_ANY_PORT = ("*", "", "all", "any", "global")


def guess(session: Session, database: Database) -> Json:
    schemas = Counter(schema for schema, name in database if _ours(name))
    schema = schemas.most_common(1)[0][0] if schemas else "public"
    found: dict[str, tuple[LiveTable, dict[str, str]]] = {}
    tables: Json = {}
    for name, table in TABLES.items():
        candidates = [each for each in database.values() if _ours(each.name) == name]
        if not candidates:
            continue
        theirs = min(candidates, key=lambda each: (each.schema != schema, each.name != name))
        columns = {
            each.name: match for each in table.columns if (match := _column(table, each, theirs))
        }
        if name == "datasets" and _drops_by_time(session, theirs, columns.get("status")):
            columns["status"] = "deleted_at"
        if name == EVENTS and len(columns) < len(table.columns):
            tables[name] = {"name": False}
            continue
        found[name] = theirs, columns
        tables[name] = _section(session, table, theirs, columns, schema)

    def sample(table: str, column: str) -> list[str]:
        theirs, columns = found.get(table, (None, {}))
        return theirs.sample(session, columns[column]) if theirs and column in columns else []

    def documents(table: str, column: str) -> list[Any]:
        return [json.loads(each) for each in sample(table, column)]

    read_ports, write_ports = (set(sample(flags, "port")) for flags in FLAGS)
    any_port = next((each for each in _ANY_PORT if each in read_ports | write_ports), None)
    metadata = documents("datasets", "metadata")
    mapping = {
        "schema": schema,
        "ports": _ports(read_ports - {any_port}),
        "write_ports": _ports(write_ports - {any_port}),
        **({} if any_port is None else {"any_port": any_port}),
        "seal": _seal(session, *found.get("dataset_transactions", (None, {}))),
        "provenance": _provenance(metadata + documents("project_files", "metadata")),
        "shapes": _shapes(documents("datasets", "schema")),
        "iceberg": _iceberg(metadata),
        "tables": tables,
    }
    for name, usual in (("catalog", "main"), ("schema", "default")):
        if (names := sample(f"{name}s", "name")) and "is_default" not in found[f"{name}s"][1]:
            mapping[f"default_{name}"] = usual if usual in names else names[0]
    return mapping


def as_toml(section: Json, path: tuple[str, ...] = ()) -> str:
    """Writes a mapping as TOML. A table of plain values goes inline, under its section."""
    lines, nested = [], []
    for key, value in section.items():
        if isinstance(value, dict) and (not path or path == ("tables",)):
            nested.append(as_toml(value, (*path, key)))
        elif value not in ({}, []):
            lines.append(f"{key} = {_toml(value)}\n")
    heading = f"\n[{'.'.join(path)}]\n" if path and lines else ""
    return "".join([heading, *lines, *nested])


def _toml(value: Any) -> str:
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    keys = (key if re.fullmatch(r"\w+", key, re.ASCII) else _toml(key) for key in value)
    pairs = (f"{key} = {_toml(each)}" for key, each in zip(keys, value.values(), strict=True))
    return f"{{ {', '.join(pairs)} }}"


def _plain(name: str) -> str:
    """Folds a name, so that `datasetRows`, `DatasetRow` and `dataset_rows` are equal."""
    return re.sub(r"[^a-z0-9]", "", name.lower()).removesuffix("s")


def _ours(theirs: str) -> str | None:
    for name, table in TABLES.items():
        if _plain(theirs) in map(_plain, [name, *table.aliases.split()]):
            return name
    return None


def _column(table: Table, ours: Column, theirs: LiveTable) -> str | None:
    accepted = (name for name, each in theirs.columns.items() if accepts(table, ours, each))
    usable = {_plain(name): name for name in accepted}
    names = map(_plain, [ours.name, *ours.aliases.split()])
    found = next((usable[name] for name in names if name in usable), None)
    if found and ours.extra and found != ours.name:
        # Filled under another name only where the application insists on a value, or lists them.
        column = theirs.columns[found]
        is_place = ours.name.startswith("iceberg_")
        return found if is_place or column.not_null or column.listed else None
    return found


def _drops_by_time(session: Session, datasets: LiveTable, status: str | None) -> bool:
    """Whether `deleted_at`, and no status, is what says that a dataset is gone."""
    deleted_at = datasets.columns.get("deleted_at")
    if deleted_at is None or deleted_at.base not in TIMES:
        return False
    return not (status and _spellings("deleted", datasets.sample(session, status, 20)))


def _ports(names: set[str]) -> list[str]:
    return sorted(name for name in names if re.fullmatch(PORT, name))


def _section(
    session: Session, table: Table, theirs: LiveTable, columns: dict[str, str], schema: str
) -> Json:
    optional = [each for each in table.columns if each.derived and not each.extra]
    unusable = theirs.columns.keys() - columns
    renamed: Json = {each.name: False for each in optional if each.name in unusable}
    renamed |= {ours: name for ours, name in columns.items() if name != ours or ours == "operation"}
    values: Json = {}
    for ours, name in columns.items():
        if table[ours].values and theirs.columns[name].base not in TIMES:
            seen = theirs.sample(session, name, 20) + theirs.columns[name].listed
            if spelt := _values(table[ours], list(dict.fromkeys(seen))):
                values[ours] = spelt
    return {
        **({"schema": theirs.schema} if theirs.schema != schema else {}),
        **({"name": theirs.name} if theirs.name != table.name else {}),
        "columns": renamed,
        "values": values,
    }


def _values(column: Column, seen: list[str]) -> Json:
    found = {ours: _spellings(ours, seen) for ours in column.values}
    if column.extra:  # Any change can be recorded as a new version of the whole.
        found = {ours: theirs[:1] or found["replace"][:1] for ours, theirs in found.items()}
    return {
        ours: theirs if len(theirs) > 1 else theirs[0]
        for ours, theirs in found.items()
        if theirs and theirs != [ours]
    }


def _spellings(ours: str, seen: list[str]) -> list[str]:
    """Lists the values seen that mean `ours`, closest first, since the first is written."""
    meanings = [ours, *_SYNONYMS.get(ours, "").split()]
    return [each for meaning in meanings for each in seen if each.lower() == meaning]


def _seal(session: Session, theirs: LiveTable | None, columns: dict[str, str]) -> Json:
    """Guesses the seal. Natives may be few among many transactions, so it searches for them."""
    if theirs is None or "metadata" not in columns or "SELECT" not in theirs.access(session).held:
        return {}
    text = f"{identifier(columns['metadata'])}::text"
    part = f"SELECT {text} AS document FROM {theirs.sql} LIMIT 1000000"
    found = session.execute(f"SELECT * FROM ({part}) AS part WHERE document ~* 'native' LIMIT 200")
    mark = likely_seal(json.loads(document) for (document,) in found) or (("sink",), SEAL)
    return {"path": list(mark[0]), "value": mark[1]}


def _provenance(documents: list[Any]) -> Json:
    paths = Counter(
        path
        for document in documents
        for path, value in walk(document)
        if isinstance(value, dict) and "sourceDatasetIds" in value
    )
    return {"path": list(paths.most_common(1)[0][0]) if paths else ["provenance"]}


def _shapes(documents: list[Any]) -> Json:
    forms: Counter[tuple[str, str]] = Counter()
    types: Counter[str] = Counter()
    for document in filter(None, documents):
        if isinstance(document, list):
            form, entries = ("list", ""), document
        elif not isinstance(document, dict):
            continue
        elif key := next((k for k in ("columns", "fields") if type(document.get(k)) is list), None):
            form = ("carbon", "") if "identity" in document else ("list", key)
            entries = document[key]
        else:
            form, entries = ("map", ""), list(document.values())
        forms[form] += 1
        kinds = (each.get("type") if isinstance(each, dict) else each for each in entries)
        types.update(kind for kind in kinds if isinstance(kind, str) and kind.lower() in TYPES)
    name, key = forms.most_common(1)[0][0] if forms else ("carbon", "")
    spelt = {kind: TYPES[kind.lower()] for kind, _ in types.most_common()}
    theirs = {kind: ours for kind, ours in spelt.items() if ours not in spelt}
    return {"form": name, "path": [key] if key else [], "types": theirs}


def _iceberg(documents: list[Any]) -> Json:
    paths: Counter[tuple[tuple[str, ...], str]] = Counter()
    for path, value in (each for document in documents for each in walk(document)):
        if re.search(r"(?i)(iceberg|lake).*(namespace|table|identifier)$", ".".join(path)):
            if isinstance(value, list) or path[-1] == "namespace":
                paths[path[:-1], "object"] += 1
            else:
                paths[path, _form(value)] += 1
    path, form = min(paths, key=lambda at: (-paths[at], len(at[0])), default=((), "name"))
    how = {"path": list(path), "names": ["datasets.t_{id_hex}"]}
    return how if form == "name" else how | {"form": form}


def _form(recorded: Any) -> str:
    if not isinstance(recorded, str):
        return "object"
    if "://" in recorded:
        return "location"
    return "uuid" if re.fullmatch(r"[0-9a-f-]{36}", recorded) else "name"
