"""The `postgres` engine, which queries JSONB rows. It is the control for other engines.

The query never meets the estate's tables. The rows that the door serves are copied to temporary
ones, on a connection that lasts for one query, under a role that has nothing else.
"""

import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar, cast

import psycopg
import pyarrow as pa
from django.conf import settings
from psycopg import errors
from psycopg.sql import SQL, Identifier, Literal

from governance.estate.rows import RAW_LINES
from governance.models import Substrate
from governance.refusals import EngineUnable, EngineUnavailable, QueryLimit
from governance.sql.engines import Source, Task, run_cancellable
from governance.sql.portable.dialects import PostgresDialect
from governance.sql.portable.translation import columns_of, gave_up, translate
from governance.sql.portable.types import BINARY, NESTED, Value
from storage.messages import _
from storage.rows.batches import BATCH_BYTES
from storage.rows.codec import to_json_lines

# Each thing that the connected role has, and must not. Rights that come from PUBLIC count.
EXCESS = """
    WITH role AS (SELECT * FROM pg_roles WHERE rolname = session_user),
    schemas AS (
        SELECT oid FROM pg_namespace
        WHERE nspname !~ '^(pg_|information_schema$)' AND has_schema_privilege(oid, 'USAGE')
    )
    SELECT 'SUPERUSER' FROM role WHERE rolsuper
    UNION ALL SELECT 'CREATEROLE' FROM role WHERE rolcreaterole
    UNION ALL SELECT 'CREATEDB' FROM role WHERE rolcreatedb
    UNION ALL SELECT 'REPLICATION' FROM role WHERE rolreplication
    UNION ALL SELECT 'BYPASSRLS' FROM role WHERE rolbypassrls
    UNION ALL SELECT 'temp_file_limit = -1' WHERE current_setting('temp_file_limit') = '-1'
    UNION ALL SELECT 'ROLE ' || roleid::regrole FROM pg_auth_members, role WHERE member = role.oid
    UNION ALL SELECT 'CREATE ON DATABASE' WHERE has_database_privilege(current_database(), 'CREATE')
    UNION ALL SELECT 'CREATE ON SCHEMA ' || oid::regnamespace FROM pg_namespace
        WHERE nspname !~ '^pg_' AND has_schema_privilege(oid, 'CREATE')
    UNION ALL SELECT 'TABLE ' || oid::regclass FROM pg_class
        WHERE relnamespace IN (TABLE schemas) AND CASE
            WHEN relkind = 'S' THEN has_sequence_privilege(oid, 'SELECT, UPDATE, USAGE')
            WHEN relkind IN ('r', 'p', 'v', 'm', 'f') THEN
                has_any_column_privilege(oid, 'SELECT, INSERT, UPDATE, REFERENCES')
                OR has_table_privilege(oid, 'DELETE, TRUNCATE, TRIGGER')
        END
    UNION ALL SELECT 'FUNCTION ' || oid::regproc FROM pg_proc
        WHERE prosecdef AND pronamespace IN (TABLE schemas)
        AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
        AND has_function_privilege(oid, 'EXECUTE')
    -- Whatever it owns or was granted, in any database of the server.
    UNION ALL SELECT CASE deptype WHEN 'o' THEN 'OWNER' ELSE 'GRANT' END
            || ' IN ' || classid::regclass
        FROM pg_shdepend, role
        WHERE refobjid = role.oid AND (classid <> 'pg_database'::regclass OR deptype = 'o')
    LIMIT 5
"""


def check_role(database: psycopg.Connection[Any]) -> None:
    if excess := ", ".join(each for (each,) in database.execute(EXCESS)):
        why = _(
            "The postgres engine runs only under a role with a temp_file_limit and no rights "
            "but CONNECT and TEMP. The role of CARBON_SQL_POSTGRES_URL has: {excess}."
        )
        raise EngineUnavailable(why.format(excess=excess))


FETCH_ROWS = 4096
DIALECT = PostgresDialect()
# The last is for `temp_file_limit`.
EXHAUSTED = (
    errors.OutOfMemory,
    errors.DiskFull,
    errors.ProgramLimitExceeded,
    errors.ConfigurationLimitExceeded,
)

T = TypeVar("T")


class PostgreSQL:
    @contextmanager
    def run(self, task: Task) -> Iterator[pa.RecordBatchReader]:
        if not settings.SQL_POSTGRES_URL:
            why = _(
                "The postgres engine is off. To turn it on, set CARBON_SQL_POSTGRES_URL to a "
                "role that has nothing else."
            )
            raise EngineUnavailable(why)
        if natives := [source.name for source in task.sources if source.route.native]:
            why = _("PostgreSQL cannot serve {table}, which is in Iceberg alone.")
            raise EngineUnable(why.format(table=natives[0]))
        query = translate(task, DIALECT)
        with _as_refusals(task), closing(_connect()) as database:
            _prepare(database, task)
            for source in task.sources:
                _load(database, source, task)
            database.execute("SET TRANSACTION READ ONLY")
            # A cursor takes one query and nothing else. It ends with the connection.
            with database.cursor("answer") as cursor, closing(_rows(database)) as found:
                _wait(task, database, lambda: cursor.execute(query.sql.encode()))

                def batches() -> Iterator[pa.RecordBatch]:
                    while rows := _wait(task, database, lambda: _fetch(found, query.schema)):
                        yield rows

                yield pa.RecordBatchReader.from_batches(query.schema, batches())


def _wait(task: Task, database: psycopg.Connection[Any], work: Callable[[], T]) -> T:
    with _as_refusals(task):
        return run_cancellable(work, task.pulse, database.cancel_safe)


def _connect() -> psycopg.Connection[Any]:
    try:
        return psycopg.connect(settings.SQL_POSTGRES_URL, connect_timeout=5, client_encoding="UTF8")
    except psycopg.Error:
        raise EngineUnavailable(_("PostgreSQL did not take the connection. Try again.")) from None


def _prepare(database: psycopg.Connection[Any], task: Task) -> None:
    database.execute(f"""
        SET search_path = pg_catalog, pg_temp; SET standard_conforming_strings = on;
        SET timezone = 'UTC'; SET datestyle = ISO; SET extra_float_digits = 3;
        SET transform_null_equals = off; SET cursor_tuple_fraction = 1; SET jit = off;
        SET statement_timeout = {int(task.seconds * 1000) + 1000}
    """)
    check_role(database)
    if database.info.parameter_status("server_encoding") != "UTF8":
        raise EngineUnavailable(_("The postgres engine needs a database whose encoding is UTF8."))


def _load(database: psycopg.Connection[Any], source: Source, task: Task) -> None:
    columns = SQL(", ").join(map(_typed, source.shape.names, columns_of(source)))
    database.execute("CREATE TEMP TABLE documents (data jsonb)")
    # With no port, the door serves a mirror from PostgreSQL.
    with source.stream(ported=False) as stream:
        if stream.served_from != Substrate.POSTGRES:
            why = _("PostgreSQL cannot serve {table}, which was just promoted.")
            raise EngineUnable(why.format(table=source.name))
        with database.cursor().copy(f"COPY documents FROM STDIN {RAW_LINES}") as copy:
            for batch in stream:
                task.pulse()
                # Without metadata, so that an `array` or `object` column stays its text.
                copy.write(to_json_lines(pa.record_batch(batch.columns, batch.schema.names)))
    typed = SQL(
        "CREATE TEMP TABLE {0} AS SELECT {1} FROM documents; DROP TABLE documents; ANALYZE {0}"
    )
    statement = typed.format(Identifier(source.schema), columns)
    _wait(task, database, lambda: database.execute(statement))


def _typed(name: str, column: Value) -> SQL:
    if column.type == NESTED:
        why = _("On postgres, Carbon cannot read the column {name!r}.")
        raise EngineUnable(why.format(name=name))
    text = f"data ->> {Literal(name).as_string()}"
    value = f"decode({text}, 'base64')" if column.type == BINARY else text
    return SQL(f"{DIALECT.cast(value, column.type)} AS {column}")


def _rows(database: psycopg.Connection[Any]) -> Generator[tuple[Any, ...]]:
    """Takes the cursor's rows one at a time, since each may be long."""
    fetched = FETCH_ROWS
    while fetched == FETCH_ROWS:
        fetched = 0
        stream = database.cursor().stream(f"FETCH {FETCH_ROWS} FROM answer")
        with closing(cast(Generator[tuple[Any, ...]], stream)) as rows:
            for row in rows:
                fetched += 1
                yield row


def _fetch(found: Iterator[tuple[Any, ...]], schema: pa.Schema) -> pa.RecordBatch | None:
    rows: list[tuple[Any, ...]] = []
    size = 0
    while len(rows) < FETCH_ROWS and size < BATCH_BYTES and (row := next(found, None)):
        rows.append(row)
        size += sum(map(sys.getsizeof, row))
    if not rows:
        return None
    try:
        return pa.record_batch(list(map(pa.array, zip(*rows, strict=True), schema.types)), schema)
    except (pa.ArrowException, TypeError, OverflowError):
        why = _("On postgres, a value does not fit DuckDB's type. Use duckdb.")
        raise EngineUnable(why) from None


@contextmanager
def _as_refusals(task: Task) -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        task.pulse()
        cause = error.diag.message_primary or type(error).__name__
        said = _("PostgreSQL says: {error}.").format(error=cause)
        if isinstance(error, EXHAUSTED):
            raise QueryLimit(said) from None
        if isinstance(error, psycopg.OperationalError):
            raise EngineUnavailable(said) from None
        # DuckDB may have an answer where PostgreSQL has none, as for a division by zero.
        raise gave_up(said) or EngineUnable(said) from None
