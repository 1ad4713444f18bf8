"""Finds a dataset's Iceberg table by the mapping's name templates, and infers such templates."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self
from uuid import UUID

from governance.estate.attach.mapping import IDS, PLACEHOLDER, Iceberg, is_template
from governance.estate.attach.views import Views
from storage.catalog import Catalog, LoadedTable, TableRef, Warehouse
from storage.errors import BadRequest, NoSuchWarehouse
from storage.rows.shape import Shape
from storage.tables.table import IcebergTable

MAX_TEMPLATES = 10
MAX_NAMESAKES = 20

_UUID = re.compile(r"(?=([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12}))")

# A table's levels and name, its UUID, or its location.
Clue = tuple[str, ...] | str

_ENTRIES = """
    SELECT d.id, d.project_id, p.workspace_id, d.name, w.slug, c.name, s.name, r.warehouse_id,
           d.storage_backend, CASE WHEN %(path)s::text[] <> '{}' THEN d.metadata #> %(path)s END,
           d.iceberg_namespace, d.iceberg_table
    FROM carbon.datasets d
    JOIN carbon.projects p ON p.id = d.project_id
    JOIN carbon.workspaces w ON w.id = p.workspace_id
    LEFT JOIN carbon.schemas s ON s.id = d.schema_id
    LEFT JOIN carbon.catalogs c ON c.id = s.catalog_id
    LEFT JOIN carbon.tenant_warehouses r ON r.workspace_id = w.id
    WHERE d.status <> 'deleted' AND d.kind = 'table'
      AND d.storage_backend IN ('postgres', 'iceberg')
    ORDER BY d.name, d.id
"""


@dataclass(frozen=True)
class DatasetClues:
    """What a dataset's row says that could lead to its table."""

    id: UUID
    project_id: UUID
    workspace_id: UUID
    name: str
    workspace: str
    catalog: str | None
    schema: str | None
    warehouse_id: UUID | None = None
    declared: str = ""
    recorded: Any = field(default=None, compare=False)
    namespace: str | None = None
    table: str | None = None

    @classmethod
    def read_all(cls, views: Views, how: Iceberg) -> list[Self]:
        return [cls(*row) for row in views.execute(_ENTRIES, {"path": how.path})]

    @property
    def words(self) -> dict[str, str]:
        """The value of each placeholder."""
        words = {"name": self.name, "workspace": self.workspace}
        words |= {"schema": self.schema or "", "catalog": self.catalog or ""}
        for name in IDS:
            value = str(getattr(self, name))
            words |= {name: value, f"{name}_hex": value.replace("-", "")}
            words[f"{name}_snake"] = value.replace("-", "_")
        return words

    def named_by(self, template: str) -> tuple[str, ...]:
        words = self.words
        return tuple(PLACEHOLDER.sub(lambda at: words[at[1]], part) for part in template.split("."))

    def clues(self, how: Iceberg) -> Iterator[Clue]:
        """Yields clues, best first: what is recorded goes before what a template says."""
        if clue := _recorded(self.recorded):
            yield clue
        named = [self.named_by(template) for template in how.names]
        own_namespace = [tuple(self.namespace.split("."))] if self.namespace else []
        if self.table:
            for levels in own_namespace or [each[:-1] for each in named]:
                yield (*levels, self.table)
            yield tuple(self.table.split("."))
        yield from ((*levels, each[-1]) for levels in own_namespace for each in named)
        yield from named


@dataclass(frozen=True)
class ListedTable:
    """What is kept of each table in a listing. Its whole metadata can be large."""

    ref: TableRef
    uuid: UUID
    location: str
    metadata_location: str
    identity: tuple[str, ...]
    has_rows: bool

    @property
    def levels(self) -> tuple[str, ...]:
        return (*self.ref.namespace, self.ref.name)


@dataclass
class Listing:
    """The catalog's warehouses and live tables."""

    warehouses: list[Warehouse]
    shared_id: UUID | None
    tables: list[ListedTable] = field(default_factory=list)
    index: dict[Clue, list[ListedTable]] = field(default_factory=dict)

    @classmethod
    def read(cls, catalog: Catalog, shared: UUID | str) -> Self:
        """Lists the catalog. `shared` is the id or the name of the shared warehouse."""
        warehouses = catalog.warehouses()
        shared_id = next((each.id for each in warehouses if shared in (each.id, each.name)), None)
        listing = cls(warehouses, shared_id)
        for warehouse in warehouses:
            with suppress(NoSuchWarehouse):
                for table in catalog.tables(warehouse.id):
                    found = _found(catalog, table)
                    listing.tables.append(found)
                    for clue in (found.levels, str(table.uuid), table.location.rstrip("/")):
                        listing.index.setdefault(clue, []).append(found)
        return listing

    def candidates(self, entry: DatasetClues, how: Iceberg) -> list[ListedTable]:
        """Lists its likely tables, best first. Beyond its warehouses, a name must hold its id."""
        homes, found = (entry.warehouse_id, self.shared_id), list[ListedTable]()
        for clue in entry.clues(how):
            tables = self.index.get(clue, [])
            found += [each for home in homes for each in tables if each.ref.warehouse_id == home]
            if entry.id.hex in "".join(clue).replace("-", "").replace("_", ""):
                found += tables
        return list(dict.fromkeys(found))


def _found(catalog: Catalog, table: LoadedTable) -> ListedTable:
    try:
        identity = Shape.from_metadata(table.metadata).identity
    except BadRequest:
        identity = ()
    has_rows = IcebergTable(catalog, table).row_count != 0
    return ListedTable(
        table.ref, table.uuid, table.location, table.metadata_location, identity, has_rows
    )


def _recorded(document: Any) -> Clue | None:
    match document:
        case str() if "://" in document or "." not in document:
            return document.rstrip("/")
        case str():
            return tuple(document.split("."))
        case {"namespace": levels, "table": name} | {"namespace": levels, "name": name}:
            parts = [*(levels if isinstance(levels, list) else str(levels).split(".")), name]
            return tuple(map(str, parts))
    return None


def infer(
    entries: list[DatasetClues], tables: Iterable[ListedTable], listing: Listing
) -> dict[str, list[DatasetClues]]:
    """Infers templates that lead these datasets to these tables. The most useful comes first."""
    free = set(tables)
    votes = Counter(_templates(entries, free))
    likeliest = sorted(votes, key=lambda template: (-votes[template], template))[:MAX_TEMPLATES]
    reach = {}
    for template in likeliest:
        how = Iceberg(names=[template])
        reach[template] = [e for e in entries if free.intersection(listing.candidates(e, how))]
    inferred: dict[str, list[DatasetClues]] = {}
    while any(reach.values()):
        best = max(reach, key=lambda template: len(reach[template]))
        inferred[best] = reach.pop(best)
        led = set(inferred[best])
        reach = {key: [each for each in rest if each not in led] for key, rest in reach.items()}
    return inferred


def _templates(entries: list[DatasetClues], tables: set[ListedTable]) -> Iterator[str]:
    by_id = {entry.id.hex: entry for entry in entries}
    by_name = defaultdict(list)
    for entry in entries:
        by_name[entry.name].append(entry)
    for table in tables:
        ids = [re.sub("[-_]", "", each) for each in _UUID.findall(".".join(table.levels))]
        owners = [by_id[each] for each in ids if each in by_id]
        namesakes = sorted(
            by_name.get(table.ref.name, []),
            key=lambda entry: (
                not {entry.workspace_id.hex, entry.project_id.hex}.intersection(ids)
                and entry.workspace not in table.ref.namespace
            ),
        )
        spelt = [_spell(table, entry) for entry in owners or namesakes[:MAX_NAMESAKES]]
        # The dataset that explains most of the name is the table's.
        template = max(spelt, key=lambda each: each.count("{"), default="")
        if is_template(template):
            yield template


def _spell(table: ListedTable, entry: DatasetClues) -> str:
    """The table's name, with a placeholder for each of the dataset's words."""
    names = {word: name for name, word in reversed(entry.words.items()) if word}
    ids = {word for word, name in names.items() if name.startswith(IDS)}
    # A name counts only where it is not part of a longer word.
    patterns = (
        re.escape(word) if word in ids else rf"(?<![^\W_]){re.escape(word)}(?![^\W_])"
        for word in sorted(names, key=len, reverse=True)
    )
    pattern = re.compile("|".join(patterns))
    return ".".join(pattern.sub(lambda at: f"{{{names[at[0]]}}}", each) for each in table.levels)
