"""A first mapping for a database, from its names, its types and samples of its values."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from governance.estate.attach.expected import EVENTS, TABLES, Column, Table
from governance.estate.attach.fit import TIMES, accepts
from governance.estate.attach.live import Database, LiveTable, Session
from governance.estate.attach.mapping import PORT
from governance.estate.attach.translation import TYPES
from governance.estate.quoting import identifier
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
    "open": "pending started",
    "committed": "done complete completed succeeded",
    "aborted": "failed rolled_back cancelled",
    "pending": "running queued in_progress",
    "succeeded": "ok success done synced completed",
    "failed": "error errored",
    "off": "disabled",
}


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

    ports = sample("lakehouse_read_flags", "port") + sample("lakehouse_write_flags", "port")
    metadata = documents("datasets", "metadata")
    mapping = {
        "schema": schema,
        "ports": sorted({port for port in ports if re.fullmatch(PORT, port)}),
        "seal": _seal(session, *found.get("dataset_transactions", (None, {}))),
        "provenance": _provenance(metadata + documents("project_files", "metadata")),
        "shapes": _shapes(documents("datasets", "schema")),
        "iceberg": _iceberg(metadata),
        "tables": tables,
    }
    for name, key in (("catalogs", "default_catalog"), ("schemas", "default_schema")):
        if (names := sample(name, "name")) and "is_default" not in found[name][1]:
            mapping[key] = names[0]
    return mapping


def as_toml(section: Json, path: tuple[str, ...] = ()) -> str:
    """A table of plain values is written inline, under its section."""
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
    """The same for `datasetRows`, `DatasetRow` and `dataset_rows`."""
    return re.sub(r"[^a-z0-9]", "", name.lower()).removesuffix("s")


def _ours(theirs: str) -> str | None:
    for name, table in TABLES.items():
        if _plain(theirs) in map(_plain, [name, *table.aliases.split()]):
            return name
    return None


def _column(table: Table, ours: Column, theirs: LiveTable) -> str | None:
    usable = {
        _plain(name): name for name, each in theirs.columns.items() if accepts(table, ours, each)
    }
    names = map(_plain, [ours.name, *ours.aliases.split()])
    return next((usable[name] for name in names if name in usable), None)


def _section(
    session: Session, table: Table, theirs: LiveTable, columns: dict[str, str], schema: str
) -> Json:
    unusable = [each for each in table.columns if each.name in theirs.columns and each.derived]
    renamed: Json = {each.name: False for each in unusable if each.name not in columns}
    renamed |= {ours: name for ours, name in columns.items() if name != ours}
    values: Json = {}
    for ours, name in columns.items():
        if table[ours].values and theirs.columns[name].base not in TIMES:
            seen = theirs.sample(session, name, 20) + theirs.columns[name].labels
            if spelt := _values(table[ours].values, list(dict.fromkeys(seen))):
                values[ours] = spelt
    return {
        **({"schema": theirs.schema} if theirs.schema != schema else {}),
        **({"name": theirs.name} if theirs.name != table.name else {}),
        "columns": renamed,
        "values": values,
    }


def _values(known: tuple[str, ...], seen: list[str]) -> Json:
    spelt: Json = {}
    for ours in known:
        meaning = [ours, *_SYNONYMS.get(ours, "").split()]
        if (theirs := [each for each in seen if each.lower() in meaning]) and theirs != [ours]:
            spelt[ours] = theirs if len(theirs) > 1 else theirs[0]
    return spelt


def _walk(document: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(document, dict) and len(path) < 5:
        for key, value in document.items():
            yield (*path, key), value
            yield from _walk(value, (*path, key))


def _seal(session: Session, theirs: LiveTable | None, columns: dict[str, str]) -> Json:
    """Natives may be few among many transactions, so they are searched for and not sampled."""
    if theirs is None or "metadata" not in columns or "SELECT" not in theirs.access(session)[1]:
        return {}
    text = f"{identifier(columns['metadata'])}::text"
    part = f"SELECT {text} AS document FROM {theirs.sql} LIMIT 1000000"
    found = session.execute(f"SELECT * FROM ({part}) AS part WHERE document ~* 'native' LIMIT 200")
    marks = Counter(
        (path, value)
        for (document,) in found
        for path, value in _walk(json.loads(document))
        if (isinstance(value, str) and re.fullmatch(r"(?i)((iceberg|lake\w*).?)?native", value))
        or (value is True and "native" in path[-1].lower())
    )
    path, value = max(marks, key=lambda at: (at[1] == SEAL, marks[at]), default=(("sink",), SEAL))
    return {"path": list(path), "value": value}


def _provenance(documents: list[Any]) -> Json:
    paths = Counter(
        path
        for document in documents
        for path, value in _walk(document)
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
            form, entries = (
                ("carbon", "") if "identity" in document else ("list", key),
                document[key],
            )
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
    paths = Counter(
        path[:-1] if isinstance(value, list) or path[-1] == "namespace" else path
        for document in documents
        for path, value in _walk(document)
        if re.search(r"(?i)(iceberg|lake).*(namespace|table|identifier)$", ".".join(path))
    )
    path = min(paths, key=lambda each: (-paths[each], len(each)), default=())
    return {"path": list(path), "names": ["datasets.t_{id_hex}"]}
