"""PostgreSQL over JSONB rows: the old way, kept as the control.

The query never meets the estate's tables. The rows that the door serves are copied to temporary
ones, on a connection that lasts for one query.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, TypeVar

import psycopg
import pyarrow as pa
from django.conf import settings
from django.db import connection
from psycopg import errors
from psycopg.sql import SQL, Composable, Identifier, Literal

from governance.estate.rows import RAW_LINES
from governance.models import Substrate
from governance.refusals import EngineUnable, EngineUnavailable, QueryFailed, QueryLimit
from governance.sql import portable
from governance.sql.engines import WHOLE, Source, Task, patiently
from storage.tables.codec import to_json_lines
from storage.tables.shape import Column

FETCH_ROWS = 4096
LONGEST_NAME = 63  # bytes; PostgreSQL cuts a longer one short
STORED = {"long": "bigint", "float": "real", "double": "double precision"}
FETCHED = {
    "bool": pa.bool_(),
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "text": pa.string(),
    "varchar": pa.string(),
    "bytea": pa.binary(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "uuid": pa.uuid(),
}

T = TypeVar("T")


class PostgreSQL:
    @contextmanager
    def run(self, task: Task) -> Iterator[pa.RecordBatchReader]:
        sql = portable.translate(task, "postgres")
        if natives := [source.name for source in task.sources if source.route.native]:
            raise EngineUnable(f"PostgreSQL cannot serve {natives[0]}, which is in Iceberg alone.")
        with _translated(task), closing(_connect(task)) as database:

            def wait(work: Callable[[], T]) -> T:
                with _translated(task):
                    return patiently(work, task.pulse, database.cancel_safe)

            for source in task.sources:
                _load(database, source, task.pulse, wait)
            database.execute("SET TRANSACTION READ ONLY")
            # A cursor takes one query and nothing else. It ends with the connection.
            with database.cursor("answer") as cursor:
                wait(lambda: cursor.execute(sql.encode()))
                rows = wait(lambda: cursor.fetchmany(FETCH_ROWS))
                schema = _schema(task, cursor.description or [], rows)

                def batches(rows: list[Any]) -> Iterator[pa.RecordBatch]:
                    while rows:
                        yield _batch(rows, schema)
                        rows = wait(lambda: cursor.fetchmany(FETCH_ROWS))

                yield pa.RecordBatchReader.from_batches(schema, batches(rows))


def _connect(task: Task) -> psycopg.Connection[Any]:
    try:
        if settings.SQL_POSTGRES_URL:
            database = psycopg.connect(settings.SQL_POSTGRES_URL, connect_timeout=5)
        else:
            # Without Django's adapters, and its cursor.
            own = connection.get_connection_params()
            own.update(context=None, cursor_factory=psycopg.Cursor)
            database = psycopg.connect(**own)
    except psycopg.OperationalError:
        raise EngineUnavailable("PostgreSQL did not take the connection. Try again.") from None
    database.execute(f"""
        SET search_path = pg_catalog, pg_temp; SET standard_conforming_strings = on;
        SET timezone = 'UTC'; SET cursor_tuple_fraction = 1; SET jit = off;
        SET statement_timeout = {int(task.seconds * 1000) + 1000}
    """)
    return database


def _load(
    database: psycopg.Connection[Any],
    source: Source,
    pulse: Callable[[], None],
    wait: Callable[[Callable[[], object]], object],
) -> None:
    # DuckDB orders text by code point.
    collation = "pg_c_utf8" if database.info.server_version >= 170000 else "C"
    columns = SQL(", ").join(_typed(column, collation) for column in source.shape.columns)
    database.execute("CREATE TEMP TABLE documents (data jsonb)")
    # With no port, the door serves a mirror from PostgreSQL.
    with source.stream(ported=False) as stream:
        if stream.served_from != Substrate.POSTGRES:
            raise EngineUnable(f"PostgreSQL cannot serve {source.name}, which was just promoted.")
        with database.cursor().copy(f"COPY documents FROM STDIN {RAW_LINES}") as copy:
            for batch in stream:
                pulse()
                copy.write(to_json_lines(batch))
    typed = SQL(
        "CREATE TEMP TABLE {0} AS SELECT {1} FROM documents; DROP TABLE documents; ANALYZE {0}"
    )
    wait(lambda: database.execute(typed.format(Identifier(source.schema), columns)))


def _typed(column: Column, collation: str) -> Composable:
    kind = column.type
    if not isinstance(kind, str) or len(column.name.lower().encode()) > LONGEST_NAME:
        raise EngineUnable(f"On postgres, Carbon cannot read the column {column.name!r}.")
    if kind == "string":
        form = f'(data ->> {{}}) COLLATE "{collation}"'
    elif kind.startswith(("binary", "fixed")):
        form = "decode(data ->> {}, 'base64')"
    else:
        form = f"(data ->> {{}})::{STORED.get(kind, kind)}"
    return SQL(form + " AS {}").format(Literal(column.name), Identifier(column.name.lower()))


def _schema(task: Task, described: Sequence[psycopg.Column], first: list[Any]) -> pa.Schema:
    fields, names = [], portable.respelled(task, [column.name for column in described])
    for position, (name, column) in enumerate(zip(names, described, strict=True)):
        kind = column.type_display.partition("(")[0]
        if kind in FETCHED:
            fields.append(pa.field(name, FETCHED[kind]))
        elif kind != "numeric":
            raise EngineUnable(f"On postgres, Carbon cannot return a value of type {kind}.")
        elif column.scale is not None:
            fields.append(pa.field(name, pa.decimal128(38, min(column.scale, 38))))
        else:
            fields.append(_computed(name, [row[position] for row in first]))
    return pa.schema(fields)


def _computed(name: str, values: list[Any]) -> pa.Field:
    """PostgreSQL states no scale for a numeric that it computed. The first rows must show it."""
    scales = [
        -value.as_tuple().exponent for value in values if value is not None and value.is_finite()
    ]
    if not scales:
        return pa.field(name, pa.null())
    scale = min(max(0, *scales), 38)
    return pa.field(name, pa.decimal128(38, scale), metadata=None if scale else WHOLE)


def _batch(rows: list[Any], schema: pa.Schema) -> pa.RecordBatch:
    try:
        return pa.record_batch(list(map(pa.array, zip(*rows, strict=True), schema.types)), schema)
    except (pa.ArrowException, TypeError) as error:
        raise QueryFailed(f"A value does not fit its column: {error}. Cast it.") from None


@contextmanager
def _translated(task: Task) -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        task.pulse()
        said = f"PostgreSQL says: {error.diag.message_primary or type(error).__name__}."
        if isinstance(error, errors.OutOfMemory | errors.DiskFull | errors.ProgramLimitExceeded):
            raise QueryLimit(said) from None
        if isinstance(error, errors.DataError | errors.CardinalityViolation):
            raise QueryFailed(said, field="sql") from None
        if isinstance(error, psycopg.OperationalError):
            raise EngineUnavailable(said) from None
        # The fault may be in the dialect, so DuckDB should have the last word.
        raise EngineUnable(said) from None
