"""Runs one statement for one caller."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TypeVar
from uuid import UUID

import pyarrow as pa
from django.conf import settings

from governance.datasets import placement
from governance.door.routing_facts import find_port
from governance.door.uploads import create_with_rows
from governance.gate.births import NewObject, check_birth, create_object
from governance.models import Dataset, EngineChoice, Principal, Schema, Workspace
from governance.refusals import Conflict, EngineUnable, EngineUnavailable, Invalid
from governance.sql import history, results
from governance.sql.binding import Bound, bind
from governance.sql.engines import DEFAULT, Source, Task, check_engine, open_engine
from governance.sql.history import QueryMonitor
from governance.sql.results import Result
from governance.sql.statements import LONGEST, CreateTarget, Statement, parse, parse_query
from storage.messages import _
from storage.rows.shape import Shape, shape_for

FELL_BACK = "fell-back"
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


def run(ask: QueryRequest, *, actor: Principal) -> QueryAnswer:
    workspace, home = admitted(ask, actor)
    with history.recorded(ask.sql, workspace, ask.id, actor=actor) as watch:
        statement = parse(ask.sql)
        if statement.creates:
            return _create(ask, statement, statement.creates, home, watch, actor)
        bound = bind(statement, home, port=ask.port, actor=actor)
        limit = ask.limit or min(DEFAULT_ROWS, settings.SQL_ROWS)
        result, answer = _served(ask, bound, watch, lambda rows, _: results.collect(rows, limit))
        watch.query.row_count = len(result.rows)
        return replace(answer, result=result)


def admitted(ask: QueryRequest, actor: Principal) -> tuple[Workspace, Schema]:
    if len(ask.sql) > LONGEST or "\0" in ask.sql:
        why = _("A statement has at most {longest:,} characters, and no NUL.")
        raise Invalid(why.format(longest=LONGEST), field="sql")
    if ask.limit is not None and not 0 < ask.limit <= settings.SQL_ROWS:
        why = _("An answer holds 1 to {sql_rows:,} rows.")
        raise Invalid(why.format(sql_rows=settings.SQL_ROWS), field="limit")
    if ask.engine:
        check_engine(ask.engine)
    if ask.port:
        find_port(ask.port)
    workspace = placement.find_workspace(ask.workspace, actor)
    return workspace, placement.find_place(workspace, catalog=ask.catalog, schema=ask.schema).schema


def engine_of(datasets: Iterable[Dataset]) -> str:
    """The one that they all have, or else the default."""
    ids = [dataset.id for dataset in datasets]
    chosen = dict(EngineChoice.objects.filter(dataset__in=ids).values_list("dataset", "engine"))
    engines = {chosen.get(each, DEFAULT) for each in ids}
    return engines.pop() if len(engines) == 1 else DEFAULT


def execute(
    engine: str, bound: Bound, watch: QueryMonitor, take: Take[T]
) -> tuple[T, list[Source]]:
    watch.query.engine, watch.query.datasets = engine, [each.id for each in bound.datasets]
    sources = bound.sources()
    for source in sources:  # Whatever the engine, and however it would reach the rows.
        source.handle.refuse_if_exposed()
    with _turn(watch):
        memory = settings.SQL_MEMORY_MB * 2**20
        task = Task(bound.sql, sources, watch.seconds_left, memory, watch.pulse, bound.original)
        with open_engine(engine).run(task) as reader:
            watched = pa.RecordBatchReader.from_batches(reader.schema, _cancellable(reader, watch))
            return take(watched, sources), sources


def _served(
    ask: QueryRequest, bound: Bound, watch: QueryMonitor, take: Take[T]
) -> tuple[T, QueryAnswer]:
    """Only the engine ever falls back. The door routes each table the same for the next one."""
    engine, warnings = ask.engine or engine_of(bound.datasets), []
    try:
        taken, sources = execute(engine, bound, watch, take)
    except (EngineUnable, EngineUnavailable):
        if ask.engine or engine == DEFAULT:
            raise
        engine, warnings = DEFAULT, [FELL_BACK]
        taken, sources = execute(engine, bound, watch, take)
    warnings += sorted({source.warning for source in sources if source.warning})
    return taken, QueryAnswer(watch.query.id, engine, results.NOTHING, sources, warnings)


def _create(
    ask: QueryRequest,
    statement: Statement,
    target: CreateTarget,
    home: Schema,
    watch: QueryMonitor,
    actor: Principal,
) -> QueryAnswer:
    *_, catalog, schema, name = (
        *(home.catalog.name, home.name)[: 3 - len(target.name)],
        *target.name,
    )
    is_view = target.kind == Dataset.Kind.VIEW
    new = NewObject(
        workspace=ask.workspace,
        catalog=catalog,
        schema=schema,
        name=name,
        kind=target.kind,
        shape=Shape(()),
        view_definition=statement.query if is_view else None,
        tier=target.options.get("tier"),
        storage_backend=target.options.get("storage_backend"),
    )
    place = check_birth(new, actor=actor)
    if is_view:
        # It will be read from its own schema. It is run for no rows, to learn its columns.
        empty = parse_query(f"SELECT * FROM ({statement.query}) AS defined LIMIT 0")
        bound = bind(empty, place.schema, port=None, actor=actor)
        take = partial(_create_view, new, actor)
    else:
        bound = bind(statement, home, port=ask.port, actor=actor)
        new = replace(new, producer="sql", sources=tuple(each.id for each in bound.named))
        take = partial(_create_table, new, actor)
    dataset, answer = _served(ask, bound, watch, take)
    watch.query.row_count = dataset.row_count
    return replace(answer, created=dataset)


def _create_view(
    new: NewObject, actor: Principal, rows: pa.RecordBatchReader, sources: list[Source]
) -> Dataset:
    return create_object(replace(new, shape=shape_for(rows.schema)), actor=actor)


def _create_table(
    new: NewObject, actor: Principal, rows: pa.RecordBatchReader, sources: list[Source]
) -> Dataset:
    for source in sources:
        if source.warning:  # The new table would not carry it.
            raise Conflict(
                _(
                    "{source} may lack rows, so the answer is not saved. Settle its {warning} "
                    "finding first."
                ).format(source=source.name, warning=source.warning)
            )
    return create_with_rows(replace(new, shape=None), rows, actor=actor)


def _cancellable(reader: pa.RecordBatchReader, watch: QueryMonitor) -> Iterator[pa.RecordBatch]:
    for batch in reader:
        watch.pulse()
        yield batch


@contextmanager
def _turn(watch: QueryMonitor) -> Iterator[None]:
    while not _turns().acquire(timeout=history.LOOKS_EVERY):
        watch.pulse()
    try:
        yield
    finally:
        _turns().release()


@cache
def _turns() -> threading.Semaphore:
    return threading.Semaphore(settings.SQL_AT_ONCE)
