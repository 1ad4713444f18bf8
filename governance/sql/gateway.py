"""Runs one statement for one caller."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar
from uuid import UUID

import pyarrow as pa
from django.conf import settings

from governance.datasets import placement
from governance.door.routing_facts import find_port
from governance.models import Dataset, EngineChoice, Principal, Schema, Workspace
from governance.refusals import EngineUnable, EngineUnavailable, Invalid
from governance.sql import history
from governance.sql.binding import Bound, bind
from governance.sql.engines import DEFAULT, Source, Task, check_engine, open_engine
from governance.sql.history import QueryMonitor
from governance.sql.results import NOTHING, Result, collect
from governance.sql.saved_hashes import hashed_sources, hides_computed_columns
from governance.sql.saving import Target
from governance.sql.statements import MAX_LENGTH, Statement, parse
from storage.messages import _

FELL_BACK, VIEWS_MAY_BREAK = "fell-back", "views-may-break"
SAVED_AS_NULL = "saved-as-null"
DEFAULT_ROWS = 10_000

T = TypeVar("T")
Take = Callable[[pa.RecordBatchReader, list[Source]], T]


@dataclass(frozen=True, kw_only=True)
class QueryRequest:
    workspace: str
    sql: str
    # Where a name with no catalog or schema is looked for.
    catalog: str | None = None
    schema: str | None = None
    engine: str | None = None
    port: str | None = None
    limit: int | None = None
    # Chosen by a caller who may want to cancel before the answer comes.
    id: UUID | None = None


@dataclass(frozen=True)
class QueryAnswer:
    id: UUID
    engine: str
    result: Result
    sources: list[Source]
    warnings: list[str] = field(default_factory=list)
    created: Dataset | None = None
    replaced: bool = False
    at_risk: list[Dataset] = field(default_factory=list)


def run(asked: QueryRequest, *, actor: Principal) -> QueryAnswer:
    workspace, home = admitted(asked, actor)
    with history.recorded(asked.sql, workspace, asked.id, actor=actor) as monitor:
        monitor.query.schema_id = home.id
        statement = parse(asked.sql)
        if statement.creates:
            return _create(asked, statement, home, monitor, actor)
        bound = bind(statement, home, port=asked.port, actor=actor)
        limit = asked.limit or min(DEFAULT_ROWS, settings.SQL_ROWS)
        result, answer = _served(asked, bound, monitor, lambda rows, _: collect(rows, limit))
        monitor.query.row_count = len(result.rows)
        return replace(answer, result=result)


def admitted(asked: QueryRequest, actor: Principal) -> tuple[Workspace, Schema]:
    if len(asked.sql) > MAX_LENGTH or "\0" in asked.sql:
        why = _("A statement has at most {limit:,} characters, and no NUL.")
        raise Invalid(why.format(limit=MAX_LENGTH), field="sql")
    if asked.limit is not None and not 0 < asked.limit <= settings.SQL_ROWS:
        why = _("An answer holds 1 to {limit:,} rows.")
        raise Invalid(why.format(limit=settings.SQL_ROWS), field="limit")
    if asked.engine:
        check_engine(asked.engine)
    if asked.port:
        find_port(asked.port)
    workspace = placement.find_workspace(asked.workspace, actor)
    place = placement.find_place(workspace, catalog=asked.catalog, schema=asked.schema)
    return workspace, place.schema


def engine_of(datasets: Iterable[Dataset]) -> str:
    """Returns the engine that they all have, or else the default."""
    ids = [dataset.id for dataset in datasets]
    chosen = dict(EngineChoice.objects.filter(dataset__in=ids).values_list("dataset", "engine"))
    engines = {chosen.get(each, DEFAULT) for each in ids}
    return engines.pop() if len(engines) == 1 else DEFAULT


def execute(
    engine: str, bound: Bound, monitor: QueryMonitor, take: Take[T]
) -> tuple[T, list[Source]]:
    monitor.query.engine, monitor.query.datasets = engine, [each.id for each in bound.datasets]
    sources = bound.sources()
    for source in sources:  # Whatever the engine, and however it would reach the rows.
        source.handle.refuse_if_exposed()
    memory, pulse = settings.SQL_MEMORY_MB * 2**20, monitor.check_cancelled
    task = Task(bound.sql, sources, monitor.seconds_left, memory, pulse, bound.original)
    with open_engine(engine).run(task) as reader:
        batches = _cancellable(reader, monitor)
        return take(pa.RecordBatchReader.from_batches(reader.schema, batches), sources), sources


def _served(
    asked: QueryRequest, bound: Bound, monitor: QueryMonitor, take: Take[T]
) -> tuple[T, QueryAnswer]:
    """Runs the query, and falls back to the default engine. Each table keeps its route."""
    engine, warnings = asked.engine or engine_of(bound.datasets), []
    try:
        taken, sources = execute(engine, bound, monitor, take)
    except (EngineUnable, EngineUnavailable):
        if asked.engine or engine == DEFAULT:
            raise
        engine, warnings = DEFAULT, [FELL_BACK]
        taken, sources = execute(engine, bound, monitor, take)
    warnings += sorted({source.warning for source in sources if source.warning})
    return taken, QueryAnswer(monitor.query.id, engine, NOTHING, sources, warnings)


def _create(
    asked: QueryRequest, statement: Statement, home: Schema, monitor: QueryMonitor, actor: Principal
) -> QueryAnswer:
    target = Target.of(statement, home, actor)
    query = Statement(statement.query, statement.tree)
    if target.new.kind == Dataset.Kind.VIEW:
        dataset = target.save_view(query, monitor.check_cancelled, actor)
        answer = QueryAnswer(monitor.query.id, DEFAULT, NOTHING, [])
    else:
        bound = bind(query, home, port=asked.port, actor=actor)
        save = partial(target.save_table, bound, hashed_sources(bound), actor)
        dataset, answer = _served(asked, bound, monitor, save)
        if hides_computed_columns(dataset, actor):
            answer.warnings.append(SAVED_AS_NULL)
    monitor.query.row_count = dataset.row_count
    if at_risk := target.views_at_risk(dataset, actor):
        answer.warnings.append(VIEWS_MAY_BREAK)
    return replace(answer, created=dataset, replaced=bool(target.existing), at_risk=at_risk)


def _cancellable(reader: pa.RecordBatchReader, monitor: QueryMonitor) -> Iterator[pa.RecordBatch]:
    for batch in reader:
        monitor.check_cancelled()
        yield batch
