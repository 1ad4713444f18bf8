"""Turns the names in a query into authorized tables, with every view expanded in place.

The user's text is spliced, not printed again from its tree, so the engine gets what was written.
"""

from dataclasses import dataclass, field
from uuid import UUID

import orjson
import sqlglot
from sqlglot import Dialect, exp
from sqlglot.errors import ErrorLevel, SqlglotError

from governance.access.privileges import require
from governance.door.handle import Handle, handle_on
from governance.door.reads import shape_of
from governance.gate.placement import find_by_sql_name
from governance.gate.view_sources import sources_of
from governance.gate.view_sql import tables_of
from governance.models import Dataset, Principal, Privilege, Schema, ViewMetadata
from governance.refusals import Invalid, NotFound
from governance.sql import pushdown
from governance.sql.engines import Source
from governance.sql.statements import LONGEST, Statement, name_of, parse_query, quoted, tables_in
from storage.catalog.metadata.views import queries

DEEPEST = 32

Name = tuple[str, ...]
# Replaces the text from one offset up to another.
Edit = tuple[int, int, str]


@dataclass(frozen=True)
class Bound:
    sql: str
    tree: exp.Expr
    # By the schema that `sql` gives each.
    tables: dict[str, Handle]
    # The tables and views that the statement itself names.
    named: list[Dataset]

    @property
    def datasets(self) -> list[Dataset]:
        return [handle.dataset for handle in self.tables.values()]

    def sources(self) -> list[Source]:
        """Fresh ones, since each records how it was served."""
        sources, shapes = [], [shape_of(dataset) for dataset in self.datasets]
        in_doubt = pushdown.names_no_column(self.tree, shapes)
        for (schema, handle), whole in zip(self.tables.items(), shapes, strict=True):
            shape = whole if in_doubt else whole.select(pushdown.columns(self.tree, schema, whole))
            where = pushdown.condition(self.tree, schema, whole)
            sources.append(Source(schema, handle.dataset.name, shape, where, handle))
        return sources


def bind(statement: Statement, home: Schema, *, port: str | None, actor: Principal) -> Bound:
    binder = _Binder(port, actor)
    sql, named = binder.expand(statement, home, {}, ())
    tree = parse_query(sql).tree if named else statement.tree
    return Bound(sql, tree, binder.tables, named)


@dataclass
class _Binder:
    port: str | None
    actor: Principal
    tables: dict[str, Handle] = field(default_factory=dict)
    relations: dict[UUID, str] = field(default_factory=dict)

    def expand(
        self,
        statement: Statement,
        home: Schema,
        known: dict[Name, Dataset],
        within: tuple[Dataset, ...],
    ) -> tuple[str, list[Dataset]]:
        edits, named, qualifiers = [], {}, {}
        for table in tables_in(statement.tree):
            name = name_of(table)
            dataset = known[name] = known.get(name) or self._find(name, home, within)
            named[dataset.id] = dataset
            relation = self._relation(dataset, within)
            is_view = dataset.kind == Dataset.Kind.VIEW
            qualifiers[tuple(part.lower() for part in name)] = (
                quoted(table.name) if is_view else relation
            )
            if is_view and not table.alias and isinstance(table.parent, exp.From | exp.Join):
                relation += f" AS {quoted(table.name)}"
            edits.append(_edit(table.parts, relation))
        for column in statement.tree.find_all(exp.Column):
            edits += _requalified(column, qualifiers)
        if sum(len(text) for *_, text in edits) > LONGEST:
            raise Invalid(f"The views expand to over {LONGEST:,} characters.", field="sql")
        sql = statement.query
        for start, end, text in sorted(set(edits), reverse=True):
            sql = sql[:start] + text + sql[end:]
        return sql, list(named.values())

    def _find(self, name: Name, home: Schema, within: tuple[Dataset, ...]) -> Dataset:
        if dataset := find_by_sql_name(name, home, self.actor):
            return dataset
        if within:
            raise self._unseen(within[-1])
        raise NotFound(
            f"There is no table or view {'.'.join(name):.600} that {self.actor} may see here.",
            field="sql",
        )

    def _relation(self, dataset: Dataset, within: tuple[Dataset, ...]) -> str:
        if dataset in within:
            cycle = " → ".join(map(str, (*within[within.index(dataset) :], dataset)))
            raise Invalid(f"The views read each other: {cycle}. Redefine one.", field="sql")
        if dataset.id not in self.relations:
            self.relations[dataset.id] = (
                self._view(dataset, (*within, dataset))
                if dataset.kind == Dataset.Kind.VIEW
                else self._table(dataset)
            )
        return self.relations[dataset.id]

    def _table(self, dataset: Dataset) -> str:
        handle = handle_on(dataset, port=self.port, actor=self.actor)
        require(self.actor, Privilege.TABLE_READ_DATA, dataset)
        self.tables[schema := f"source_{len(self.tables) + 1}"] = handle
        return f"{quoted(schema)}.{quoted(dataset.name)}"

    def _view(self, view: Dataset, within: tuple[Dataset, ...]) -> str:
        require(self.actor, Privilege.TABLE_READ_DATA, view)
        if len(within) > DEEPEST:
            raise Invalid(f"Views nest at most {DEEPEST} deep.", field="sql")
        assert view.schema
        try:
            text, known = self._definition(view, view.schema)
            statement = parse_query(text)
        except (Invalid, SqlglotError) as error:
            raise Invalid(f"The view {view} cannot be run here. {error}", field="sql") from None
        return f"({self.expand(statement, view.schema, known, within)[0]})"

    def _definition(self, view: Dataset, home: Schema) -> tuple[str, dict[Name, Dataset]]:
        """An engine's view has its own dialect, default namespace and names for its columns."""
        text = view.view_definition or ""
        stored = ViewMetadata.objects.filter(dataset=view).first()
        written = queries(document := orjson.loads(stored.text)) if stored else {}
        if text not in written.values():
            return text, {}
        first, sql = next(iter(written.items()))
        names = tables_of(sql, first if Dialect.get(first) else "")
        found = sources_of(document, home.catalog, self.actor)
        known = dict(zip(names, found, strict=True)) if found else {}
        if "duckdb" in written:
            return text, known
        if found is None:
            raise self._unseen(view)
        dialect = first if Dialect.get(first) else ""
        [text] = sqlglot.transpile(text, dialect, "duckdb", unsupported_level=ErrorLevel.RAISE)
        if view.shape and not parse_query(text).tree.is_star:
            columns = ", ".join(quoted(column["name"]) for column in view.shape["columns"])
            text = f"SELECT * FROM ({text}) AS defined({columns})"
        return text, known

    def _unseen(self, view: Dataset) -> NotFound:
        return NotFound(
            f"The view {view} reads something that is gone, or that {self.actor} may not see. "
            "A view runs with its reader's rights.",
            field="sql",
        )


def _requalified(column: exp.Column, qualifiers: dict[Name, str]) -> list[Edit]:
    """`schema.table.column` must follow its table to its new name."""
    prefix = tuple(part.lower() for part in name_of(column)[:-1])
    if len(prefix) < 2:
        return []
    alike = (new for name, new in qualifiers.items() if name[-len(prefix) :] == prefix)
    new = qualifiers.get(prefix) or next(alike, None)
    return [_edit(column.parts[:-1], new)] if new else []


def _edit(parts: list[exp.Expr] | list[exp.Identifier | exp.Star], text: str) -> Edit:
    if "start" not in parts[0].meta or "end" not in parts[-1].meta:
        raise Invalid(f"Put the name {parts[-1].name!r:.80} in double quotes.", field="sql")
    return parts[0].meta["start"], parts[-1].meta["end"] + 1, text
