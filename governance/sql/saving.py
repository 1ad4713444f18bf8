"""Saves a query as a view, or its answer as a table: a new one, or in the place of another."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow as pa
from django.conf import settings
from django.db import transaction
from sqlglot import exp

from governance.access.policies import policies_on
from governance.datasets.dependents import dependents
from governance.datasets.hashed_values import Saved, inherit_writers, mark_saved
from governance.datasets.inherited_policies import inherited_policies, require_kept
from governance.datasets.inherited_tags import NewTags
from governance.datasets.lineage import record_provenance
from governance.datasets.placement import find_by_sql_name
from governance.datasets.tags import policies_on_tags
from governance.datasets.views import redefine_view
from governance.door import replacing
from governance.door.uploads import create_with_rows
from governance.gate.births import NewObject, check_birth, create_object
from governance.models import Dataset, Principal, Privilege, Schema
from governance.refusals import (
    Conflict,
    Forbidden,
    Invalid,
    NoRows,
    NotFound,
    PolicyBound,
    QueryFailed,
)
from governance.sql.binding import Bound, bind
from governance.sql.column_sources import inherited_tags
from governance.sql.derivations import derivations
from governance.sql.duck.engine import DuckDB
from governance.sql.engines import Source, Task
from governance.sql.saved_hashes import Hashed, saved_hashes
from governance.sql.statements import CreateTarget, Statement, invalid_sql, parse_query
from storage.errors import BadRequest
from storage.messages import _
from storage.rows.masks import HASH
from storage.rows.shape import Shape, shape_for

VIEW = Dataset.Kind.VIEW


@dataclass(frozen=True)
class Target:
    """What a CREATE statement makes, and the dataset that it replaces, if any."""

    new: NewObject
    schema: Schema
    existing: Dataset | None

    @classmethod
    def of(cls, statement: Statement, home: Schema, actor: Principal) -> "Target":
        asked = statement.creates
        assert asked
        catalog, schema, name = (home.catalog.name, home.name)[: 3 - len(asked.name)] + asked.name
        new = NewObject(
            workspace=str(home.catalog.workspace_id),
            catalog=catalog,
            schema=schema,
            name=name,
            kind=asked.kind,
            shape=Shape(()),
            view_definition=statement.query if asked.kind == VIEW else None,
            tier=asked.options.get("tier"),
            storage_backend=asked.options.get("storage_backend"),
        )
        place = check_birth(new, actor=actor)
        existing = find_by_sql_name([name], place.schema, actor) if asked.replaces else None
        if existing:
            _check_replaceable(existing, asked, actor)
        return cls(new, place.schema, existing)

    def save_view(
        self, statement: Statement, pulse: Callable[[], None], actor: Principal
    ) -> Dataset:
        bound = bind(statement, self.schema, port=None, actor=actor)  # It is read from there.
        shape = _columns_of(bound, pulse)
        if self.existing is None:
            return create_object(replace(self.new, shape=shape), actor=actor)
        if self.existing.id in bound.reached:
            why = _("The view {view} would read itself.")
            raise invalid_sql(why.format(view=self.existing))
        with transaction.atomic():
            redefine_view(self.existing.id, statement.query, shape, actor=actor)
            return self._rederive("view", bound)

    def save_table(
        self,
        bound: Bound,
        hashed: Hashed,
        actor: Principal,
        rows: pa.RecordBatchReader,
        sources: list[Source],
    ) -> Dataset:
        for source in sources:
            if source.warning:  # The new table would not carry it.
                why = _(
                    "{table} may lack rows, so the answer is not saved. Settle its {kind} finding "
                    "first."
                )
                raise Conflict(why.format(table=source.name, kind=source.warning))
        tags = inherited_tags(bound, rows.schema.names)
        policies = inherited_policies(derivations(bound, rows.schema.names), read_by=actor)
        saved = saved_hashes(bound, rows.schema.names, hashed)
        if self.existing is None:
            named = tuple(each.id for each in bound.named)
            new = replace(self.new, shape=None, producer="sql", sources=named, inherited=tags)
            return create_with_rows(replace(new, policies=policies, saved=saved), rows, actor=actor)
        held = replacing.replaceable_shape(self.existing, actor=actor)
        require_kept(self.existing, policies)
        _refuse_hashes(self.existing, [name for name in saved if saved[name].is_intact], tags)
        shape = replacing.shape_after(held, shape_for(rows.schema).columns)
        with transaction.atomic():
            replacing.replace_rows(self.existing, shape, rows, actor=actor)
            tags.put_on(self.existing.id, actor=actor)
            inherit_writers(self.existing.id, bound.reached)
            mark_saved(self.existing.id, dict.fromkeys(saved, Saved()))
            return self._rederive("sql", bound)

    def views_at_risk(self, saved: Dataset, actor: Principal) -> list[Dataset]:
        """The views that read what was replaced, if it has lost a column or a column's type."""
        if self.existing is None or all(each in _types(saved) for each in _types(self.existing)):
            return []
        depending = (node.dataset for node in dependents(saved, actor=actor).nodes)
        return [each for each in depending if each.kind == VIEW]

    def _rederive(self, producer: str, bound: Bound) -> Dataset:
        """Records the new sources. A table that is made from itself keeps those that it had."""
        assert self.existing
        dataset = Dataset.objects.filter(id=self.existing.id)
        sources = [each for each in bound.named if each != self.existing]
        if self.existing in bound.named and (before := self.existing.provenance):
            sources += Dataset.objects.filter(id__in=before.sources)
        record_provenance(self.existing, producer, sources)
        if self.new.tier:
            dataset.update(tier=self.new.tier)
        return dataset.with_related().get()


def create_checked(new: NewObject, *, actor: Principal) -> Dataset:
    """Creates any object through the gate. A view's query must fit its tables' columns."""
    if new.kind == VIEW and new.view_definition:
        schema = check_birth(new, actor=actor).schema
        try:
            # The gate has its own words for a missing table, and some tables cannot be described.
            with suppress(BadRequest, Forbidden, Invalid, NoRows, NotFound):
                statement = parse_query(new.view_definition)
                bound = bind(statement, schema, port=None, actor=actor, needs=Privilege.DESCRIBE)
                new = replace(new, shape=new.shape or _columns_of(bound))
        except QueryFailed as error:
            raise Invalid(error.detail, field="view_definition") from None
    return create_object(new, actor=actor)


def _columns_of(bound: Bound, pulse: Callable[[], None] = lambda: None) -> Shape:
    """Reads rows only for a PIVOT, whose columns are values. A repeated name is numbered."""
    sql = f"SELECT * FROM ({bound.sql}\n) AS defined LIMIT 0"
    memory = settings.SQL_MEMORY_MB * 2**20
    task = Task(sql, bound.sources(), settings.SQL_SECONDS, memory, pulse)
    if not bound.tree.find(exp.Pivot):
        return shape_for(DuckDB().describe(task))
    with DuckDB().run(task) as rows:
        return shape_for(rows.schema)


def _refuse_hashes(existing: Dataset, names: list[str], tags: NewTags) -> None:
    """Only a new table can show saved hashes under a policy: an old one's history holds values."""
    passing = {tag for name in names for tag in (*tags.whole, *tags.columns[name])}
    policies = [*policies_on_tags(existing.workspace_id, passing), *policies_on(existing.id)]
    if names and (hashing := [each.name for each in policies if each.mask == HASH]):
        why = _(
            "These rows hold hashes in {columns}, which cannot replace the rows of {dataset}. Drop "
            "it first, or create a new table."
        )
        raise PolicyBound(why.format(columns=", ".join(names), dataset=existing), hashing)


def _types(dataset: Dataset) -> list[tuple[str, object]]:
    return [(each["name"], each["type"]) for each in (dataset.shape or {}).get("columns", ())]


def _check_replaceable(existing: Dataset, asked: CreateTarget, actor: Principal) -> None:
    if existing.kind != asked.kind:
        why = _("{dataset} is a {kind}, and only a {kind} replaces it. Drop it first.")
        raise Conflict(why.format(dataset=existing, kind=_(existing.kind)), field="sql")
    if asked.options.get("storage_backend", existing.storage_backend) != existing.storage_backend:
        why = _("{dataset} lives in {substrate}, and stays there. Leave storage_backend out.")
        raise invalid_sql(why.format(dataset=existing, substrate=existing.storage_backend))
    if existing.kind != VIEW:
        replacing.replaceable_shape(existing, actor=actor)
